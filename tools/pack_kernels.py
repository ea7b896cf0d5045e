"""Compresses the compiled kernels for the build to embed.

A module's PTX for all targets makes one frame and its cubins another, since a card seldom needs
both. A frame is an xz stream: zstd decodes faster, but even at level 19 it is a fifth larger,
and the packages hold the kernels twice.
"""

import argparse
import hashlib
import lzma
import re
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

NO_CUBIN = "none"
THREADS = 4  # each takes about 100 MB
# The coder's model of each. Text has no alignment, and machine code comes in words of eight bytes.
PTX = {"id": lzma.FILTER_LZMA2, "lc": 4, "lp": 0, "pb": 0, "nice_len": 273}
CUBIN = {"id": lzma.FILTER_LZMA2, "lc": 0, "lp": 3, "pb": 3}
REGISTER = re.compile(rb"(%[a-z]+)(\d+)")


class Image(NamedTuple):
    target: str
    ptx: str
    cubin: str


class Frame(NamedTuple):
    compressed: bytes
    content_bytes: int
    extents: dict[str, str]  # of each file, within the content


def _extent(start: int, size: int) -> str:
    return f"{{{start}, {size}}}"


def _with_register_deltas(ptx: bytes) -> bytes:
    """Gives each register's number relative to the last in the same operand of such an instruction.

    Unrolled code then repeats itself, and compresses to half. embedded_modules.cpp undoes this.
    """
    last: dict[tuple[bytes, int, bytes], int] = {}
    lines = []
    for line in ptx.split(b"\n"):
        parts = REGISTER.split(line)
        for i in range(2, len(parts), 3):
            operand, number = (parts[0], i, parts[i - 1]), int(parts[i])
            parts[i] = b"%d" % (number - last.get(operand, 0))
            last[operand] = number
        lines.append(b"".join(parts))
    return b"\n".join(lines)


def _pack(
    folder: Path, names: list[str], model: dict[str, int], encode: Callable[[bytes], bytes] = bytes
) -> Frame:
    """Targets may share a file."""
    extents, content = {}, b""
    for name in dict.fromkeys(names):
        data = b"" if name == NO_CUBIN else encode((folder / name).read_bytes())
        extents[name] = _extent(len(content), len(data))
        content += data
    return Frame(lzma.compress(content, filters=[model]), len(content), extents)


def _append(frames: bytearray, frame: Frame) -> dict[str, str]:
    """Returns the initialiser of EmbeddedModule::File for each of the frame's files."""
    place = f"{_extent(len(frames), len(frame.compressed))}, {frame.content_bytes}"
    frames += frame.compressed
    return {name: f"{{{place}, {extent}}}" for name, extent in frame.extents.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.pack_kernels", description=__doc__)
    parser.add_argument("listing", type=Path, help="lines of: module, target, PTX file, cubin file")
    parser.add_argument("frames", type=Path)
    parser.add_argument("table", type=Path)
    arguments = parser.parse_args()

    modules = defaultdict(list)
    for module, *fields in map(str.split, arguments.listing.read_text().splitlines()):
        modules[module].append(Image(*fields))
    folder = arguments.listing.parent
    with ThreadPoolExecutor(THREADS) as pool:
        texts = pool.map(
            lambda group: _pack(folder, [i.ptx for i in group], PTX, _with_register_deltas),
            modules.values(),
        )
        cubins = pool.map(
            lambda group: _pack(folder, [i.cubin for i in group], CUBIN), modules.values()
        )

    frames, table = bytearray(), []
    for (module, images), text, cubin in zip(modules.items(), texts, cubins, strict=True):
        files = _append(frames, text) | _append(frames, cubin)
        for image in images:
            digest = hashlib.sha256((folder / image.ptx).read_bytes()).hexdigest()[:16]
            table.append(
                f'{{"{module}", {image.target}, 0x{digest}U, '
                f"{files[image.ptx]}, {files[image.cubin]}}},\n"
            )
    arguments.frames.write_bytes(frames)
    arguments.table.write_text("".join(table))


if __name__ == "__main__":
    main()
