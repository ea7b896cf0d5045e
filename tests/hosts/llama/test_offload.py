"""Models that are larger than the cards."""

import re

import pytest

from tests.hosts.llama.rigs import MIXED, TWINS, SplitReference
from tests.support.divergence import bound_for
from tests.support.models import Model
from tests.support.process import oldflame

# Each layer takes 1.9 MiB, and the file 12 MiB.
LARGE = Model(layers=6, hidden=1024)
ROOM_MIB = 6
EXPERTS = Model(layers=3, experts=8, experts_used=2)


@pytest.fixture(scope="module")
def small_cards():
    """Two K80 dies that each report ROOM_MIB as free."""
    listing = oldflame("--emulate", "k80", "run", "--", "llama-server", "--list-devices").output
    total, free = map(int, re.search(r"Oldflame0: .*\((\d+) MiB, (\d+) MiB free", listing).groups())
    return ",".join(2 * [f"k80:{total - free + ROOM_MIB}"])


@pytest.mark.parametrize("batch", [64, pytest.param(1, marks=pytest.mark.full)])
def test_layers_that_do_not_fit_stay_on_the_cpu(batch, small_cards, record_property):
    """With no margin, llama.cpp may take all the memory that the cards report."""
    outcome = SplitReference(LARGE.file()).compare_on_cards(
        small_cards, "--fit-target", 0, "--ubatch-size", batch
    )
    record_property("KL", outcome.divergence)
    offloaded, layers = outcome.layers_offloaded
    assert 2 <= offloaded < layers
    assert "the model is split with the CPU" in outcome.log
    assert len(outcome.stats["launches_by_card"]) == 2
    assert outcome.divergence <= bound_for("F16")


@pytest.mark.parametrize(
    ("cards", "file_type", "placement"),
    [
        (TWINS, "Q4_0", ("--cpu-moe",)),
        pytest.param(TWINS, "F16", ("--n-cpu-moe", 2, "--no-mmap"), marks=pytest.mark.full),
        pytest.param(MIXED, "Q4_K_M", ("--override-tensor", "exps=CPU"), marks=pytest.mark.full),
    ],
    ids=["all", "some, pinned", "by name"],
)
def test_experts_stay_in_host_memory(cards, file_type, placement, record_property):
    """Large batches send their experts to a card, over those of the batch before."""
    reference = SplitReference(EXPERTS.file(file_type))
    flags = (*placement, "--ubatch-size", 48)
    sent = reference.compare_on_cards(cards, *flags)
    kept = reference.compare_on_cards(cards, *flags, "--no-op-offload")
    record_property("KL", sent.divergence)
    assert max(sent.divergence, kept.divergence) <= bound_for(file_type)
    assert sent.stats["launches"] > kept.stats["launches"]
    assert len(sent.stats["launches_by_card"]) == len(cards.split(","))
    on_cards = re.findall(r"Oldflame\d model buffer size = +(\S+) MiB", sent.log)
    assert 0 < sum(map(float, on_cards)) < 0.6 * reference.model.stat().st_size / 2**20
