"""Fixtures for the tests of hosts other than llama.cpp 9222."""

import pytest

from tests.support.dependencies import installed
from tools import layout


@pytest.fixture(scope="session")
def ollama_program():
    return installed(layout.OLLAMA, "ollama")
