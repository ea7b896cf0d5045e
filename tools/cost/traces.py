"""Turns how often each basic block of a kernel runs into trips that can be simulated."""

import re
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tools.cost import sass
from tools.cost.schedule import Trip

# For each instruction of a kernel, how often a warp runs it.
Weights = list[float]

# A loop that would be longer than this when written out is simulated by itself, and then hides no
# earlier load. Main loops must therefore fit. A larger limit moves the ratios by about 1% at most.
_LONGEST = 5000
# These lines of PTX each become one instruction of this kind, unless ptxas copies them.
_ANCHOR = re.compile(r"(@\S+ )?(fma|dp4a|mma|ld\.(global|shared|volatile)|st|bar|shfl)\.")
_ANCHORS = {"FFMA", "HFMA2", "DFMA", "IDP", "HMMA", "LD", "LDG", "LDS", "ST", "STG", "STS", "BAR"}


def weights_by_line(kernel: sass.Kernel, ptx: list[str], counts: dict[int, float]) -> Weights:
    """From how often the emulator ran each line of PTX.

    Where ptxas has unrolled a loop, the copies of an instruction share its count. It also moves
    cheap instructions from block to block, so most of a block must agree.
    """

    def is_anchor(one: sass.Instruction) -> bool:
        first_step = one.opcode != "HMMA" or "STEP0" in one.modifiers
        known = one.opcode in _ANCHORS and first_step and one.ptx_line in counts
        return known and _ANCHOR.match(ptx[one.ptx_line - 1]) is not None

    copies = Counter((i.ptx_line, i.opcode) for i in kernel.instructions if is_anchor(i))
    weights: Weights = []
    for block in kernel.basic_blocks:
        anchors = [one for one in kernel[block] if is_anchor(one)]
        anchors = [one for one in anchors if not one.predicated] or anchors
        found = [counts[i.ptx_line] / copies[i.ptx_line, i.opcode] for i in anchors]
        lines = [counts[one.ptx_line] for one in kernel[block] if one.ptx_line in counts]
        if found:
            weight = statistics.median_high(found)
        elif lines and statistics.median_high(lines) > 0:
            weight = min(filter(None, lines))
        else:
            weight = 0
        weights += [weight] * len(block)
    return weights


@dataclass
class Trace:
    """What one warp does: `rest` once, and each long loop's trip so many times."""

    kernel: sass.Kernel
    weights: Weights
    rest: Trip = field(init=False)
    loops: list[tuple[Trip, float]] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self._apart: set[range] = set()
        self._owed: defaultdict[range, float] = defaultdict(lambda: 0.5)
        self._parts: defaultdict[int, list[range]] = defaultdict(list)
        for part in sorted({*self.kernel.loops, *self.kernel.basic_blocks}, key=len, reverse=True):
            self._parts[part.start].append(part)
        self.rest = self._inside(range(-1, len(self.weights)), 1)

    def _inside(self, whole: range, entries: float) -> Trip:
        """One pass through `whole`, of the so many that the weights count."""
        trip: Trip = []
        at = max(whole.start, 0)
        while at < whole.stop:
            parts = [p for p in self._parts[at] if len(p) < len(whole) and p.stop <= whole.stop]
            if not parts:
                return self.kernel[whole]
            # Where a rare path jumps back, the branch closes no loop.
            loops = (p for p in parts if self.weights[p.stop - 1] > 1.01 * entries)
            part = next(loops, parts[-1])
            trip += self._repeated(part, entries)
            at = part.stop
        return trip

    def _repeated(self, part: range, entries: float) -> Trip:
        count = self.weights[part.stop - 1]
        if not count or part in self._apart:
            return []
        trip = self._inside(part, count)
        if count / entries >= 2 and len(trip) * count / entries > _LONGEST:
            # A second trip is added if it differs, as when sums are settled at every other step.
            second = self._inside(part, count)
            both = len(second) != len(trip)
            self.loops.append((trip + second, count / 2) if both else (trip, count))
            self._apart.add(part)
            return []
        # What rounding leaves out is made up for in a later pass.
        times, self._owed[part] = divmod(self._owed[part] + count / entries, 1)
        return trip * int(times)
