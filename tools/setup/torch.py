"""The PyTorch releases that adapters are built for, each in an environment of its own."""

from pathlib import Path
from typing import List

from tools import layout
from tools.setup import conda, pins
from tools.setup.steps import call, once


def install_oldest() -> None:
    _conda_packages(layout.TORCH, pins.TORCH_CONDA)


def install_test_packages() -> None:
    install_oldest()
    _pip_packages(layout.TORCH, "tests", pins.TORCH_TEST_PIP + pins.TORCH_MODEL_PIP)
    _pip_packages(layout.TORCH, "data", pins.TORCH_DATA_PIP, "--no-deps")


def install_others() -> None:
    _conda_packages(layout.NEWER_TORCH, pins.NEWER_TORCH_CONDA)
    _pip_packages(layout.NEWER_TORCH, "tests", pins.TORCH_TEST_PIP)
    _conda_packages(layout.PYPI_TORCH, [pins.PYTHON, "pip"])
    _pip_packages(layout.PYPI_TORCH, "torch", pins.PYPI_TORCH_PIP + pins.TORCH_TEST_PIP)


def install_first() -> None:
    _conda_packages(layout.FIRST_TORCH, [pins.PYTHON, "pip"])
    _pip_packages(layout.FIRST_TORCH, "torch", pins.FIRST_TORCH_PIP + pins.TORCH_TEST_PIP)


def _conda_packages(prefix: Path, specs: List[str]) -> None:
    # pip's packages do not survive another Python.
    conda.ensure(prefix, "torch", specs, outdates=["data.pip", "tests.pip", "torch.pip"])


def _pip_packages(prefix: Path, name: str, requirements: List[str], *options: str) -> None:
    pip = [str(prefix / "bin" / "python"), "-s", "-m", "pip", "install", "--quiet", "--no-compile"]
    command = [*pip, "--only-binary=:all:", "--no-warn-script-location", *options, *requirements]
    once(prefix, f"{name}.pip", requirements, lambda: call(command, conda.RETRY))
