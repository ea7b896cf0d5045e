"""Builds the adapters for the newer PyTorch releases, with the command that users have."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tools import layout


def _is_current(adapter: Path, stamps: list[Path]) -> bool:
    source = layout.LIBRARIES / "source"
    inputs = [*source.glob("*/**/*.hpp"), *source.glob("torch/**/*.cpp"), *stamps]
    return adapter.exists() and all(adapter.stat().st_mtime > p.stat().st_mtime for p in inputs)


def build_for(python: list[str], stamps: list[Path]) -> None:
    env = os.environ | {
        "CXX": str(layout.tool("x86_64-conda-linux-gnu-g++")),
        "PYTHONPATH": str(layout.LIBRARIES / "python"),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    }
    ask = "from oldflame.torch import adapter; print(adapter.file_name())"
    name = subprocess.check_output([*python, "-c", ask], env=env, text=True).strip()
    if _is_current(layout.LIBRARIES / name, stamps):
        return
    built = layout.BUILD / "adapters" / name
    subprocess.check_call(
        [*python, "-m", "oldflame.torch", "build", "--output", built.parent], env=env
    )
    script = layout.ROOT / "cmake" / "RemoveRpath.cmake"
    subprocess.check_call(
        [layout.tool("cmake"), f"-DFILE={built}", "-DKEEP_OWN_FOLDER=ON", "-P", script]
    )
    built.replace(layout.LIBRARIES / name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.torch_adapters", description=__doc__)
    parser.add_argument("--python", help="build for this Python's PyTorch instead")
    python = parser.parse_args().python
    try:
        if python:
            return build_for([python], [])
        for prefix in (layout.NEWER_TORCH, layout.PYPI_TORCH):
            build_for([str(prefix / "bin" / "python"), "-s"], list(prefix.glob(".installed/*")))
    except subprocess.CalledProcessError as error:
        sys.exit(f"No adapter was built for the PyTorch of {error.cmd[0]}, for the reason above.")


if __name__ == "__main__":
    main()
