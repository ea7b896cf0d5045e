"""Stock Ollama 0.24.0 on an emulated card, through its official Python client."""

import numpy as np
import pytest

from scripts.models import bert, fetch
from tests.hosts.ollama_server import ENGINES, GREEDY, ON_THE_CPU, on_card, stats_in
from tests.support.card import assert_only_the_card_computed
from tests.support.dependencies import unavailable
from tests.support.models import Model

TEXTS = ["the card is old", "but it works"]


def chat(ollama, question, options, tokens, **how):
    messages = [{"role": "user", "content": question}]
    return ollama.client.chat("chat", messages, options=options | {"num_predict": tokens}, **how)


def embed(ollama, options):
    return np.array(ollama.client.embed("embed", TEXTS, options=options).embeddings)


def check_engine(engine, program, folder, models, question, tokens):
    """Returns the answer, and the least cosine between the card's embeddings and the CPU's."""
    with on_card(folder, program, env=ENGINES[engine]) as ollama:
        (device,) = ollama.devices()
        assert (device["name"], device["compute"], device["driver"]) == ("Oldflame0", "3.7", "11.4")
        for name, path in models.items():
            ollama.add(name, path)
        # The CPU goes first, since Ollama waits for seconds after it unloads from an emulated card.
        answer = chat(ollama, question, ON_THE_CPU, tokens).message.content
        expected = embed(ollama, ON_THE_CPU)
        assert ollama.processors() == ["100% CPU"] * 2
        assert stats_in(folder)["launches"] == 0

        log_so_far = ollama.server.log()
        assert chat(ollama, question, GREEDY, tokens).message.content == answer
        assert "FlashAttention:Enabled" in ollama.server.log().removeprefix(log_so_far)
        pieces = [p.message.content for p in chat(ollama, question, GREEDY, tokens, stream=True)]
        assert len(pieces) > 2
        assert "".join(pieces) == answer
        launches = stats_in(folder)["launches"]
        actual = embed(ollama, GREEDY)
        assert ollama.processors() == ["100% GPU"] * 2
        assert set(ollama.engines()) == {engine}
    assert stats_in(folder)["launches"] > launches > 0
    assert_only_the_card_computed(folder / "stats.json")
    cosine = (actual * expected).sum(axis=1).min()  # Ollama's embeddings have length 1
    assert cosine >= 0.999 > actual[0] @ expected[1]
    return answer, cosine


@pytest.mark.parametrize("engine", ENGINES)
def test_small_models(engine, ollama_program, small_model, tmp_path):
    models = {"chat": small_model, "embed": small_bert()}
    check_engine(engine, ollama_program, tmp_path, models, "hello there", 6)


@pytest.mark.full
@pytest.mark.parametrize("engine", ENGINES)
def test_real_models(engine, ollama_program, tmp_path, record_property):
    try:
        models = {"chat": fetch.real_model(), "embed": bert.embedding_model()}
    except fetch.FetchError as error:
        unavailable(str(error))
    question = "What is the capital of France?"
    answer, cosine = check_engine(engine, ollama_program, tmp_path, models, question, 8)
    assert "Paris" in answer
    record_property("cosine", cosine)
