"""Fixtures for the tests that run inside PyTorch."""

import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def on_card():
    """Fails the test unless it has launched kernels, and left nothing to the CPU."""
    launches, fallbacks = torch.oldflame.launches(), torch.oldflame.fallbacks()
    yield
    assert torch.oldflame.launches() > launches
    assert torch.oldflame.fallbacks() == fallbacks
