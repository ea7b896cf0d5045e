"""Each kernel set predicts what the CPU does, for every type of weight."""

import pytest

from tests.e2e.divergence import BATCH_MODES, Reference, bound_for
from tests.support.card import CARD_OF_KERNEL_SET
from tests.support.models import Model

# Q6_K is part of every file below 8 bits.
FILE_TYPES = ["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q4_0", "Q5_K_M", "Q4_K_M"]


# The other tuned types, and one with a codebook.
MORE_FILE_TYPES = ["Q4_1", "Q5_1", "Q2_K", "Q3_K_M", "IQ4_NL", "IQ4_XS", "MXFP4_MOE", "IQ3_S"]


def cases():
    """`make test` gives each of MORE_FILE_TYPES one kernel set, and `make test-full` all."""
    for column, kernel_set in enumerate(CARD_OF_KERNEL_SET):
        for file_type in FILE_TYPES:
            yield pytest.param(kernel_set, file_type)
        for row, file_type in enumerate(MORE_FILE_TYPES):
            is_its_turn = row % len(CARD_OF_KERNEL_SET) == column
            yield pytest.param(kernel_set, file_type, marks=() if is_its_turn else pytest.mark.full)


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize(("kernel_set", "file_type"), list(cases()))
def test_matches_the_cpu(kernel_set, file_type, mode, record_property):
    model = Model(experts=8, experts_used=2) if file_type == "MXFP4_MOE" else Model()
    reference = Reference(model.file(file_type))
    comparison = reference.compare_on_card(CARD_OF_KERNEL_SET[kernel_set], *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for(file_type)
