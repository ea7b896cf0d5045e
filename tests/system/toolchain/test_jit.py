"""The PTX compiler of the real driver 470.256.02 accepts everything that we ship."""

import pytest

from tests.support.dependencies import debian_file
from tests.support.process import run
from tools import layout
from tools.cost import spills
from tools.cost.spills import CompileError, compile_ptx

TARGETS = ["sm_30", "sm_35", "sm_50", "sm_52", "sm_60", "sm_61", "sm_70"]
# The modules of mat-vec, matmul and attention, which sm_30 must hold in its 63 registers.
MAY_NOT_SPILL = (
    *("qgemv", "gemv", "qgemm", "gemm_simt", "int8_gemm", "matmul_nbits"),
    *("flash_attention", "flash_decoding"),
)


@pytest.fixture(autouse=True)
def _compiler():
    debian_file(spills.COMPILER.name)


def test_the_list_of_targets_is_whole():
    assert sorted({path.parent.name for path in layout.KERNELS.glob("sm_*/*.ptx")}) == TARGETS


def modules_of(target):
    """Those that `make test` compiles, and the rest.

    ptxas has assembled every module for every target but sm_30, so those take turns here.
    """
    modules = sorted((layout.KERNELS / target).glob("*.ptx"))
    assert modules, "no PTX was built; run make"
    turn = TARGETS.index(target)
    sample = modules if target == "sm_30" else modules[turn - 1 :: len(TARGETS) - 1]
    return {"sample": sample, "rest": [module for module in modules if module not in sample]}


@pytest.mark.parametrize(
    ("target", "part"),
    [(target, "sample") for target in TARGETS]
    + [pytest.param(target, "rest", marks=pytest.mark.full) for target in TARGETS[1:]],
)
def test_compiles_every_module(target, part):
    for module in modules_of(target)[part]:
        try:
            compiled = compile_ptx(module.read_bytes(), target)
        except CompileError as error:
            pytest.fail(f"{module}: {error}", pytrace=False)
        assert compiled.cubin.startswith(b"\x7fELF")
        if target == "sm_30" and module.stem.startswith(MAY_NOT_SPILL):
            assert compiled.kernels or ".entry" not in module.read_text(), module.stem
            spilling = {name for name, usage in compiled.kernels.items() if usage.stack_bytes}
            assert not spilling, module.stem


@pytest.mark.parametrize(
    ("tests", "targets"),
    [
        ("Layers*", ["sm_30", "sm_70"]),
        ("RandomProgramsForSm30", ["sm_30"]),
        pytest.param("*", TARGETS, marks=pytest.mark.full),
    ],
)
def test_compiles_generated_kernels(tmp_path, tests, targets):
    program = layout.BUILD / "tests" / "bin" / "core_tests"
    env = {"OLDFLAME_EMULATOR_KEEP_PTX": str(tmp_path)}
    run(program, f"--gtest_filter=Fuser.SampleOf{tests}", env=env, timeout=600)
    modules = sorted(tmp_path.glob("fused_*.ptx"))
    assert len(modules) >= 5
    for turn, module in enumerate(modules):
        ptx = module.read_bytes()
        assert ptx.startswith(b".version 6.0\n")
        able = [target for target in targets if target != "sm_30" or b".target sm_30" in ptx]
        for target in able if len(able) <= 2 else {able[0], able[turn % len(able)]}:
            (usage,) = compile_ptx(ptx, target).kernels.values()
            assert usage.stack_bytes == 0 or not tests.startswith("Layers"), module.name


@pytest.mark.parametrize(
    ("version", "instruction", "complaint"),
    [("7.5", "", "Unsupported .version"), ("6.0", "dp4a.u32.u32 a, a, a, a;", "sm_61")],
)
def test_refuses_what_the_driver_or_the_card_lacks(version, instruction, complaint):
    ptx = f"""
        .version {version}
        .target sm_35
        .address_size 64
        .visible .entry k() {{ .reg .u32 a; {instruction} ret; }}
    """
    with pytest.raises(CompileError, match=complaint):
        compile_ptx(ptx.encode(), "sm_35")
