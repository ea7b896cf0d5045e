"""What the cubins that real cards load are made of."""

import pytest

from scripts import layout, sass
from scripts.matvec_cost import TARGETS, cost_of
from tests.support.dependencies import debian_file

HALF_ARITHMETIC = {"HADD2", "HMUL2", "HFMA2"}


@pytest.fixture(autouse=True)
def _nvdisasm():
    debian_file("nvdisasm")


@pytest.mark.parametrize(
    ("target", "bound"), [("sm_35", 2.6), ("sm_52", 2.4), ("sm_60", 2.4), ("sm_61", 0.9)]
)
def test_q4_0_matvec_instructions_per_weight(target, bound, record_property):
    cost = cost_of("q4_0", target)
    record_property("instructions per weight", cost.per_weight)
    assert cost.weights == 8 * 32, "a trip of the main loop should take 32 weights of 8 rows"
    assert cost.per_weight <= bound


@pytest.mark.parametrize("target", TARGETS)
def test_q4_0_matvec_does_not_spill(target):
    kernels = sass.disassemble(layout.KERNELS / target / "matvec_q4_0.cubin")
    assert "matvec_1" in kernels
    assert {name: k.local_accesses for name, k in kernels.items() if k.local_accesses} == {}


def half_arithmetic_in(cubins):
    return [
        f"{cubin.stem}: {name}"
        for cubin in cubins
        for name, kernel in sass.disassemble(cubin).items()
        if HALF_ARITHMETIC.intersection(kernel.opcodes)
    ]


def test_no_half_arithmetic_on_sm_61():
    """A P40 or GTX 1080 runs it at 1/64 of the FP32 rate."""
    cubins = sorted((layout.KERNELS / "sm_61").glob("*.cubin"))
    assert cubins, "no cubin was built; run make"
    assert half_arithmetic_in(cubins) == []


def test_the_p100_does_use_half_arithmetic():
    """It runs it at twice the FP32 rate. This also shows that the search above can find some."""
    assert half_arithmetic_in([layout.KERNELS / "sm_60" / "matmul_f16.cubin"])
