"""Hosts that build other graphs for a family than llama.cpp 9222 does.

Ollama's own engine spells qwen3.5's delta rule out in small operators, and the newest ggml lays its
state out differently.
"""

import re

import numpy as np
import pytest

from tests.hosts.llama.rotation import MORE_FAMILIES, on_rotating_cards
from tests.support.card import assert_only_the_card_computed, run_on
from tests.support.dependencies import installed
from tests.support.divergence import PASSAGE, bound_for
from tests.support.llama_cpp_python import LOGITS_OF_LLAMA_CPP_PYTHON, log_softmax
from tests.support.ollama_server import ENGINES, GREEDY, ON_THE_CPU, on_card
from tests.support.process import run
from tools import layout

# A token to a letter: more than one of the delta rule's chunks of 64, and not a whole number.
PROMPT = re.sub("[^a-z]", "", PASSAGE.read_text())[:75]
ANSWER_TOKENS = 6


def likeliest(ollama, options):
    """At each step of a greedy answer, the 20 greatest probabilities and what is left of 1."""
    reply = ollama.client.generate(
        "small",
        PROMPT,
        raw=True,
        logprobs=True,
        top_logprobs=20,
        options=options | {"num_predict": ANSWER_TOKENS},
    )
    assert reply.prompt_eval_count >= len(PROMPT)
    assert len(reply.logprobs) == ANSWER_TOKENS
    top = np.exp([[token.logprob for token in step.top_logprobs] for step in reply.logprobs])
    return reply.response, np.column_stack([top, 1 - top.sum(axis=1)])


@pytest.mark.parametrize(
    ("family", "card"), on_rotating_cards(["qwen3.5", "gpt-oss", "qwen3.5moe"])
)
def test_ollamas_engine_matches_the_cpu(family, card, tmp_path, record_property):
    with on_card(tmp_path, installed(layout.OLLAMA, "ollama"), card, ENGINES["go"]) as ollama:
        ollama.add("small", MORE_FAMILIES[family].file())
        text, actual = likeliest(ollama, GREEDY)
        assert ollama.processors() == ["100% GPU"]
        expected_text, expected = likeliest(ollama, ON_THE_CPU)
        assert ollama.processors() == ["100% CPU"]
        assert set(ollama.engines()) == {"go"}

    assert_only_the_card_computed(tmp_path / "stats.json")
    assert text == expected_text
    divergence = (expected * np.log(expected / actual)).sum(axis=1).mean()
    record_property("KL", divergence)
    assert divergence <= bound_for("F16")


@pytest.mark.full
@pytest.mark.parametrize("family", MORE_FAMILIES)
def test_the_newest_ggml_matches_the_cpu(family, record_property):
    interpreter = installed(layout.LLAMA_PYTHON, "python")
    command = (interpreter, "-I", "-c", LOGITS_OF_LLAMA_CPP_PYTHON, MORE_FAMILIES[family].file())
    expected, actual = log_softmax(run(*command)), log_softmax(run_on("k80", *command))
    divergence = (np.exp(expected) * (expected - actual)).sum(axis=1).mean()
    record_property("KL", divergence)
    assert divergence <= bound_for("F16")
