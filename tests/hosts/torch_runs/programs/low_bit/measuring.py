"""What a call costs on the card. The device has its own name here, under --as-cuda too."""

import contextlib
import types

import torch

DEVICE = "oldflame"


@contextlib.contextmanager
def measured():
    """Gives the launches, and the most memory that was taken beyond what was held before."""
    cost = types.SimpleNamespace()
    torch.oldflame.reset_peak_memory_stats()
    launches, held = torch.oldflame.launches(), torch.oldflame.memory_allocated()
    yield cost
    cost.launches = torch.oldflame.launches() - launches
    cost.bytes = torch.oldflame.max_memory_allocated() - held


def assert_near(actual, expected, tolerance):
    """Relative to the greatest expected value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    error = (actual.cpu().double() - expected.double()).abs().max()
    assert error <= tolerance * expected.abs().max()
