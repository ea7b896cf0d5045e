"""The rules of the tree that no compiler enforces."""

import re

from tools import layout

TESTS = layout.ROOT / "tests"


def families_of(layer):
    folders = {path.name for path in (layout.ROOT / "src" / layer).iterdir() if path.is_dir()}
    return folders - {"common", "core", "fusion"}


def test_kernels_launchers_and_checks_have_the_same_families():
    assert {"gemm", "attention"} <= families_of("kernels")
    assert families_of("kernels") == families_of("ops") == families_of("selftest")


def test_tests_share_code_only_through_support():
    for path in TESTS.rglob("*.py"):
        own = ".".join(path.relative_to(TESTS).parent.parts[:2])
        for module in re.findall(r"^(?:from|import) tests\.([\w.]+)", path.read_text(), re.M):
            assert f"{module}.".startswith(("support.", f"{own}.")), f"{path} imports {module}"
    for path in TESTS.rglob("*.[ch]pp"):
        assert '#include "../' not in path.read_text(), path


def test_tests_skip_only_through_helpers_that_fail_in_ci():
    skipping = re.compile(r"pytest\.(mark\.)?(skip|importorskip|xfail)")
    found = {path.name for path in TESTS.rglob("*.py") if skipping.search(path.read_text())}
    assert found == {"dependencies.py", "outside.py"}
