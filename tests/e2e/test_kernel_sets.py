"""Each kernel set predicts what the CPU does, for every type of weight."""

import pytest

from tests.e2e.divergence import BATCH_MODES, Reference, bound_for
from tests.support.card import CARD_OF_KERNEL_SET
from tests.support.models import Model

# Q6_K is part of every file below 8 bits.
FILE_TYPES = ["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q4_0", "Q5_K_M", "Q4_K_M"]


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize("file_type", FILE_TYPES)
@pytest.mark.parametrize("kernel_set", CARD_OF_KERNEL_SET)
def test_matches_the_cpu(kernel_set, file_type, mode, record_property):
    reference = Reference(Model().file(file_type))
    comparison = reference.compare_on_card(CARD_OF_KERNEL_SET[kernel_set], *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for(file_type)
