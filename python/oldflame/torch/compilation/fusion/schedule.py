"""The steps in their order, and the changes to it that keep every conflict in order."""

from collections import defaultdict
from collections.abc import Sequence

from oldflame.torch.compilation.axes import simplified
from oldflame.torch.compilation.expressions import Expression
from oldflame.torch.compilation.steps import Call, Function, Loop, Step, conflict
from oldflame.torch.compilation.values import Unfusable, Variable, variables_in

# Work may be put off past so many calls even if that keeps more memory in use.
NEARBY_CALLS = 8
# Holding so many bytes for longer never matters.
FEW_BYTES = 2**12


class Schedule:
    def __init__(self, function: Function) -> None:
        self.steps = function.steps
        self.outputs = {
            base for each in variables_in(function.outputs) for base in each.with_bases()
        }
        self.readers: dict[Variable, list[Step]] = defaultdict(list)
        self.writers: dict[Variable, list[Step]] = defaultdict(list)
        self._present: set[Step] = set()
        for step in self.steps:
            self._note(step)

    def __contains__(self, step: Step) -> bool:
        return step in self._present

    def _note(self, step: Step) -> None:
        self._present.add(step)
        for variable in step.reads:
            self.readers[variable].append(step)
        for variable in step.writes:
            self.writers[variable].append(step)

    def _forget(self, step: Step) -> None:
        self._present.remove(step)
        for variable in step.reads:
            self.readers[variable].remove(step)
        for variable in step.writes:
            self.writers[variable].remove(step)

    def replace(self, old: Step, new: Step | None) -> None:
        place = self.steps.index(old)
        self._forget(old)
        self.steps[place : place + 1] = [new] if new else []
        if new:
            self._note(new)

    def is_needed(self, variable: Variable | None, besides: Sequence[Step]) -> bool:
        """Whether anything but these steps would miss a store to it."""
        return (
            variable is None
            or not variable.is_temporary
            or variable in self.outputs
            or any(step not in besides for step in self.readers[variable])
        )

    def may_put_off(self, held: int, spared: int, past: Sequence[Step]) -> bool:
        """For work that keeps `held` bytes in use until it is done, and then needs `spared`."""
        return (
            held <= spared + FEW_BYTES
            or sum(isinstance(step, Call) for step in past) <= NEARBY_CALLS
        )

    def around(self, first: Step, second: Step) -> tuple[list[Step], list[Step]]:
        """The steps between two, as they would go before and after one that does both."""
        before: list[Step] = []
        after: list[Step] = []
        reads, writes = set(first.reads), set(first.writes)
        for step in self.steps[self.steps.index(first) + 1 : self.steps.index(second)]:
            if (
                writes.isdisjoint(step.reads)
                and writes.isdisjoint(step.writes)
                and reads.isdisjoint(step.writes)
            ):
                before.append(step)
            elif conflict(step, second):
                raise Unfusable
            else:
                after.append(step)
                reads |= step.reads
                writes |= step.writes
        held = sum(variable.bytes() for step in [first, *after] for variable in step.reads)
        spared = sum(variable.bytes() for step in [first, *after] for variable in step.writes)
        if not self.may_put_off(held, spared, before):
            raise Unfusable
        return before, after

    def join(self, first: Step, second: Step, both: Step) -> None:
        before, after = self.around(first, second)
        self.steps[self.steps.index(first) : self.steps.index(second) + 1] = [*before, both, *after]
        self._forget(first)
        self._forget(second)
        self._note(both)


def _draws(loop: Loop) -> int:
    return sum(each.op == "keep" for each in loop.expressions)


def without(loop: Loop, stores: Sequence[Expression]) -> Loop | None:
    """None if nothing is left."""
    rest = Loop(loop.sizes, tuple(store for store in loop.stores if store not in stores), loop.row)
    # The generator must move on as it does eagerly.
    if not stores or _draws(rest) != _draws(loop):
        return loop
    if not (rest.reduces_rows or rest.has("column_sum")):
        rest.row = None
    return simplified(rest) if rest.stores else None
