"""gRPC for the device plugin, and the container tools and Kubernetes that its tests run."""

import shutil
import tempfile
from pathlib import Path

from tools import layout
from tools.setup import conda, debian, pins
from tools.setup.steps import SetupError, once


def install_grpc() -> None:
    conda.ensure(layout.GRPC, "packages", pins.GRPC_CONDA)


def install_test_tools() -> None:
    conda.ensure(layout.KUBERNETES, "packages", pins.KUBERNETES_CONDA)
    try:
        once(layout.ENGINES, "files", pins.ENGINES_DEBIAN, _unpack_engines)
    except SetupError as error:
        print(f"Notice: the tests that run containers will be skipped: {error}")


def _unpack_engines() -> None:
    """Installing them would add services to the machine."""
    with tempfile.TemporaryDirectory(prefix="oldflame-apt-") as work:
        archives = debian.download_with_needs(pins.ENGINES_DEBIAN, Path(work))
        shutil.rmtree(layout.ENGINES, ignore_errors=True)
        debian.extract(archives, layout.ENGINES)
