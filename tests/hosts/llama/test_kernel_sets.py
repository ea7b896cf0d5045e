"""Each kernel set predicts what the CPU does, for every type of weight."""

import pytest

from tests.hosts.llama.rotation import MORE_FAMILIES, on_rotating_cards
from tests.support.divergence import BATCH_MODES, Reference, bound_for
from tests.support.models import Model

# Q6_K is part of every file below 8 bits.
FILE_TYPES = ["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q4_0", "Q5_K_M", "Q4_K_M"]


# The other tuned types, one with a codebook, and experts in the types that they come in.
MORE_TYPES = ["Q4_1", "Q5_1", "Q2_K", "Q3_K_M", "IQ4_NL", "IQ4_XS", "IQ3_S"]
MORE_FILES = {name: (Model(), name) for name in MORE_TYPES} | {
    "gpt-oss": (MORE_FAMILIES["gpt-oss"], "MXFP4_MOE"),
    "mixtral": (Model(experts=8), "Q4_K_M"),
}


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize(("name", "card"), on_rotating_cards(MORE_FILES))
def test_more_types_match_the_cpu(name, card, mode, record_property):
    model, file_type = MORE_FILES[name]
    comparison = Reference(model.file(file_type)).compare_on_card(card, *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for(file_type)


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize(("file_type", "card"), on_rotating_cards(FILE_TYPES))
def test_matches_the_cpu(file_type, card, mode, record_property):
    reference = Reference(Model().file(file_type))
    comparison = reference.compare_on_card(card, *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for(file_type)
