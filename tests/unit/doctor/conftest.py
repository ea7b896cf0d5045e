"""Fixtures for the tests of `doctor` and `explain`."""

import pytest

pytest.register_assert_rewrite("tests.unit.doctor.machines")

from tests.unit.doctor.machines import Machine  # noqa: E402


@pytest.fixture
def machine(tmp_path):
    """An Ubuntu system with no card and no driver."""
    return Machine(tmp_path / "root")


@pytest.fixture
def p40(machine):
    """The same with a Tesla P40 and driver 580, in good order."""
    return machine.card("p40").driver("580.95.05")
