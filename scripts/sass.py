"""Reads a cubin's machine code (SASS) through nvdisasm, and finds its loops."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scripts import layout

NVDISASM = layout.DEBIAN / "nvdisasm"

_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_REGISTERS = re.compile(r"SHI_REGISTERS=(\d+)")
_LABEL = re.compile(r"(\.L\w+):")
# An address, then perhaps the brace of a dual issue and a predicate, then the opcode.
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/[\s{]*(?:@!?\w+\s+)?([A-Z]\w*)(.*)")
_BRANCH_TARGET = re.compile(r"`\((\.L\w+)\)")

Opcodes = list[str]  # without their modifiers: FFMA, LDG, IDP


@dataclass
class Kernel:
    registers: int = 0
    opcodes: Opcodes = field(default_factory=list)
    loops: list[range] = field(default_factory=list)  # from a label to a branch back to it

    @property
    def local_accesses(self) -> int:
        """Loads and stores of per-thread memory: spills, or arrays kept out of registers."""
        return sum(opcode in ("LDL", "STL") for opcode in self.opcodes)

    def innermost_loops(self) -> Iterator[Opcodes]:
        for loop in self.loops:
            inner = (other for other in self.loops if other.start != loop.start)
            if not any(other.start in loop and other[-1] in loop for other in inner):
                yield self.opcodes[loop.start : loop.stop]


def disassemble(cubin: Path) -> dict[str, Kernel]:
    listing = subprocess.run(
        [NVDISASM, "--print-code", "--no-dataflow", cubin],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return parse(listing.stdout)


def parse(listing: str) -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {}
    kernel = Kernel()
    labels: dict[str, int] = {}
    for line in listing.splitlines():
        if match := _INSTRUCTION.match(line):
            opcode, operands = match.groups()
            kernel.opcodes.append(opcode)
            target = _BRANCH_TARGET.search(operands) if opcode == "BRA" else None
            if target and target[1] in labels:
                kernel.loops.append(range(labels[target[1]], len(kernel.opcodes)))
        elif match := _LABEL.match(line):
            labels[match[1]] = len(kernel.opcodes)
        elif match := _SECTION.match(line):
            kernel = kernels[match[1]] = Kernel()
        elif match := _REGISTERS.search(line):
            kernel.registers = int(match[1])
    return kernels
