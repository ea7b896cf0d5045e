"""BERT gives the CPU's embeddings."""

import json
import re
from functools import partial

import numpy as np
import pytest

from tests.hosts.llama.rotation import on_rotating_cards
from tests.support.card import SHOW_PLACEMENT, run_on
from tests.support.dependencies import fetched
from tests.support.encoders import small_bert
from tests.support.process import run
from tests.support.whole_log import whole_log
from tools.models import bert

SENTENCES = [
    "The keeper lit the lamp at dusk.",
    "At nightfall the lighthouse attendant turned on the light.",
    "Quarterly revenues fell short of forecasts.",
]
# Up to eight tokens take the decode kernels; the two that frame a text count.
TEXTS = {"decode": ["lamp"], "prefill": SENTENCES}


def embed(runner, model, texts, *flags):
    """Rows of unit length, and the log."""
    prompt = ("--prompt", "\n".join(texts), "--embd-output-format", "array")
    command = ("llama-embedding", "--model", model, *prompt, "--threads", 1, "--no-warmup")
    result = runner(*command, *flags, env=whole_log(), timeout=300)
    rows = np.array(json.loads(result.stdout))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), result.stderr


def least_cosine_to_the_cpu(card, model, texts, *flags):
    expected, _ = embed(run, model, texts, *flags, "--device", "none")
    actual, log = embed(partial(run_on, card), model, texts, *flags, *SHOW_PLACEMENT)
    assert re.search(r"offloaded (\d+)/\1 layers to GPU", log)
    assert actual.shape == expected.shape
    return (actual * expected).sum(axis=1).min()


@pytest.mark.parametrize("mode", TEXTS)
@pytest.mark.parametrize(("pooling", "card"), on_rotating_cards(["mean", "cls"]))
def test_small_bert_matches_the_cpu(pooling, card, mode, record_property):
    cosine = least_cosine_to_the_cpu(card, small_bert(), TEXTS[mode], "--pooling", pooling)
    record_property("1 - cosine", 1 - cosine)
    assert cosine >= 0.99999


@pytest.fixture(scope="module")
def minilm():
    return fetched(bert.embedding_model)


@pytest.mark.parametrize(("_name", "card"), on_rotating_cards(["all-MiniLM-L6-v2"]))
def test_real_model_matches_the_cpu(_name, card, minilm, record_property):
    cosine = least_cosine_to_the_cpu(card, minilm, SENTENCES)
    record_property("1 - cosine", 1 - cosine)
    assert cosine >= 0.999


def test_the_converted_model_knows_what_sentences_mean(minilm):
    (lamp, light, revenues), _ = embed(run, minilm, SENTENCES, "--device", "none")
    assert lamp @ light > 0.5
    assert abs(lamp @ revenues) < 0.15
