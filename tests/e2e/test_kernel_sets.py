"""Each kernel set predicts what the CPU does, for every type of weight."""

import pytest

from tests.e2e.divergence import BATCH_MODES, Reference, bound_for
from tests.support.card import CARD_OF_KERNEL_SET
from tests.support.models import Model

# The rarer types get fewer tokens, to save time. Q6_K is part of every file below 8 bits.
SCORED_TOKENS = {"F16": 100, "Q8_0": 100, "Q4_0": 100, "Q4_K_M": 100} | dict.fromkeys(
    ["F32", "BF16", "Q5_0", "Q5_K_M"], 20
)


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize("file_type", SCORED_TOKENS)
@pytest.mark.parametrize("kernel_set", CARD_OF_KERNEL_SET)
def test_matches_the_cpu(kernel_set, file_type, mode, record_property):
    reference = Reference(Model().file(file_type), SCORED_TOKENS[file_type])
    comparison = reference.compare_on_card(CARD_OF_KERNEL_SET[kernel_set], *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for(file_type)
