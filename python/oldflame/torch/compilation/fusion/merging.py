"""Merging two loops over the same elements, where one reads what the other has read or written."""

from contextlib import suppress

from oldflame.torch.compilation.axes import matched, simplified
from oldflame.torch.compilation.expressions import Expression, Index, substituted
from oldflame.torch.compilation.fusion.costs import may_repeat
from oldflame.torch.compilation.fusion.schedule import Schedule, without
from oldflame.torch.compilation.programs import can_generate
from oldflame.torch.compilation.sizes import elements
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable

# Loops that only share an input are merged if they are within so many steps.
NEARBY_STEPS = 24


def _is_plain(each: Expression) -> bool:
    access = each.access
    return access is not None and each.op != "column_sum" and not (access.window or access.lookup)


def _links(first: Loop, second: Loop) -> list[tuple[Index, Index]]:
    """Pairs of indices that may reach the same elements, with the most elements first."""
    whole = elements(first.sizes)
    shared = [
        load for load in first.loads if first.elements_of(load) == whole == elements(second.sizes)
    ]
    links = [
        (first.elements_of(a), a.access.index, b.access.index)
        for a in filter(_is_plain, [*first.stores, *shared])
        for b in filter(_is_plain, [*second.loads, *second.stores])
        if a.access
        and b.access
        and a.variable is b.variable
        and a.access.index.offset == b.access.index.offset
        and first.elements_of(a) == second.elements_of(b)
    ]
    return [(a, b) for _, a, b in sorted(links, key=lambda link: -link[0])]


def _check_repeats(old: Loop, other: Loop) -> None:
    """For a loop that the merged one may repeat along some axes."""
    if elements(old.sizes) == elements(other.sizes):
        return
    if old.row is not None or old.has("keep") or not all(map(_is_plain, old.stores)):
        raise Unfusable
    rows = elements(size for axis, size in enumerate(other.sizes) if axis not in (other.row or ()))
    if elements(old.sizes) != rows and not may_repeat(old.expressions, other.sizes):
        raise Unfusable


def _merged(first: Loop, of_first: Index, second: Loop, of_second: Index) -> Loop:
    a, b = matched(first, of_first, second, of_second)
    _check_repeats(first, b)
    _check_repeats(second, a)
    if a.row is not None and b.row is not None and a.row != b.row:
        raise Unfusable
    stored = {store.access: store.operands[0] for store in a.stores if _is_plain(store)}
    passed = {}
    for load in b.loads:
        assert load.variable is not None
        if not a.writes.isdisjoint(load.variable.with_bases()):
            if load.access not in stored:
                raise Unfusable
            passed[load] = stored[load.access]
    return Loop(
        a.sizes, a.stores + substituted(b.stores, passed), b.row if a.row is None else a.row
    )


def _merge(schedule: Schedule, first: Loop, second: Loop) -> Loop | None:
    if first.device != second.device:
        return None
    for of_first, of_second in _links(first, second)[:2]:
        with suppress(Unfusable):
            schedule.around(first, second)
            whole = simplified(_merged(first, of_first, second, of_second))
            spare = [
                each
                for each in whole.stores
                if not schedule.is_needed(each.variable, [first, second])
            ]
            both = without(whole, spare)
            if both and can_generate(both):
                schedule.join(first, second, both)
                return both
    return None


def _partners(schedule: Schedule, loop: Loop) -> list[Loop]:
    """Earlier loops: those whose results it reads, and then others, each with the nearest first."""
    place = schedule.steps.index(loop)
    writers = {step for variable in loop.reads for step in schedule.writers[variable]}
    readers = {step for variable in loop.reads for step in schedule.readers[variable]}
    places = {
        step: schedule.steps.index(step) for step in writers | readers if isinstance(step, Loop)
    }
    near = [
        step
        for step, at in places.items()
        if at < place and (step in writers or place - at <= NEARBY_STEPS)
    ]
    return sorted(near, key=lambda step: (step not in writers, -places[step]))


def merge_loops(schedule: Schedule) -> None:
    for step in list(schedule.steps):
        loop = step if isinstance(step, Loop) and step in schedule else None
        while loop:
            merges = (_merge(schedule, partner, loop) for partner in _partners(schedule, loop))
            loop = next(filter(None, merges), None)
