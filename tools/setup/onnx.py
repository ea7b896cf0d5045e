"""ONNX Runtime: the oldest headers for the build, and its releases for the tests."""

from tools import layout
from tools.setup import conda, pins, pip_folder


def install_headers() -> None:
    conda.ensure(layout.ONNX_C, "onnx", pins.ONNX_C_CONDA)


def install_hosts() -> None:
    pip_folder.ensure(layout.ONNX_PACKAGES, pins.ONNX_PIP)
    for name, requirement in pins.ONNX_RUNTIMES_PIP.items():
        pip_folder.ensure(layout.ONNX_RUNTIMES / name, [requirement])


def install_newer_node_tests() -> None:
    pip_folder.ensure(layout.NEWER_ONNX, pins.NEWER_ONNX_PIP)


def install_programs() -> None:
    pip_folder.ensure(layout.ONNX_RUNTIMES / "gpu", [pins.ONNX_GPU_PIP])
    beside_torch = {"torch-gpu": pins.ONNX_GPU_PIP, "torch": pins.ONNX_RUNTIMES_PIP["newest"]}
    for name, requirement in beside_torch.items():
        pip_folder.ensure(layout.ONNX_RUNTIMES / name, [requirement], layout.TORCH / "bin/python")
    pip_folder.ensure(layout.ONNX_PROGRAMS, pins.ONNX_PROGRAM_PIP)


def install_for_image() -> None:
    conda.ensure(layout.ONNX_IMAGE, "python", pins.ONNX_IMAGE_CONDA)
    pip_folder.ensure(layout.ONNX_IMAGE_PACKAGES, pins.ONNX_IMAGE_PIP)


def install_exporter() -> None:
    """What PyTorch's own Python needs in order to write ONNX files."""
    pip_folder.ensure(layout.ONNX_EXPORT, pins.ONNX_EXPORT_PIP, layout.TORCH / "bin" / "python")
