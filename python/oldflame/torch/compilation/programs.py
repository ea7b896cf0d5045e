"""Loops as the text that the fuser compiles, and as the arguments of its launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from oldflame.torch.compilation.expressions import TYPE_NAMES, Access, Expression, Index
from oldflame.torch.compilation.sizes import Size, Symbolic, row_major
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Variable, View

# The limits of src/ops/fuser/program.hpp.
MOST_TENSORS, MOST_SCALARS, MOST_SECTIONS, MOST_AXES = 48, 32, 8, 8
# A longer section would run out of registers.
MOST_INSTRUCTIONS, MOST_SECTION_TENSORS = 150, 24


def _scalars_of(each: Expression) -> int:
    """At most."""
    if each.op == "iota" and each.access:
        index = each.access.index
        return sum(isinstance(size, Symbolic) for size in (index.offset, *index.strides))
    return each.op == "scalar" or bool(each.access and each.access.window)


def fit_one_launch(loops: Sequence[Loop]) -> bool:
    return (
        len(loops) <= MOST_SECTIONS
        and sum(len(loop.loads) + len(loop.stores) for loop in loops) <= MOST_TENSORS
        and sum(_scalars_of(each) for loop in loops for each in loop.expressions) <= MOST_SCALARS
    )


def _updates_safely(loop: Loop, store: Expression) -> bool:
    """Whether each element that is both read and written is so by one thread, and once."""
    assert store.access is not None
    assert store.access.variable is not None
    memory = store.access.variable.with_bases()
    sharing = [
        each
        for each in [*loop.loads, *loop.stores]
        if each is not store and each.variable and not memory.isdisjoint(each.variable.with_bases())
    ]
    return not sharing or (
        all(each.op == "load" and each.access == store.access for each in sharing)
        and store.op == "store"
        and not store.access.lookup
        and len(store.access.index.axes()) == len(loop.sizes)
        and not loop.reduces_rows
    )


def can_generate(loop: Loop) -> bool:
    """For a simplified loop."""
    places = [each.access.index for each in loop.expressions if each.op == "keep" and each.access]
    return (
        len(loop.sizes) + 2 <= MOST_AXES
        and len(loop.expressions) <= MOST_INSTRUCTIONS
        and len(loop.loads) + len(loop.stores) <= MOST_SECTION_TENSORS
        and fit_one_launch([loop])
        and all(index == Index(0, row_major(loop.sizes)) for index in places)
        and all(_updates_safely(loop, store) for store in loop.stores)
    )


@dataclass
class Program:
    lines: list[str] = field(default_factory=list)
    tensors: list[View] = field(default_factory=list)
    shapes: list[Size] = field(default_factory=list)
    scalars: list[Size | Variable] = field(default_factory=list)
    # The dropouts, by their places in the graph.
    draws: list[int] = field(default_factory=list)


class _Section:
    """Its axes are the loop's, after one for lookups and before one for a row of one element."""

    def __init__(self, program: Program, loop: Loop) -> None:
        self.program, self.loop = program, loop
        self.names: dict[Expression, str] = {}
        looks_up = any(each.access and each.access.lookup for each in loop.expressions)
        self.before = (1,) * (looks_up or not loop.sizes)
        self.after = (1,) * (loop.reduces_rows and not loop.row)

    def write(self) -> None:
        shape = (*self.before, *self.loop.sizes, *self.after)
        self.program.shapes += [len(shape), *shape]
        self.program.lines.append(f"section {len(self.loop.row or ()) + len(self.after)}")
        for each in self.loop.expressions:
            self.names[each] = self._instruction(each)

    def _axis(self, axis: int) -> int:
        return len(self.loop.sizes) + len(self.after) - 1 - axis

    def _value(self, *words: object) -> str:
        name = f"v{len(self.program.lines)}"
        self.program.lines.append(" ".join(map(str, (name, "=", *words))))
        return name

    def _scalar(self, value: Size | Variable) -> int:
        if value not in self.program.scalars:
            self.program.scalars.append(value)
        return self.program.scalars.index(value)

    def _integer(self, value: Size) -> str:
        if isinstance(value, int):
            return self._value("constant I64", value)
        return self._value("scalar I64", self._scalar(value))

    def _tensor(self, access: Access) -> int:
        assert access.variable is not None
        offset, strides = access.index
        sizes = [
            1 if stride == 0 else size
            for size, stride in zip(self.loop.sizes, strides, strict=True)
        ]
        if window := access.window:
            sizes[window.axis] = window.extent
            offset += window.start * strides[window.axis]
        first = ((access.lookup.extent,), (access.lookup.stride,)) if access.lookup else ((), ())
        view = View(
            access.variable,
            (*first[0], *sizes, *self.after),
            (*first[1], *strides, *self.after),
            offset,
        )
        self.program.tensors.append(view)
        return len(self.program.tensors) - 1

    def _instruction(self, each: Expression) -> str:
        kind, operands = TYPE_NAMES[each.dtype], [self.names[part] for part in each.operands]
        if each.op == "constant":
            return self._value("constant", kind, each.detail)
        if each.op == "scalar":
            return self._value("scalar", kind, self._scalar(each.detail))
        if (access := each.access) is None:
            return self._value(each.op, kind, *operands)
        if each.op == "keep":
            draw, chance = each.detail
            return self._value("keep Bool", self.program.draws.index(draw), repr(chance))
        if each.op == "iota":
            total = self._integer(access.index.offset)
            for axis in access.index.axes():
                index = self._value("iota I64", self._axis(axis))
                step = self._integer(access.index.strides[axis])
                total = self._value("AddScaled I64", total, index, step)
            return total

        slot = self._tensor(access)
        if each.op == "load" and access.window:
            axis, first = self._axis(access.window.axis), self._scalar(access.window.start)
            return self._value("load_part", kind, slot, axis, first)
        op, place = each.op, [slot]
        if access.lookup:
            op, place = {"load": "gather", "store": "scatter"}[op], [slot, self._axis(-1)]
        if each.op == "load":
            return self._value(op, kind, *place, *operands)
        if (value := each.operands[0]).op == "cast" and each.op == "store":
            # The store rounds as the cast does.
            operands[0] = self.names[value.operands[0] if value.dtype == each.dtype else value]
        self.program.lines.append(" ".join(map(str, (op, kind, *place, *operands))))
        return ""


def program_of(loops: Sequence[Loop]) -> Program:
    draws = {each.detail[0] for loop in loops for each in loop.expressions if each.op == "keep"}
    program = Program(draws=sorted(draws))
    for loop in loops:
        _Section(program, loop).write()
    return program
