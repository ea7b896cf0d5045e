"""Card facts and assumptions, from facts.toml."""

import tomllib
from dataclasses import dataclass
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
class Assumptions:
    bandwidth_share: float
    clock_share: float
    issue_efficiency: float
    memory_latency_ns: float
    launch_gap_us: float
    host_us_per_step: float


ASSUMED = Assumptions(**_FACTS["assumptions"])
LAYERS: int = _FACTS["model"]["layers"]
PROMPT_TOKENS: int = _FACTS["model"]["prompt_tokens"]
# By target, then by weight type.
PEER_COUNTS: dict[str, dict[str, float]] = _FACTS["peer_counts"]


def divide_up(amount: int, lot: int) -> int:
    return -(-amount // lot)


@dataclass(frozen=True)
class Card:
    name: str
    target: str
    multiprocessors: int
    boost_mhz: float
    gb_per_s: float
    # Of one multiprocessor.
    registers: int
    shared_bytes: int
    blocks: int
    published: dict[str, float]
    goal: dict[str, float]
    sustained_gb_per_s: float | None = None
    sustained_mhz: float | None = None

    @property
    def bytes_per_second(self) -> float:
        return 1e9 * (self.sustained_gb_per_s or ASSUMED.bandwidth_share * self.gb_per_s)

    @property
    def hertz(self) -> float:
        return 1e6 * (self.sustained_mhz or ASSUMED.clock_share * self.boost_mhz)

    @property
    def cycles_per_second(self) -> float:
        """In which instructions issue, over all multiprocessors."""
        return self.multiprocessors * self.hertz * ASSUMED.issue_efficiency

    @property
    def bytes_to_cover_latency(self) -> int:
        """At the rated bandwidth."""
        return round(self.gb_per_s * ASSUMED.memory_latency_ns)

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


def issue_rate(target: str) -> int:
    """Lanes a clock on one multiprocessor."""
    table = _FACTS["throughput"]
    return int(table["issue"][table["targets"].index(target)])


def opcode_rates(target: str) -> dict[str, int]:
    table = _FACTS["throughput"]
    column = table["targets"].index(target)
    return {
        opcode: min(kind["rates"][column], issue_rate(target))
        for kind in table["classes"]
        for opcode in kind["opcodes"]
    }
