"""gRPC for the device plugin, and the container tools and Kubernetes that its tests run."""

import shutil
import tempfile
from pathlib import Path
from typing import List

from tools import layout
from tools.setup import conda, debian, pins
from tools.setup.steps import SetupError, call, once


def install_grpc() -> None:
    _environment(layout.GRPC, pins.GRPC_CONDA)


def install_test_tools() -> None:
    _environment(layout.KUBERNETES, pins.KUBERNETES_CONDA)
    try:
        once(layout.ENGINES, "files", pins.ENGINES_DEBIAN, _unpack_engines)
    except SetupError as error:
        print(f"Notice: the tests that run containers will be skipped: {error}")


def _environment(prefix: Path, specs: List[str]) -> None:
    conda.discard_if_unusable(prefix)
    once(prefix, "packages.conda", specs, lambda: conda.install(prefix, specs))


def _unpack_engines() -> None:
    """Installing them would add services to the machine."""
    with tempfile.TemporaryDirectory(prefix="oldflame-apt-") as work:
        archives = debian.download_with_needs(pins.ENGINES_DEBIAN, Path(work))
        shutil.rmtree(layout.ENGINES, ignore_errors=True)
        for archive in archives:
            call(["dpkg-deb", "--extract", archive, layout.ENGINES], conda.RETRY)
