"""Running a PyTorch program on emulated cards."""

from tests.support.dependencies import installed
from tools import layout

PROGRAMS = layout.ROOT / "tests" / "hosts" / "torch_runs" / "programs"


def python(prefix=layout.TORCH):
    return installed(prefix, "python"), "-s"
