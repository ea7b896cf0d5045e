"""Reads a cubin's machine code (SASS) through nvdisasm, and finds its loops."""

import re
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from tools import layout

NVDISASM = layout.DEBIAN / "nvdisasm"
PTXAS = layout.TOOLS / "lib/python3.12/site-packages/nvidia/cuda_nvcc/bin/ptxas"

_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_REGISTERS = re.compile(r"SHI_REGISTERS=(\d+)")
_LABEL = re.compile(r"([.\w$]+):")
# An address, perhaps the brace of a dual issue and a predicate, the opcode, modifiers and operands.
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]+)\*/[\s{]*(@!?\w+\s+)?([A-Z]\w*)([\w.]*)([^;}]*)")
_PTX_LINE = re.compile(r"\s*//## File .* line (\d+)")
_BRANCH_TARGET = re.compile(r"`\(([.\w$]+)\)")
_REGISTER = re.compile(r"\bR(\d+)")

_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_STORES = ("ST", "STG", "STL", "STS", "RED")
_JUMPS = ("BRA", "BRX", "BRK", "CONT", "EXIT", "RET", "SYNC")


@dataclass
class Instruction:
    opcode: str  # FFMA, LDG, IDP
    modifiers: tuple[str, ...] = ()
    operands: str = ""
    address: int = 0
    predicated: bool = False
    ptx_line: int = 0
    control: int = 0  # the scheduling bits
    target: int | None = None  # of a branch, as a position in the kernel

    @property
    def bytes(self) -> int:
        """That a load or store moves for each lane."""
        return next((_ACCESS_BYTES[m] for m in self.modifiers if m in _ACCESS_BYTES), 4)

    @property
    def sources(self) -> list[str]:
        operands = self.operands.split(",")
        return operands if self.opcode in _STORES else operands[1:]

    @cached_property
    def reads(self) -> set[int]:
        """Registers. Only the data of a store is taken to be wider than one."""
        registers = {int(number) for text in self.sources for number in _REGISTER.findall(text)}
        if self.opcode in _STORES:
            registers.update(self._run_from(self.sources[-1]))
        return registers

    @property
    def writes(self) -> range:
        return range(0) if self.opcode in _STORES else self._run_from(self.operands.split(",")[0])

    def _run_from(self, operand: str) -> range:
        first = register_in(operand)
        return range(0) if first is None else range(first, first + (self.bytes + 3) // 4)


def register_in(operand: str) -> int | None:
    match = _REGISTER.search(operand)
    return int(match[1]) if match else None


def count(instructions: Iterable[Instruction], *opcodes: str) -> int:
    return sum(instruction.opcode in opcodes for instruction in instructions)


def contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


@dataclass
class Kernel:
    registers: int = 0
    shared_bytes: int = 0
    instructions: list[Instruction] = field(default_factory=list)
    loops: list[range] = field(default_factory=list)  # from a label to a branch back to it
    skips: list[range] = field(default_factory=list)  # what a forward branch jumps over
    labels: set[int] = field(default_factory=set)

    def __getitem__(self, part: range) -> list[Instruction]:
        return self.instructions[part.start : part.stop]

    @property
    def opcodes(self) -> set[str]:
        return {instruction.opcode for instruction in self.instructions}

    @property
    def spill_bytes(self) -> int:
        """Moved to and from per-thread memory: spills, or arrays kept out of registers."""
        return sum(i.bytes for i in self.instructions if i.opcode in ("LDL", "STL"))

    @cached_property
    def basic_blocks(self) -> list[range]:
        ends = {at + 1 for at, one in enumerate(self.instructions) if one.opcode in _JUMPS}
        bounds = sorted({0, len(self.instructions)} | ends | self.labels)
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def innermost_loops(self) -> Iterator[range]:
        for loop in self.loops:
            if not any(other.start != loop.start and contains(loop, other) for other in self.loops):
                yield loop

    def loop_around(self, *parts: range) -> range:
        """The shortest loop that holds all of `parts` and starts before them."""
        around = (
            loop
            for loop in self.loops
            if all(loop.start < part.start and contains(loop, part) for part in parts)
        )
        return min(around, key=len)


@cache
def module(target: str, name: str) -> dict[str, Kernel]:
    """The kernels of a built module."""
    return disassemble(_cubin_of(target, name))


def _cubin_of(target: str, name: str) -> Path:
    cubin = layout.KERNELS / target / f"{name}.cubin"
    if target == "sm_52" and not cubin.exists():
        return layout.KERNELS / "sm_50" / cubin.name  # one serves all of Maxwell
    return cubin


def ptx_of(target: str, name: str) -> Path:
    """A card takes the nearest at or below its own target."""
    found = layout.KERNELS.glob(f"sm_*/{name}.ptx")
    return max(path for path in found if path.parent.name <= target)


@cache
def with_lines(target: str, module_name: str, name: str) -> Kernel:
    """A built kernel, assembled again so that each instruction names its line of PTX."""
    architecture = f"-arch={_cubin_of(target, module_name).parent.name}"
    with tempfile.NamedTemporaryFile() as cubin:
        source = ptx_of(target, module_name)
        options = [architecture, "-lineinfo", f"--entry={name}", "-o", cubin.name]
        subprocess.run([PTXAS, *options, source], check=True)
        return disassemble(Path(cubin.name), "--print-line-info-ptx")[name]


def disassemble(cubin: Path, *options: str) -> dict[str, Kernel]:
    listing = subprocess.run(
        [NVDISASM, "--print-code", "--no-dataflow", *options, cubin],
        capture_output=True,  # it warns of every indirect branch
        text=True,
        check=False,
    )
    if listing.returncode != 0:
        raise RuntimeError(f"nvdisasm cannot read {cubin}: {listing.stderr.strip()}")
    kernels = parse(listing.stdout)
    elf = cubin.read_bytes()
    sections = sections_of(elf)
    for name, kernel in kernels.items():
        kernel.shared_bytes = len(sections.get(f".nv.shared.{name}", ()))
        start = sections[f".text.{name}"].start
        for instruction in kernel.instructions:
            instruction.control = _control_bits(elf, start, instruction.address)
    return kernels


def _control_bits(elf: bytes, start: int, address: int) -> int:
    """The layouts are those that maxas and KeplerAs describe."""

    def word(at: int) -> int:
        return int.from_bytes(elf[start + at : start + at + 8], "little")

    architecture = elf[0x30]
    if architecture < 50:  # one word before each seven instructions
        address += 8 * (address % 64 == 0)  # nvdisasm lists some at that word's address
        return word(address & ~63) >> (2 + 8 * (address % 64 // 8 - 1)) & 0xFF
    if architecture < 70:  # one word before each three
        address += 8 * (address % 32 == 0)
        return word(address & ~31) >> (21 * (address % 32 // 8 - 1)) & 0x1FFFFF
    return word(address + 8) >> 41 & 0x1FFFFF


def parse(listing: str) -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {}
    kernel = Kernel()
    labels: dict[str, int] = {}
    awaited: dict[str, list[int]] = {}
    ptx_line = 0
    for line in listing.splitlines():
        code = kernel.instructions
        if match := _INSTRUCTION.match(line):
            address, guard, opcode, modifiers, operands = match.groups()
            parts = tuple(modifiers.split(".")[1:])
            guarded = guard is not None
            code.append(Instruction(opcode, parts, operands, int(address, 16), guarded, ptx_line))
            target = _BRANCH_TARGET.search(operands) if opcode == "BRA" else None
            if target and target[1] in labels:
                code[-1].target = labels[target[1]]
                kernel.loops.append(range(labels[target[1]], len(code)))
            elif target:
                awaited.setdefault(target[1], []).append(len(code))
        elif match := _PTX_LINE.match(line):
            ptx_line = int(match[1])
        elif match := _LABEL.match(line):
            labels[match[1]] = len(code)
            kernel.labels.add(len(code))
            for start in awaited.pop(match[1], []):
                code[start - 1].target = len(code)
                kernel.skips.append(range(start, len(code)))
        elif match := _SECTION.match(line):
            kernel = kernels[match[1]] = Kernel()
        elif match := _REGISTERS.search(line):
            kernel.registers = int(match[1])
    return kernels


def sections_of(elf: bytes) -> dict[str, range]:
    table, entry_bytes, entries, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + i * entry_bytes) for i in range(entries)]
    names = headers[names_index][1]
    return {
        elf[names + name : elf.index(0, names + name)].decode(): range(start, start + size)
        for name, start, size in headers
    }
