"""Comparing a model's predictions on several emulated cards with the CPU's."""

import re
from dataclasses import dataclass

from tests.support.card import run_with_stats
from tests.support.divergence import Reference
from tests.support.models import Model

TWINS = "k80,k80"
MIXED = "m40,p100,p40"
DIRECT = {"OLDFLAME_DIRECT_COPIES": 1}
LOSSY = DIRECT | {"OLDFLAME_EMULATOR_PEER_LOSS": 1}
# Both rigs give each card a layer of it, and each card a head in a tensor split.
DIVISIBLE = Model(layers=5, heads=3, kv_heads=3, hidden=384)


@dataclass(frozen=True)
class Outcome:
    divergence: float
    log: str
    stats: dict

    @property
    def layers_offloaded(self):
        """Of the last load, after those with which llama.cpp tries out what fits."""
        return tuple(map(int, re.findall(r"offloaded (\d+)/(\d+) layers", self.log)[-1]))


class SplitReference(Reference):
    def compare_on_cards(self, cards, *flags, variables=None):
        """Fails the test if any operator fell back."""
        stats = {}

        def runner(*command, env, **options):
            result, counted = run_with_stats(
                cards, *command, env=env | (variables or {}), **options
            )
            stats.update(counted)
            return result

        comparison = self._compare(runner, self.model, flags)
        return Outcome(comparison.divergence, comparison.log, stats)
