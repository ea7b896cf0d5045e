"""Checks the format and style of all C++, CUDA and Python, or of the files and folders named."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tools import layout, tidy

CODE_FOLDERS = ("src", "python", "examples", "tests", "tools")
CXX_SUFFIXES = (".cpp", ".hpp", ".h", ".cu", ".cuh")


def passes(tool: str, *arguments: str | Path) -> bool:
    return subprocess.call([layout.tool(tool), *arguments], cwd=layout.ROOT) == 0


def steps(paths: list[Path], fix: bool) -> dict[str, Callable[[], bool]]:
    files = sorted({file for path in paths for file in (path, *path.rglob("*"))})
    cxx = [file for file in files if file.suffix in CXX_SUFFIXES]
    python = [file for file in files if file.suffix == ".py"]
    chosen: dict[str, Callable[[], bool]] = {}
    if python:
        fixing = ["--fix"] if fix else []
        checking = [] if fix else ["--diff"]
        chosen["ruff check"] = lambda: passes("ruff", "check", "--quiet", *fixing, *python)
        chosen["ruff format"] = lambda: passes("ruff", "format", "--quiet", *checking, *python)
        if not fix:
            chosen["mypy"] = lambda: passes("python", "-s", "-m", "mypy", "--no-error-summary")
    if cxx:
        mode = ["-i"] if fix else ["--dry-run", "--Werror"]
        chosen["clang-format"] = lambda: passes("clang-format", *mode, *cxx)
        if not fix:
            chosen["clang-tidy"] = lambda: tidy.check(cxx)
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat instead of checking")
    parser.add_argument("paths", nargs="*", type=Path)
    arguments = parser.parse_args()
    paths = [path.resolve() for path in arguments.paths]
    for path in paths:
        if not path.exists():
            parser.error(f"there is no {path}")

    failed = []
    everything = [layout.ROOT / folder for folder in CODE_FOLDERS]
    for name, step in steps(paths or everything, arguments.fix).items():
        start = time.monotonic()
        if not step():
            failed.append(name)
        verdict = "FAILED" if name in failed else "ok"
        print(f"{name}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. `make format` mends formatting.")


if __name__ == "__main__":
    main()
