"""ONNX Runtime: the oldest headers for the build, and its releases for the tests."""

import shutil
from pathlib import Path
from typing import List

from tools import layout
from tools.setup import conda, pins
from tools.setup.steps import call, once


def install_headers() -> None:
    conda.ensure(layout.ONNX_C, "onnx", pins.ONNX_C_CONDA)


def install_hosts() -> None:
    _folder_of_packages(layout.ONNX_PACKAGES, pins.ONNX_PIP)
    for name, requirement in pins.ONNX_RUNTIMES_PIP.items():
        _folder_of_packages(layout.ONNX_RUNTIMES / name, [requirement])


def install_exporter() -> None:
    """What PyTorch's own Python needs in order to write ONNX files."""
    _folder_of_packages(layout.ONNX_EXPORT, pins.ONNX_EXPORT_PIP, layout.TORCH / "bin" / "python")


def _folder_of_packages(
    folder: Path, requirements: List[str], python: Path = layout.TOOLS / "bin" / "python"
) -> None:
    """For PYTHONPATH. `python` has all else that they need."""

    def install() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        pip = [str(layout.tool("python")), "-s", "-m", "pip", "--python", str(python), "install"]
        options = ["--only-binary=:all:", "--no-deps", "--no-compile", "--target", str(folder)]
        call([*pip, "--quiet", *options, *requirements], conda.RETRY)

    once(folder, "pip", [*requirements, pins.PYTHON], install)
