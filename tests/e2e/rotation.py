"""Crossing cases with kernel sets, so that `make test` runs each case once."""

import pytest

from tests.support.card import CARD_OF_KERNEL_SET


def on_rotating_cards(names):
    """Parameters (name, card). Each name has one kernel set in turn, and the rest marked `full`."""
    return [
        pytest.param(
            name,
            card,
            id=f"{name}-{kernel_set}",
            marks=() if turn % len(CARD_OF_KERNEL_SET) == place else pytest.mark.full,
        )
        for turn, name in enumerate(names)
        for place, (kernel_set, card) in enumerate(CARD_OF_KERNEL_SET.items())
    ]
