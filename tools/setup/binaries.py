"""What `inspect` and `repair` are built with, and the real CUDA files that they are tested on."""

import shutil

from tools import layout
from tools.setup import conda, pins
from tools.setup.steps import call, once


def install_compression() -> None:
    conda.ensure(layout.COMPRESSION, "packages", pins.COMPRESSION_CONDA)


def install_samples() -> None:
    def download() -> None:
        shutil.rmtree(layout.CUDA_WHEELS, ignore_errors=True)
        pip = [str(layout.tool("python")), "-s", "-m", "pip", "download", "--quiet", "--no-deps"]
        options = ["--only-binary=:all:", "--dest", str(layout.CUDA_WHEELS)]
        call([*pip, *options, *pins.CUDA_WHEELS_PIP], conda.RETRY)

    conda.ensure(layout.CUDA_TOOLS, "packages", pins.CUDA_TOOLS_CONDA)
    once(layout.CUDA_WHEELS, "wheels", pins.CUDA_WHEELS_PIP, download)
