"""The real model."""

from tests.e2e.conftest import real_model  # noqa: F401
