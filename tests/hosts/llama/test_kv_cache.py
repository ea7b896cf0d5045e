"""Flash attention stays on the card with large heads, and with every type of KV cache."""

import pytest

from tests.hosts.llama.rigs import SplitReference
from tests.hosts.llama.rotation import on_rotating_cards
from tests.support.card import assert_every_card_worked, run_on
from tests.support.divergence import Reference, bound_for
from tests.support.models import Model
from tests.support.whole_log import whole_log

SMALL = {"width": 64, "hidden": 64}
LARGE_HEADS = {
    "576-512": Model(
        "deepseek2", **SMALL, layers=1, heads=10, kv_heads=1, head_size=32, latent=512
    ),
    "320-256": Model("deepseek2", **SMALL, layers=1, heads=2, kv_heads=1, head_size=32, latent=256),
    "512": Model("gemma4", **SMALL, heads=2, kv_heads=2, head_size=512, tied=True),
}
USUAL_HEADS = Model(**SMALL, layers=1, heads=2, kv_heads=1)
# Between them, every type that llama.cpp offers for the keys and for the values.
TYPES = ["f32", "q8_0", "q4_1", "bf16", "iq4_nl", "q5_1", "f16", "q4_0", "q5_0"]
MIXED = [f"{keys}-{values}" for keys, values in zip(TYPES, TYPES[1:] + TYPES[:1], strict=True)]
# Of 82 tokens, a batch of 80 runs the prefill kernels, and the rest the decode kernels.
BATCHES = {"decode": ("--ubatch-size", 1), "prefill": ("--ubatch-size", 80)}
SCORED_TOKENS = 40


def cache_flags(keys, values):
    return "--cache-type-k", keys, "--cache-type-v", values


@pytest.mark.parametrize("mode", BATCHES)
@pytest.mark.parametrize("cache", ["f16", "q8_0"])
@pytest.mark.parametrize(("heads", "card"), on_rotating_cards(LARGE_HEADS))
def test_large_heads(heads, card, cache, mode, record_property):
    flags = cache_flags(cache, cache)
    reference = Reference(LARGE_HEADS[heads].file(), SCORED_TOKENS, common_flags=flags)
    comparison = reference.compare_on_card(card, *BATCHES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for(cache.upper())
    assert "Flash Attention was auto, set to enabled" in comparison.log


def test_large_heads_split_by_tensor(record_property):
    """llama.cpp itself refuses to split deepseek2 by tensor."""
    cards = "k80,p40"
    reference = SplitReference(LARGE_HEADS["512"].file(), SCORED_TOKENS)
    outcome = reference.compare_on_cards(cards, "--split-mode", "tensor", *BATCHES["prefill"])
    record_property("KL", outcome.divergence)
    assert outcome.divergence <= bound_for("F16")
    assert_every_card_worked(cards, outcome.stats)


@pytest.mark.parametrize(("types", "card"), on_rotating_cards(MIXED))
def test_cache_types(types, card, record_property):
    flags = cache_flags(*types.split("-"))
    reference = Reference(USUAL_HEADS.file(), SCORED_TOKENS, common_flags=flags)
    comparison = reference.compare_on_card(card, *BATCHES["decode"])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for("Q8_0")


@pytest.mark.parametrize(
    ("model", "cache"),
    [(USUAL_HEADS, "iq4_nl"), (USUAL_HEADS, "q5_1"), (LARGE_HEADS["320-256"], "q8_0")],
    ids=["iq4_nl", "q5_1", "latent"],
)
def test_a_full_context_is_shifted_on_the_card(model, cache):
    result = run_on(
        "k80",
        *("llama-completion", "--model", model.file(), "--threads", 1, "--no-conversation"),
        *("--ctx-size", 256, "--context-shift", "--prompt", "1" * 245, "--predict", 16),
        *("--ignore-eos", "--no-warmup", "--verbose", *cache_flags(cache, cache)),
        env=whole_log(),
    )
    assert "applying K-shift" in result.stderr
