"""What a layer of stock llama.cpp's prompts costs in launches."""

from dataclasses import replace

import pytest

from tests.hosts.llama.batches import launches_of_a_batch
from tests.support.card import CARD_OF_KERNEL_SET
from tests.support.models import Model

TOKENS = 128


@pytest.mark.parametrize(
    ("family", "file_type"),
    [("llama", "Q4_0"), ("llama", "Q4_K_M"), ("qwen3", "Q4_K_M"), ("gemma3", "Q4_0")],
)
@pytest.mark.parametrize("kernel_set", CARD_OF_KERNEL_SET)
def test_a_layer_takes_ten_launches(kernel_set, family, file_type):
    # Of Q4_K_M's first four layers, the last two keep their values' matrix in Q6_K.
    two, four = (
        launches_of_a_batch(
            CARD_OF_KERNEL_SET[kernel_set],
            replace(Model(family), layers=layers).file(file_type),
            TOKENS,
        )
        for layers in (2, 4)
    )
    assert four - two == 2 * 10
