"""Fixtures for the tests of `oldflame report`."""

import pytest

from tests.support.report_owner import Owner, install_away_from_the_checkout


@pytest.fixture(scope="session")
def installed_oldflame(tmp_path_factory):
    return install_away_from_the_checkout(tmp_path_factory.mktemp("prefix"))


@pytest.fixture
def owner(installed_oldflame, tmp_path):
    return Owner(installed_oldflame, tmp_path)
