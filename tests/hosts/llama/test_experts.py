"""What a layer of experts costs in launches under stock llama.cpp, and that it stays right."""

from dataclasses import replace

import pytest

from tests.hosts.llama.batches import launches_of_a_batch
from tests.hosts.llama.rotation import on_rotating_cards
from tests.support.divergence import Reference, bound_for
from tests.support.models import Model

# Each has its own router: the best of a softmax, a softmax of the best with biases throughout, and
# a sigmoid with a bias, with or without groups and beside a shared expert.
DEEPSEEK = Model("dots1", kv_heads=4, experts=8, experts_used=3)
MODELS = {
    "qwen3moe": (Model("qwen3moe", experts=16, experts_used=8), "Q4_0"),
    "mixtral": (Model(experts=8), "Q8_0"),
    "gpt-oss": (Model("gpt-oss", experts=8, experts_used=4), "MXFP4_MOE"),
    "sigmoid": (DEEPSEEK, "F16"),
    "groups": (replace(DEEPSEEK, expert_groups=4), "F16"),
}
PROMPT_TOKENS = 144

# For a layer with its attention, when decoding and for a prompt.
LAUNCHES = {
    "qwen3moe": (8, 15),
    "mixtral": (8, 15),
    "gpt-oss": (8, 16),
    "sigmoid": (10, 20),
    "groups": (10, 20),
}


@pytest.mark.parametrize("tokens", [1, PROMPT_TOKENS])
@pytest.mark.parametrize(("name", "card"), on_rotating_cards(MODELS))
def test_launches_of_a_layer(name, card, tokens):
    model, file_type = MODELS[name]
    two, three = (
        launches_of_a_batch(card, replace(model, layers=layers).file(file_type), tokens)
        for layers in (2, 3)
    )
    assert 0 < three - two <= LAUNCHES[name][tokens > 1]


# Batches that take single columns, columns sorted for GEMV, and tiles.
@pytest.mark.parametrize("batch", [2, 20, 512])
@pytest.mark.parametrize(("name", "card"), on_rotating_cards(MODELS))
def test_fused_experts_match_the_cpu_and_do_not_race(name, card, batch):
    model, file_type = MODELS[name]
    comparison = Reference(model.file(file_type)).compare_on_card(
        card, "--ubatch-size", batch, env={"OLDFLAME_EMULATOR_GLOBAL_RACES": 1}
    )
    assert comparison.divergence <= bound_for(file_type)
