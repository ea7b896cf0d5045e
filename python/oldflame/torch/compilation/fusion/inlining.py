"""Computing a tensor's elements in the loops that read them, instead of storing them."""

from contextlib import suppress

from oldflame.torch.compilation.axes import NeedsSplit, locate, mapped, simplified, split
from oldflame.torch.compilation.expressions import REDUCTIONS, Expression, in_order, substituted
from oldflame.torch.compilation.fusion.costs import may_repeat
from oldflame.torch.compilation.fusion.schedule import Schedule, without
from oldflame.torch.compilation.programs import MOST_AXES, can_generate
from oldflame.torch.compilation.sizes import elements
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable, Variable

# What sparing a launch is worth in traffic. It is kept low, since small loops can share launches.
LAUNCH_BYTES = 256


def _inlined(writer: Loop, store: Expression, reader: Loop) -> Loop:
    assert store.access is not None
    while load := next((each for each in reader.loads if each.variable is store.variable), None):
        assert load.access is not None
        if load.access.lookup or len(reader.sizes) > MOST_AXES:
            raise Unfusable
        try:
            mapping = locate(load.access, reader.sizes, store.access.index, writer.sizes)
        except NeedsSplit as need:
            reader = split(reader, need.axis, need.inner, need.outer)
            continue
        [value] = mapped(store.operands, mapping, reader.sizes, load.access.window)
        reader = Loop(reader.sizes, substituted(reader.stores, {load: value}), reader.row)
    reader = simplified(reader)
    if store.variable in reader.reads or not can_generate(reader):
        raise Unfusable
    return reader


def _check_move(schedule: Schedule, writer: Loop, store: Expression, reader: Loop) -> None:
    inputs = Loop(writer.sizes, (store,)).reads
    passed = schedule.steps[schedule.steps.index(writer) : schedule.steps.index(reader)]
    held = sum(variable.bytes() for variable in inputs - reader.reads)
    spared = writer.elements_of(store) * store.dtype.itemsize
    if not schedule.may_put_off(held, spared, passed) or any(
        not inputs.isdisjoint(step.writes) for step in passed
    ):
        raise Unfusable


def _inline(schedule: Schedule, variable: Variable, *, only_once: bool) -> None:
    writers, readers = schedule.writers[variable], schedule.readers[variable]
    if len(writers) != 1 or not isinstance(writer := writers[0], Loop):
        return
    store = next((each for each in writer.stores if each.variable is variable), None)
    if store is None or store.op != "store" or len(store.operands) != 1:
        return
    parts = in_order(store.operands)
    if any(each.op in ("keep", *REDUCTIONS) for each in parts):
        return
    if only_once and len(readers) > 1 and any(each.op == "load" for each in parts):
        return

    changed: dict[Loop, Loop] = {}
    for reader in readers:
        if isinstance(reader, Loop) and reader is not writer and reader.device == writer.device:
            with suppress(Unfusable):
                _check_move(schedule, writer, store, reader)
                changed[reader] = _inlined(writer, store, reader)
    if not changed:
        return
    rest = writer if schedule.is_needed(variable, list(changed)) else without(writer, [store])
    repeats = (
        sum(elements(reader.sizes) for reader in changed) > elements(writer.sizes) or rest is writer
    )
    if repeats and not all(may_repeat(parts, reader.sizes) for reader in changed):
        return
    before = writer.traffic + sum(reader.traffic for reader in changed)
    after = (rest.traffic if rest else -LAUNCH_BYTES) + sum(new.traffic for new in changed.values())
    if after < before and (rest is None or can_generate(rest)):
        for old, new in changed.items():
            schedule.replace(old, new)
        schedule.replace(writer, rest)


def inline_loops(schedule: Schedule, *, only_once: bool) -> None:
    """Wherever it spares traffic. With `only_once`, no load is repeated in several loops."""
    stored = [
        store.variable for step in schedule.steps if isinstance(step, Loop) for store in step.stores
    ]
    for variable in stored:
        if variable is not None and variable.is_temporary:
            _inline(schedule, variable, only_once=only_once)
