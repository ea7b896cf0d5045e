"""The PyTorch releases that adapters are built for and tested with."""

import shutil
import zipfile
from pathlib import Path
from typing import List, Tuple

from tools import layout
from tools.setup import conda, pins, pip_folder
from tools.setup.steps import call, once

NEEDED_TO_BUILD = (
    "torch/include/",
    "torch/lib/libc10.so",
    "torch/lib/libtorch_cpu.so",
    "torch/version.py",
)
# The releases that have an environment. Each of the others runs in that of its CUDA version.
ENVIRONMENTS = {
    "2.8.0": layout.FIRST_TORCH,
    "2.14.1": layout.NEWER_TORCH,
    "2.16.0": layout.PYPI_TORCH,
}
CUDA_ENVIRONMENTS = {12: layout.FIRST_TORCH, 13: layout.PYPI_TORCH}


def install_oldest() -> None:
    _conda_packages(layout.TORCH, pins.TORCH_CONDA)


def install_test_packages() -> None:
    install_oldest()
    _pip_packages(layout.TORCH, "tests", pins.TORCH_TEST_PIP + pins.TORCH_MODEL_PIP)
    _pip_packages(layout.TORCH, "data", pins.TORCH_DATA_PIP, "--no-deps")
    pip_folder.ensure(layout.TORCH_LOW_BIT, pins.TORCH_LOW_BIT_PIP)


def install_others() -> None:
    _conda_packages(layout.NEWER_TORCH, pins.NEWER_TORCH_CONDA)
    _pip_packages(layout.NEWER_TORCH, "tests", pins.TORCH_TEST_PIP)
    _conda_packages(layout.PYPI_TORCH, [pins.PYTHON, "pip"])
    _pip_packages(layout.PYPI_TORCH, "torch", pins.PYPI_TORCH_PIP + pins.TORCH_TEST_PIP)


def install_for_building() -> None:
    for release in pins.TORCH_RELEASES:
        _unpack(release, "building", NEEDED_TO_BUILD)


def install_for_running() -> None:
    install_others()
    install_first()
    install_for_building()
    for release, cuda in pins.TORCH_RELEASES.items():
        if release not in ENVIRONMENTS:
            _unpack(release, "running", ("torch", "functorch"))
            # The wheel's libraries look for NVIDIA's beside their own package.
            link = layout.TORCH_RELEASES / release / "nvidia"
            link.unlink(missing_ok=True)
            link.symlink_to(next(CUDA_ENVIRONMENTS[cuda].glob("lib/*/site-packages/nvidia")))


def install_first() -> None:
    _conda_packages(layout.FIRST_TORCH, [pins.PYTHON, "pip"])
    _pip_packages(layout.FIRST_TORCH, "torch", pins.FIRST_TORCH_PIP + pins.TORCH_TEST_PIP)


def _unpack(release: str, purpose: str, prefixes: Tuple[str, ...]) -> None:
    """Keeps the files of a release's wheel whose names start so, and nothing that it depends on."""
    folder = layout.TORCH_RELEASES / release
    pin = f"torch=={release}"

    def step() -> None:
        download = folder / "download"
        shutil.rmtree(download, ignore_errors=True)
        pip = [str(layout.tool("python")), "-s", "-m", "pip", "download", "--quiet", "--no-deps"]
        options = ["--no-cache-dir", "--only-binary=:all:", "--platform=manylinux_2_28_x86_64"]
        call([*pip, *options, "--dest", str(download), pin], conda.RETRY)
        with zipfile.ZipFile(next(download.glob("*.whl"))) as wheel:
            for member in wheel.infolist():
                if member.filename.startswith(prefixes):
                    Path(wheel.extract(member, folder)).chmod(0o755)  # some are programs
        shutil.rmtree(download)

    once(folder, purpose, [pin, pins.PYTHON], step)


def _conda_packages(prefix: Path, specs: List[str]) -> None:
    # pip's packages do not survive another Python.
    conda.ensure(prefix, "torch", specs, outdates=["data.pip", "tests.pip", "torch.pip"])


def _pip_packages(prefix: Path, name: str, requirements: List[str], *options: str) -> None:
    pip = [str(prefix / "bin" / "python"), "-s", "-m", "pip", "install", "--quiet", "--no-compile"]
    command = [*pip, "--only-binary=:all:", "--no-warn-script-location", *options, *requirements]
    once(prefix, f"{name}.pip", requirements, lambda: call(command, conda.RETRY))
