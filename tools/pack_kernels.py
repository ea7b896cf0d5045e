"""Compresses the compiled kernels for the build to embed, as one zstd frame a module."""

import argparse
import hashlib
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tools import layout

# Level 19 would save an eighth, and take ten times as long. The window spans any module.
ZSTD = (layout.COMPRESSION / "bin" / "zstd", "-9", "--zstd=wlog=24", "--check", "--stdout")
NO_CUBIN = "none"


class Image(NamedTuple):
    target: str
    ptx: str
    cubin: str


def _extent(start: int, size: int) -> str:
    return f"{{{start}, {size}}}"


def _pack(module: str, images: list[Image], folder: Path, start: int) -> tuple[bytes, list[str]]:
    """The module's frame, and its rows of the table. Targets may share a file."""
    names = dict.fromkeys([image.ptx for image in images] + [image.cubin for image in images])
    files = {name: b"" if name == NO_CUBIN else (folder / name).read_bytes() for name in names}
    extents, content = {}, b""
    for name, data in files.items():
        extents[name] = _extent(len(content), len(data))
        content += data
    frame = subprocess.check_output([*ZSTD, f"--stream-size={len(content)}"], input=content)
    return frame, [
        f'{{"{module}", {image.target}, 0x{hashlib.sha256(files[image.ptx]).hexdigest()[:16]}U, '
        f"{_extent(start, len(frame))}, {extents[image.ptx]}, {extents[image.cubin]}}},\n"
        for image in images
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.pack_kernels", description=__doc__)
    parser.add_argument("listing", type=Path, help="lines of: module, target, PTX file, cubin file")
    parser.add_argument("frames", type=Path)
    parser.add_argument("table", type=Path)
    arguments = parser.parse_args()

    modules = defaultdict(list)
    for module, *image in map(str.split, arguments.listing.read_text().splitlines()):
        modules[module].append(Image(*image))
    frames, table = bytearray(), []
    for module, images in modules.items():
        frame, rows = _pack(module, images, arguments.listing.parent, len(frames))
        frames += frame
        table += rows
    arguments.frames.write_bytes(frames)
    arguments.table.write_text("".join(table))


if __name__ == "__main__":
    main()
