"""Fixtures for the tests of hosts other than llama.cpp 9222."""

import pytest

pytest.register_assert_rewrite("tests.hosts.ollama_server")

from scripts import layout  # noqa: E402
from tests.support.dependencies import installed  # noqa: E402


@pytest.fixture(scope="session")
def ollama_program():
    return installed(layout.OLLAMA, "ollama")
