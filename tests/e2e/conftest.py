"""The real model."""

import pytest

from tests.support.dependencies import fetched
from tools.models import fetch


@pytest.fixture(scope="session")
def real_model():
    return fetched(fetch.real_model)
