"""Running a program on an emulated card, with proof that the card did the work."""

import json
import re
import tempfile
from pathlib import Path

from tests.support.launching import run_counted

# As --emulate takes them, each with the name that its driver reports.
CARDS = {
    "gt720": "GT 720",
    "gtx770": "GTX 770",
    "k80": "K80",
    "m40": "M40",
    "p100": "P100",
    "p40": "P40",
    "v100@495": "V100",
}
# Each host is tested most on the K80. `make test-full` gives it a shorter run on these.
OTHER_CARDS = tuple(card for card in CARDS if card != "k80")
CARD_OF_KERNEL_SET = {
    "kepler": "k80",
    "maxwell": "m40",
    "p100": "p100",
    "pascal": "p40",
    "volta": "v100@495",
}

# The least verbosity at which llama.cpp tells where it put the model.
SHOW_PLACEMENT = ("--log-verbosity", "4")


def run_on(card, *command, **options):
    """Runs a program; fails the test if any operator ran elsewhere than on the card."""
    return run_with_stats(card, *command, **options)[0]


def run_with_stats(cards, *command, flags=(), **options):
    """As run_on, and also gives the statistics. `flags` are for `oldflame run`."""
    with tempfile.TemporaryDirectory() as folder:
        counted = run_counted(Path(folder), cards, *command, flags=("--strict", *flags), **options)
        assert_only_the_card_computed(Path(folder) / "stats.json")
        return counted


def assert_every_card_worked(cards, stats):
    """Each card launched at least a third of an even share of the kernels."""
    launches = list(stats["launches_by_card"].values())
    assert len(launches) == len(cards.split(","))
    assert min(launches) >= sum(launches) / len(launches) / 3


def assert_only_the_card_computed(stats_path):
    stats = json.loads(stats_path.read_text())
    assert stats["launches"] > 0
    assert stats["fallbacks"] == {}


def assert_wholly_on(card, log):
    """Checks llama.cpp's own account of where the model lies and runs."""
    assert re.search(rf"using device Oldflame0 \(.*{CARDS[card]}", log)
    assert re.search(r"offloaded (\d+)/\1 layers to GPU", log)
    assert set(re.findall(r"graph splits = (.*)", log)) == {"2"}
