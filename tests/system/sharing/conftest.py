"""Fixtures for the tests of sharing."""

import pytest

from tests.support.tenants import SharedCard


@pytest.fixture
def card(tmp_path):
    """An emulated P40 with a folder of its own. Tenants still running at the end are killed."""
    shared = SharedCard(tmp_path)
    yield shared
    shared.end_all()
