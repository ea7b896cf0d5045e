"""The real model."""

import pytest

from scripts.models import fetch
from tests.support.dependencies import unavailable


@pytest.fixture(scope="session")
def real_model():
    try:
        return fetch.real_model()
    except fetch.FetchError as error:
        unavailable(str(error))
