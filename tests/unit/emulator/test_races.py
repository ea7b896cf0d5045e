"""Our kernels have no race in global memory, and rely on no order of blocks or warps."""

import json
import re

import pytest

from tests.support.process import oldflame, run
from tools import layout

pytestmark = pytest.mark.full

CHECKED = {"OLDFLAME_EMULATOR_GLOBAL_RACES": 1, "OLDFLAME_EMULATOR_REVERSE": 1}
# One for each kernel set, and the GTX 770 for sm_30.
CARDS = ["gtx770", "k80", "m40", "p100", "p40", "v100"]
SECONDS = 1800


def run_cases(program, pattern):
    path = layout.BUILD / "tests" / "bin" / program
    result = run(path, f"--gtest_filter={pattern}", env=CHECKED, timeout=SECONDS)
    assert int(re.search(r"\[  PASSED  \] (\d+)", result.stdout)[1]) > 10


@pytest.mark.parametrize("card", CARDS)
def test_the_selftest(card):
    result = oldflame("--emulate", card, "selftest", "--json", env=CHECKED, timeout=SECONDS)
    assert json.loads(result.stdout)["passed"]


@pytest.mark.parametrize("card", CARDS)
def test_the_operators_of_ggml(card):
    run_cases("ggml_tests", f"Cards/*/{card}")


@pytest.mark.parametrize("card", CARDS)
def test_the_operators_of_the_core(card):
    run_cases("core_tests", f"*/{card}-Kernels.PassTheFullSelfTest/*")
