"""The cases of large_test.cpp, which CTest leaves out."""

import pytest

from tests.support.process import run
from tools import layout


@pytest.mark.full
def test_tensors_beyond_32_bits():
    program = layout.BUILD / "tests" / "bin" / "ggml_tests"
    result = run(program, "--gtest_filter=Large.*", timeout=900)
    assert "[  PASSED  ] 2 tests" in result.stdout
