"""A trained model, whose activations have the outliers that random weights lack."""

import pytest

from tests.support.card import CARD_OF_KERNEL_SET
from tests.support.divergence import BATCH_MODES, SCORED_TOKENS, Reference, bound_for
from tests.support.models import quantised


def divergence_of(model, kernel_set, file_type, mode, scored_tokens=SCORED_TOKENS):
    reference = Reference(quantised(model, file_type), scored_tokens, timeout=1800)
    return reference.compare_on_card(CARD_OF_KERNEL_SET[kernel_set], *BATCH_MODES[mode]).divergence


def test_matches_the_cpu_on_a_k80(real_model, record_property):
    divergence = divergence_of(real_model, "kepler", "F16", "prefill")
    record_property("KL", divergence)
    assert divergence <= bound_for("F16")


@pytest.mark.full
@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize("file_type", ["F16", "Q8_0", "Q4_0", "Q4_K_M"])
@pytest.mark.parametrize("kernel_set", CARD_OF_KERNEL_SET)
def test_sweep(kernel_set, file_type, mode, real_model, pytestconfig, record_property):
    scored_tokens = pytestconfig.getoption("scored_tokens") or SCORED_TOKENS
    divergence = divergence_of(real_model, kernel_set, file_type, mode, scored_tokens)
    record_property("KL", divergence)
    assert divergence <= bound_for(file_type)
