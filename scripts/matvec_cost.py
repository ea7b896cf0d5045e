"""Prints the instructions per weight of each mat-vec kernel's main loop, counted in its cubin."""

import sys
from dataclasses import dataclass

from scripts import layout, sass

TYPES = ("f32", "f16", "bf16", "q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k")
TARGETS = ("sm_35", "sm_50", "sm_52", "sm_60", "sm_61", "sm_70")

PRODUCTS_PER_INSTRUCTION = {"FFMA": 1, "FMUL": 1, "HFMA2": 2, "HMUL2": 2, "IDP": 4}


@dataclass(frozen=True)
class Cost:
    instructions: int  # in one trip of the main loop
    products: int
    registers: int
    local_accesses: int

    @property
    def weights(self) -> int:
        """A trip takes a power of two of weights, one product each, and a few more for scales."""
        return 1 << (self.products.bit_length() - 1)

    @property
    def per_weight(self) -> float:
        return self.instructions / self.weights


def _products(loop: sass.Opcodes) -> int:
    return sum(PRODUCTS_PER_INSTRUCTION.get(opcode, 0) for opcode in loop)


def cost_of(weight_type: str, target: str) -> Cost:
    """For one column of activations, as in decoding one sequence."""
    kernel = sass.disassemble(layout.KERNELS / target / f"matvec_{weight_type}.cubin")["matvec_1"]
    loop = max(kernel.innermost_loops(), key=lambda loop: (_products(loop), len(loop)))
    return Cost(len(loop), _products(loop), kernel.registers, kernel.local_accesses)


def main() -> None:
    if not sass.NVDISASM.exists() or not layout.KERNELS.exists():
        sys.exit("This needs the built kernels and nvdisasm. On Debian, `make test` provides both.")
    print("Instructions per weight (registers); ! marks a kernel that uses local memory.\n")
    print(f"| Type | {' | '.join(TARGETS)} |")
    print("|---" * (1 + len(TARGETS)) + "|")
    for weight_type in TYPES:
        costs = (cost_of(weight_type, target) for target in TARGETS)
        cells = (f"{c.per_weight:.2f} ({c.registers}){'!' * bool(c.local_accesses)}" for c in costs)
        print(f"| {weight_type.upper()} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
