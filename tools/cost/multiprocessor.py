"""Simulates a multiprocessor as it runs machine code, by the control codes that ptxas wrote.

Its warp schedulers are alike, so one is simulated, with its share of the warps and of each pipe.
docs/contributing/timing-model.md gives the rules and what they leave out.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tools.cost import facts, schedule
from tools.cost.facts import MODEL, WARP
from tools.cost.sass import Instruction
from tools.cost.schedule import Trip

_GLOBAL = ("LD", "LDG", "LDL", "ST", "STG", "STL", "ATOM", "ATOMG", "RED", "TEX", "TLD")
_SHARED = ("LDS", "STS", "ATOMS", "SHFL", "LDC")
_SCOREBOARDS = 6
# Cycles from an instruction's start in its pipe until it has read its registers.
_READING = 8
# Cycles of work that may queue for a memory pipe before a warp has to wait.
_QUEUE = 32
_COUNTED_WAIT = re.compile(r"SB(\d), 0x([0-9a-f]+)")


class _Step(NamedTuple):
    stall: float  # until the warp may issue again; 0 for the first of a dual issue
    slot: float  # until the scheduler may
    pipe: str
    busy: float  # cycles for which it holds the pipe
    queue: float
    latency: float
    waits: list[tuple[int, bool]]  # for earlier steps: for their results, or else their reading
    meets: bool  # at a barrier


def stall_of(instruction: Instruction, target: str) -> int:
    control = instruction.control
    if target != "sm_35":
        return control & 15 or int(target == "sm_70")
    return 0 if control == 4 else 1 + (control & 31 if control & 0xE0 == 0x20 else 0)


def _pipe_of(one: Instruction, target: str, passes: float) -> tuple[str, float, float]:
    """With the cycles that a warp holds the multiprocessor's pipe, and the latency."""
    if one.opcode in _GLOBAL:
        return "global", max(1, one.bytes / 4), MODEL.global_latency
    if one.opcode in _SHARED:
        # Lanes load in pairs from one address, and Kepler's banks are twice as wide.
        doubled = one.opcode == "LDS" or target == "sm_35"
        return "shared", passes * max(1, one.bytes / (8 if doubled else 4)), MODEL.shared_latency
    pipe, rate = facts.pipe_of(one.opcode, target)
    return pipe, WARP / rate, MODEL.other_latency


def _scoreboard_waits(trip: Trip) -> list[list[tuple[int, bool]]]:
    """A trip runs twice, so that its first instructions wait for the last of the trip before."""
    pending: list[list[tuple[int, bool]]] = [[] for _ in range(_SCOREBOARDS + 2)]
    waits: list[list[tuple[int, bool]]] = []
    for at, one in [*enumerate(trip)] * 2:
        awaited: list[tuple[int, bool]] = []
        for board in range(_SCOREBOARDS):
            if one.control >> (11 + board) & 1:
                awaited += pending[board]
                pending[board] = []
        if one.opcode == "DEPBAR" and (match := _COUNTED_WAIT.search(one.operands)):
            queue = pending[int(match[1])]
            while len(queue) > int(match[2], 16):
                awaited.append(queue.pop(0))
        if one.opcode == "MEMBAR":
            awaited += (
                entry
                for queue in pending[:_SCOREBOARDS]
                for entry in queue
                if trip[entry[0]].opcode in _GLOBAL
            )
        pending[one.control >> 5 & 7].append((at, True))
        pending[one.control >> 8 & 7].append((at, False))
        waits.append(awaited)
    return waits[len(trip) :]


def _register_waits(trip: Trip) -> list[list[tuple[int, bool]]]:
    """Kepler tracks registers in hardware, and counts the loads that take the texture path."""
    writers: dict[int, int] = {}
    textures: list[int] = []
    waits: list[list[tuple[int, bool]]] = []
    for at, one in [*enumerate(trip)] * 2:
        awaited = {writers.pop(r) for r in (*one.reads, *one.writes) if r in writers}
        while one.opcode == "TEXDEPBAR" and len(textures) > int(one.operands, 16):
            awaited.add(textures.pop(0))
        if one.opcode in ("LDG", "TEX", "TLD"):
            textures.append(at)
        elif one.opcode in (*_GLOBAL, *_SHARED, "MUFU"):
            writers.update(dict.fromkeys(one.writes, at))
        waits.append([(writer, True) for writer in awaited])
    return waits[len(trip) :]


