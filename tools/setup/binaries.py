"""What `inspect` and `repair` are built with, and the real CUDA files that they are tested on."""

import shutil
from pathlib import Path
from typing import List

from tools import layout
from tools.setup import conda, pins
from tools.setup.steps import call, once


def install_compression() -> None:
    _conda_packages(layout.COMPRESSION, pins.COMPRESSION_CONDA)


def install_samples() -> None:
    def download() -> None:
        shutil.rmtree(layout.CUDA_WHEELS, ignore_errors=True)
        pip = [str(layout.tool("python")), "-s", "-m", "pip", "download", "--quiet", "--no-deps"]
        options = ["--only-binary=:all:", "--dest", str(layout.CUDA_WHEELS)]
        call([*pip, *options, *pins.CUDA_WHEELS_PIP], conda.RETRY)

    _conda_packages(layout.CUDA_TOOLS, pins.CUDA_TOOLS_CONDA)
    once(layout.CUDA_WHEELS, "wheels", pins.CUDA_WHEELS_PIP, download)


def _conda_packages(prefix: Path, specs: List[str]) -> None:
    conda.discard_if_unusable(prefix)
    once(prefix, "packages.conda", specs, lambda: conda.install(prefix, specs))
