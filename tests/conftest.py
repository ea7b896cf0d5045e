"""Fixtures for every Python test."""

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.models import Model  # noqa: E402


@pytest.fixture(scope="session")
def small_model():
    """The path of a two-layer F16 llama with random weights and a chat template."""
    return Model().file()
