"""Counts the registers that driver 470's own compiler spills. Only it can compile for sm_30.

python -m tools.cost.spills build/src/kernels/sm_30/qgemv_*.ptx
"""

import argparse
import ctypes
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools import layout

COMPILER = layout.DEBIAN / "libnvidia-ptxjitcompiler.so.1"

_KERNEL = re.compile(
    r"Function properties for (\w+)\D+(\d+) bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads\D+Used (\d+) registers"
)


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Usage:
    """Of one thread of a kernel."""

    stack_bytes: int  # spills, and arrays that are kept out of registers
    stored_bytes: int
    loaded_bytes: int
    registers: int


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    kernels: dict[str, Usage]


@cache
def _compiler() -> ctypes.CDLL:
    return ctypes.CDLL(str(COMPILER))


def compile_ptx(ptx: bytes, target: str = "sm_30") -> Compiled:
    """Through NVIDIA's documented nvPTXCompiler calls, which need no card."""
    handle = ctypes.c_void_p()

    def call(name: str, *arguments: object) -> None:
        if status := getattr(_compiler(), f"nvPTXCompiler{name}")(*arguments):
            raise CompileError(f"nvPTXCompiler{name} returned {status}")

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        call(f"Get{what}Size", handle, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        call(f"Get{what}", handle, buffer)
        return buffer.raw[: size.value]

    call("Create", ctypes.byref(handle), ctypes.c_size_t(len(ptx)), ptx)
    try:
        options = (ctypes.c_char_p * 2)(f"--gpu-name={target}".encode(), b"--verbose")
        try:
            call("Compile", handle, len(options), options)
        except CompileError as error:
            raise CompileError(f"{error}: {fetch('ErrorLog').decode()}") from None
        found = _KERNEL.findall(fetch("InfoLog").decode())
        kernels = {name: Usage(*map(int, figures)) for name, *figures in found}
        return Compiled(fetch("CompiledProgram"), kernels)
    finally:
        call("Destroy", ctypes.byref(handle))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modules", nargs="+", type=Path, metavar="PTX")
    parser.add_argument("--all", action="store_true", help="also list kernels that do not spill")
    arguments = parser.parse_args()
    if not COMPILER.exists():
        parser.error(f"{COMPILER} is missing; `make test` unpacks it on Debian only")
    kernels = spilling = 0
    for module in arguments.modules:
        for name, usage in compile_ptx(module.read_bytes()).kernels.items():
            kernels += 1
            spilling += usage.stack_bytes > 0
            if usage.stack_bytes > 0 or arguments.all:
                print(
                    f"{module.stem} {name}: {usage.registers} registers, {usage.stack_bytes} bytes "
                    f"of stack, {usage.stored_bytes} stored, {usage.loaded_bytes} loaded"
                )
    print(f"{spilling} of {kernels} kernels spill on sm_30.")
    return 1 if spilling else 0


if __name__ == "__main__":
    sys.exit(main())