@dataclass(eq=False)
class _Warp:
    block: list["_Warp"]
    at: int
    started: list[float]  # when each step last entered its pipe
    ready: float = 0
    steps_done: int = 0
    parked: bool = False


@dataclass
class Code:
    """A trip through some code. `passes` is what bank conflicts multiply shared accesses by."""

    trip: Trip
    target: str
    passes: float = 1
    _steps: list[_Step] = field(init=False)

    def __post_init__(self) -> None:
        waits = (_register_waits if self.target == "sm_35" else _scoreboard_waits)(self.trip)
        conflicts = schedule.conflicts_of(self.trip, self.target)
        self._steps = []
        for one, awaited, conflict in zip(self.trip, waits, conflicts, strict=True):
            pipe, busy, latency = _pipe_of(one, self.target, self.passes)
            stall = stall_of(one, self.target)
            delay = MODEL.conflict_cycles * conflict
            self._steps.append(
                _Step(
                    stall + delay,
                    min(stall, 1) + delay,
                    pipe,
                    busy * facts.schedulers(self.target) + delay,
                    _QUEUE if pipe in ("global", "shared") else 0.99,
                    latency,
                    awaited,
                    one.opcode == "BAR",
                )
            )

    def cycles_once(self, blocks: int, threads: int) -> float:
        """For so many resident blocks to start together and make one trip each."""
        return self._run(self._warps(blocks, threads, staggered=False), repeat=False)

    def cycles_repeated(self, blocks: int, threads: int) -> float:
        """For each to make one more trip, when they have been at it for a while and out of step."""
        return self._run(self._warps(blocks, threads, staggered=True), repeat=True)

    def _warps(self, blocks: int, threads: int, *, staggered: bool) -> list[_Warp]:
        warps, schedulers = facts.divide_up(threads, WARP), facts.schedulers(self.target)
        each = facts.divide_up(warps, schedulers)
        groups = facts.divide_up(blocks * warps, schedulers * each)
        found: list[_Warp] = []
        for group in range(groups):
            block: list[_Warp] = []
            start = staggered * group * len(self._steps) // groups
            block += (_Warp(block, start, [-1e9] * len(self._steps)) for _ in range(each))
            found += block
        return found

    def _run(self, warps: list[_Warp], *, repeat: bool) -> float:
        steps, length = self._steps, len(self._steps)
        if not steps:
            return 0
        # Short trips are repeated more often, so that the start does not show.
        warm_up = len(warps) * length
        measured = warm_up * max(2, min(16, 2000 // length))
        free: defaultdict[str, float] = defaultdict(float)
        now = warm_at = 0.0
        issued = 0
        running = list(warps)
        warp = running[0]
        while running:
            # The scheduler stays with a warp until it stalls, then takes the longest ready.
            if warp.ready > now or warp.parked:
                warp = min(running, key=lambda one: one.ready)
                now = max(now, warp.ready)
            step = steps[warp.at]
            earliest = free[step.pipe] - step.queue
            for earlier, result in step.waits:
                delay = steps[earlier].latency if result else _READING
                earliest = max(earliest, warp.started[earlier] + delay)
            if earliest > now:
                warp.ready = earliest
                continue
            start = warp.started[warp.at] = max(now, free[step.pipe])
            free[step.pipe] = start + step.busy
            warp.ready = now + step.stall
            now += step.slot
            warp.at = (warp.at + 1) % length
            warp.steps_done += 1
            issued += 1
            finished = not repeat and warp.steps_done == length
            if step.meets or finished:
                warp.parked = True
                running.remove(warp)
            if step.meets and not finished and all(one.parked for one in warp.block):
                for one in warp.block:
                    one.parked, one.ready = False, now + MODEL.barrier_latency
                running += warp.block
            if repeat and issued == warm_up:
                warm_at = now
            if repeat and issued == warm_up + measured:
                return (now - warm_at) * warm_up / measured
        return max(now, *free.values())
