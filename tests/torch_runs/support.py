"""Running a PyTorch program on emulated cards."""

from pathlib import Path

from tests.support.dependencies import installed
from tools import layout

PROGRAMS = Path(__file__).parent / "programs"


def python(prefix=layout.TORCH):
    return installed(prefix, "python"), "-s"
