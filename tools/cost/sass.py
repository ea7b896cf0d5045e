"""Reads a cubin's machine code (SASS) through nvdisasm, and finds its loops."""

import re
import struct
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from tools import layout

NVDISASM = layout.DEBIAN / "nvdisasm"

_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_REGISTERS = re.compile(r"SHI_REGISTERS=(\d+)")
_LABEL = re.compile(r"(\.L\w+):")
# An address, perhaps the brace of a dual issue and a predicate, the opcode, modifiers and operands.
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/[\s{]*(?:@!?\w+\s+)?([A-Z]\w*)([\w.]*)([^;}]*)")
_BRANCH_TARGET = re.compile(r"`\((\.L\w+)\)")
_REGISTER = re.compile(r"\bR(\d+)")

_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_STORES = ("ST", "STG", "STL", "STS", "RED")


@dataclass
class Instruction:
    opcode: str  # FFMA, LDG, IDP
    modifiers: tuple[str, ...] = ()
    operands: str = ""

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

    def __getitem__(self, part: range) -> list[Instruction]:
        return self.instructions[part.start : part.stop]

    @property
    def opcodes(self) -> set[str]:
        return {instruction.opcode for instruction in self.instructions}

    @property
    def spill_bytes(self) -> int:
        """Moved to and from per-thread memory: spills, or arrays kept out of registers."""
        return sum(i.bytes for i in self.instructions if i.opcode in ("LDL", "STL"))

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
    cubin = layout.KERNELS / target / f"{name}.cubin"
    if target == "sm_52" and not cubin.exists():
        cubin = layout.KERNELS / "sm_50" / cubin.name  # one serves all of Maxwell
    return disassemble(cubin)


def disassemble(cubin: Path) -> dict[str, Kernel]:
    listing = subprocess.run(
        [NVDISASM, "--print-code", "--no-dataflow", cubin],
        capture_output=True,  # it warns of every indirect branch
        text=True,
        check=False,
    )
    if listing.returncode != 0:
        raise RuntimeError(f"nvdisasm cannot read {cubin}: {listing.stderr.strip()}")
    kernels = parse(listing.stdout)
    sizes = _section_sizes(cubin.read_bytes())
    for name, kernel in kernels.items():
        kernel.shared_bytes = sizes.get(f".nv.shared.{name}", 0)
    return kernels


def parse(listing: str) -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {}
    kernel = Kernel()
    labels: dict[str, int] = {}
    awaited: dict[str, list[int]] = {}
    for line in listing.splitlines():
        code = kernel.instructions
        if match := _INSTRUCTION.match(line):
            opcode, modifiers, operands = match.groups()
            code.append(Instruction(opcode, tuple(modifiers.split(".")[1:]), operands))
            target = _BRANCH_TARGET.search(operands) if opcode == "BRA" else None
            if target and target[1] in labels:
                kernel.loops.append(range(labels[target[1]], len(code)))
            elif target:
                awaited.setdefault(target[1], []).append(len(code))
        elif match := _LABEL.match(line):
            labels[match[1]] = len(code)
            kernel.skips += (range(start, len(code)) for start in awaited.pop(match[1], []))
        elif match := _SECTION.match(line):
            kernel = kernels[match[1]] = Kernel()
        elif match := _REGISTERS.search(line):
            kernel.registers = int(match[1])
    return kernels


def _section_sizes(elf: bytes) -> dict[str, int]:
    table, entry_bytes, entries, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + i * entry_bytes) for i in range(entries)]
    names = headers[names_index][1]
    return {
        elf[names + name : elf.index(0, names + name)].decode(): size for name, _, size in headers
    }
