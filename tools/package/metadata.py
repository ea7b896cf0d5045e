"""What the wheel says of itself. It needs no build, so pip can ask before it waits for one."""

import re
from pathlib import Path

from tools import layout

TAG = "py3-none-manylinux2014_x86_64"
SUMMARY = "Runs stock ML tools on old NVIDIA cards, with only the driver installed"
COMMAND = "[console_scripts]\noldflame = oldflame.__main__:main\n\n"


def version() -> str:
    text = (layout.ROOT / "CMakeLists.txt").read_text(encoding="utf-8")
    (found,) = re.findall(r"^project\(oldflame VERSION (\S+)", text, re.MULTILINE)
    return str(found)


def wheel_name() -> str:
    return f"oldflame-{version()}-{TAG}.whl"


def description() -> str:
    """It requires no other package: the user chooses the hosts."""
    return (
        f"Metadata-Version: 2.1\nName: oldflame\nVersion: {version()}\nSummary: {SUMMARY}\n"
        "License: MIT\nRequires-Python: >=3.10\nDescription-Content-Type: text/markdown\n\n"
    ) + (layout.ROOT / "README.md").read_text(encoding="utf-8")


def write_dist_info(parent: Path) -> Path:
    plug_ins = (layout.ROOT / "python" / "entry_points.txt").read_text(encoding="utf-8")
    files = {
        "METADATA": description(),
        "entry_points.txt": COMMAND + plug_ins,
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: oldflame\nRoot-Is-Purelib: false\nTag: {TAG}\n",
    }
    folder = parent / f"oldflame-{version()}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder
