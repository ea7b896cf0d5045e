"""A process that loads, runs and unloads a model again and again."""

import json

import pytest

from tests.hosts.llama.rigs import LOSSY, MIXED, TWINS
from tests.support.card import assert_every_card_worked, run_with_stats
from tests.support.models import Model
from tools import layout

RELOADER = layout.BUILD / "tests" / "bin" / "reloader"
TINY = Model(layers=5, width=64, hidden=128, heads=2, kv_heads=2)


def reload(cards, split, times, env=None, batch=2):
    command = RELOADER, TINY.file("Q8_0"), split, batch, times
    result, stats = run_with_stats(cards, *command, env=env)
    assert_every_card_worked(cards, stats)
    return [json.loads(line) for line in result.stdout.splitlines()], stats


@pytest.mark.parametrize(
    ("cards", "split", "times"),
    [
        (TWINS, "layer", 50),
        (TWINS, "tensor", 5),
        pytest.param(TWINS, "tensor", 50, marks=pytest.mark.full),
        pytest.param("p40", "layer", 50, marks=pytest.mark.full),
    ],
)
def test_all_memory_comes_back(cards, split, times):
    rounds, stats = reload(cards, split, times, LOSSY)
    first = rounds[0]
    assert len(rounds) == times
    assert first["loaded"]["graphs"] > 0
    assert first["loaded"]["card_bytes"] > first["unloaded"]["card_bytes"]
    assert first["unloaded"]["graphs"] == 0
    for later in rounds[1:]:
        assert (later["answer"], later["unloaded"]) == (first["answer"], first["unloaded"])
    # The driver counts in pages, in which small leaks could hide; the peak is in bytes.
    assert stats["peak_bytes"] == reload(cards, split, 1, LOSSY)[1]["peak_bytes"]


# Between twins, the first round waits for the check of their link.
@pytest.mark.parametrize(
    ("cards", "times"), [(MIXED, 1), pytest.param(TWINS, 2, marks=pytest.mark.full)]
)
def test_llama_cpp_queues_a_whole_prompt_without_waiting(cards, times):
    """With shorter batches, llama.cpp reuses the last one's graph and waits of its own accord."""
    rounds, _ = reload(cards, "layer", times, batch=256)
    assert rounds[-1]["waits_in_prompt"] == 0
