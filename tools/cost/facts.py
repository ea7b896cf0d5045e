"""Card facts and assumptions, from facts.toml."""

import tomllib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

_FACTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())

# A part of the report, as in its JSON.
Figures = dict[str, Any]

WARP = 32
MAX_RESIDENT_WARPS = 64
# A multiprocessor's four quarters each hand out registers to whole warps, in lots.
_QUARTERS = 4
_REGISTER_LOT = 256
_SHARED_LOT = 256


@dataclass(frozen=True)
class Constants:
    global_latency: float
    shared_latency: float
    other_latency: float
    barrier_latency: float
    conflict_cycles: float
    efficiency: float
    block_start_cycles: float
    overlap: float
    launch_gap_us: float
    host_us_per_step: float
    memory_latency_ns: float


MODEL = Constants(**_FACTS["constants"])
# By target, then by weight type.
PEER_COUNTS: dict[str, dict[str, float]] = _FACTS["peer_counts"]
PEAKS: dict[str, int] = _FACTS["peaks"]
# Of those, by target and then by the peer's kernel.
PUBLISHED_SHARES: dict[str, dict[str, float]] = _FACTS["published_shares"]


def divide_up(amount: int, lot: int) -> int:
    return -(-amount // lot)


@dataclass(frozen=True)
class Card:
    name: str
    target: str
    multiprocessors: int
    base_mhz: float
    boost_mhz: float
    gb_per_s: float
    sustained_gb_per_s: float
    # Of one multiprocessor.
    registers: int
    shared_bytes: int
    blocks: int
    published: dict[str, float]
    wanted: dict[str, float]
    is_boosted: bool = False

    @property
    def decoding(self) -> "Card":
        """A prompt's GEMMs hold a card at its power limit. Decoding draws less, so it boosts."""
        return replace(self, is_boosted=True)

    @property
    def hertz(self) -> float:
        """The rate at which simulated cycles pass."""
        return 1e6 * (self.boost_mhz if self.is_boosted else self.base_mhz * MODEL.efficiency)

    @property
    def bytes_to_cover_latency(self) -> int:
        """At the rated bandwidth."""
        return round(self.gb_per_s * MODEL.memory_latency_ns)

    def resident_warps(self, threads: int, registers: int, shared_bytes: int) -> int:
        """On one multiprocessor, in blocks of `threads`."""
        warps = divide_up(threads, WARP)
        lots = divide_up(registers * WARP, _REGISTER_LOT)
        by_registers = self.registers // _QUARTERS // _REGISTER_LOT // lots * _QUARTERS
        blocks = min(self.blocks, min(by_registers, MAX_RESIDENT_WARPS) // warps)
        if shared_bytes:
            by_shared = self.shared_bytes // _SHARED_LOT // divide_up(shared_bytes, _SHARED_LOT)
            blocks = min(blocks, by_shared)
        return blocks * warps


CARDS = {name: Card(**facts) for name, facts in _FACTS["cards"].items()}
CARD_OF_TARGET = {card.target: card for card in CARDS.values()}
TARGETS = tuple(CARD_OF_TARGET)


def schedulers(target: str) -> int:
    return 2 if target == "sm_60" else 4


@cache
def pipe_of(opcode: str, target: str) -> tuple[str, int]:
    """With the lanes that it takes a clock on one multiprocessor."""
    table = _FACTS["throughput"]
    column = table["targets"].index(target)
    for kind in table["classes"]:
        if opcode in kind["opcodes"] and kind["rates"][column]:
            shares = target in kind.get("on_fp32_pipe", ())
            return "fp32" if shares else kind["pipe"], kind["rates"][column]
    return "control", WARP * schedulers(target) * 2
