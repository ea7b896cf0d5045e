"""The time of one launch, ours or the peer's: waves of blocks, memory traffic and the gap."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from tools.cost import facts
from tools.cost.facts import MODEL, Card

# Beyond so many waves, only the sum of the blocks' lengths matters.
_MANY_WAVES = 24


@dataclass(frozen=True)
class Cycles:
    """What a kernel's blocks take when 1, half of `most`, or `most` share a multiprocessor."""

    most: int
    block: Sequence[float]  # for each of them to finish, in a steady stream of blocks
    start: Sequence[float]  # what the first of them take beyond that

    def at(self, samples: Sequence[float], resident: int) -> float:
        low, middle, high = points_for(self.most)
        if resident <= middle:
            return samples[0] + (samples[1] - samples[0]) * (resident - low) / max(middle - low, 1)
        return samples[1] + (samples[2] - samples[1]) * (resident - middle) / (high - middle)


def points_for(most: int) -> tuple[int, int, int]:
    return 1, facts.divide_up(most, 2), most


def sampled(most: int, cycles: Callable[[int], float]) -> list[float]:
    return list(map(cache(cycles), points_for(most)))


@dataclass(frozen=True)
class Launch:
    cycles: Cycles
    blocks: int
    memory_bytes: float
    # Of the blocks in their order, relative to the one that `cycles` describes. Empty if all alike.
    lengths: Sequence[float] = ()
    tail_cycles: float = 0  # of the last block to arrive, which finishes the job alone


def _makespan(launch: Launch, card: Card) -> float:
    """Blocks start in order wherever there is room, and slow each other down while they share."""
    cycles = launch.cycles
    places = card.multiprocessors * cycles.most
    lengths = launch.lengths or [1.0] * min(launch.blocks, _MANY_WAVES * places + 1)
    if len(lengths) > _MANY_WAVES * places:
        return cycles.block[-1] * (sum(lengths) / len(lengths) * launch.blocks / places + 0.5)

    def event(now: float, left: list[float]) -> tuple[float, list[float]]:
        return now + min(left) * cycles.at(cycles.block, len(left)), left

    first = range(min(card.multiprocessors, len(lengths)))
    events = [event(0, list(lengths[at : places : card.multiprocessors])) for at in first]
    heapq.heapify(events)
    waiting = list(reversed(lengths[places:]))
    now = 0.0
    while events:
        now, left = heapq.heappop(events)
        done, *others = sorted(left)
        left = [length - done for length in others] + ([waiting.pop()] if waiting else [])
        if left:
            heapq.heappush(events, event(now, left))
    return now


def wave_fill(launch: Launch, card: Card) -> float:
    """The share of the card's places for blocks that are taken, while the launch runs."""
    work = launch.cycles.block[-1] * (sum(launch.lengths) or launch.blocks)
    return work / (card.multiprocessors * launch.cycles.most * _makespan(launch, card))


def seconds(launch: Launch, card: Card) -> float:
    cycles = launch.cycles
    resident = min(cycles.most, facts.divide_up(launch.blocks, card.multiprocessors))
    running = _makespan(launch, card) + cycles.at(cycles.start, resident)
    issue = max(running, launch.blocks * MODEL.block_start_cycles) / card.hertz
    busy: float = (
        issue**MODEL.overlap + memory_seconds(launch.memory_bytes, card) ** MODEL.overlap
    ) ** (1 / MODEL.overlap)
    return busy + launch.tail_cycles / card.hertz + 1e-6 * MODEL.launch_gap_us


def memory_seconds(memory_bytes: float, card: Card) -> float:
    return memory_bytes / (1e9 * card.sustained_gb_per_s)
