"""Giving a loop other axes: ordering, joining and splitting them, and matching two loops' axes."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from oldflame.torch.compilation.expressions import (
    Access,
    Expression,
    Index,
    Window,
    number,
    rewritten,
)
from oldflame.torch.compilation.sizes import Size, Sizes, at_most, hint, quotient
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable

# Each old index, as a function of the new ones.
Mapping: TypeAlias = Sequence[Index]


def along(rank: int, strides: dict[int, Size], offset: Size = 0) -> Index:
    return Index(offset, tuple(strides.get(axis, 0) for axis in range(rank)))


def mapped_index(index: Index, mapping: Mapping, rank: int) -> Index:
    offset = index.offset
    strides: list[Size] = [0] * rank
    for old in index.axes():
        offset += index.strides[old] * mapping[old].offset
        for new in mapping[old].axes():
            strides[new] += index.strides[old] * mapping[old].strides[new]
    return Index(offset, tuple(strides))


def _ordered(a: Size, b: Size) -> tuple[Size, Size]:
    if at_most(a, b):
        return a, b
    if at_most(b, a):
        return b, a
    raise Unfusable


def _overlap(start: Size, extent: Size, other: Window) -> Window:
    first = _ordered(start, other.start)[1]
    end = _ordered(start + extent, other.start + other.extent)[0]
    return Window(other.axis, first, _ordered(0, end - first)[1])


def _mapped_access(old: Access, mapping: Mapping, sizes: Sizes, valid: Window | None) -> Access:
    index, window = mapped_index(old.index, mapping, len(sizes)), None
    if old.window:
        position = mapping[old.window.axis]
        start, axes = old.window.start - position.offset, position.axes()
        if not axes:
            window = _overlap(start, old.window.extent, Window(0, 0, 1))
            if window.extent not in (0, 1):
                raise Unfusable
            window = window if window.extent == 0 else None
        elif len(axes) == 1 and position.strides[axes[0]] == 1:
            whole = Window(axes[0], 0, sizes[axes[0]])
            window = _overlap(start, old.window.extent, whole)
            window = None if window == whole else window
        else:
            raise Unfusable
    if valid and old.variable and (old.lookup or index.strides[valid.axis] != 0):
        if old.lookup or (window and window.extent != 0 and window.axis != valid.axis):
            raise Unfusable
        if not window or window.extent != 0:
            window = _overlap(window.start, window.extent, valid) if window else valid
    return Access(old.variable, index, window, old.lookup)


def mapped(
    roots: Iterable[Expression], mapping: Mapping, sizes: Sizes, valid: Window | None = None
) -> tuple[Expression, ...]:
    """The mapping may leave the old axes' range outside the window `valid`."""

    def rule(old: Expression, operands: list[Expression]) -> Expression:
        access = old.access and _mapped_access(old.access, mapping, sizes, valid)
        if access and access.window and access.window.extent == 0:
            return number(0, old.dtype)
        return old.changed(operands, access)

    return rewritten(roots, rule)


def mapped_loop(loop: Loop, mapping: Mapping, sizes: Sizes) -> Loop:
    row = loop.row and frozenset(new for old in loop.row for new in mapping[old].axes())
    return Loop(sizes, mapped(loop.stores, mapping, sizes), row, loop.eager)


def split(loop: Loop, axis: int, inner: Size, outer: Size) -> Loop:
    """The inner part becomes the last axis."""
    rank = len(loop.sizes) + 1
    mapping = [along(rank, {old: 1}) for old in range(rank - 1)]
    mapping[axis] = along(rank, {axis: inner, rank - 1: 1})
    return mapped_loop(loop, mapping, (*loop.sizes[:axis], outer, *loop.sizes[axis + 1 :], inner))


def simplified(loop: Loop) -> Loop:
    """With as few axes as will do, in the order of memory, but with the row's last."""
    accessing = [(each, each.access) for each in loop.expressions if each.access]
    # The fuser numbers dropout's elements in the order of the axes.
    lead = max(
        accessing,
        key=lambda pair: (pair[0].op == "keep", len(pair[1].index.axes()), pair[0].op == "store"),
    )[1].index
    row = loop.row or frozenset()
    order = sorted(
        (axis for axis, size in enumerate(loop.sizes) if size != 1),
        key=lambda axis: (axis in row, -hint(lead.strides[axis])),
    )
    windowed = {access.window.axis for _, access in accessing if access.window}
    indices = {access.index.strides for _, access in accessing}

    sizes: list[Size] = []
    innermost: list[int] = []
    for axis in order:
        outer, size = innermost[-1] if innermost else None, loop.sizes[axis]
        if (
            outer is not None
            and (outer in row) == (axis in row)
            and windowed.isdisjoint((outer, axis))
            and all(strides[outer] == strides[axis] * size for strides in indices)
        ):
            sizes[-1] *= size
            innermost[-1] = axis
        else:
            sizes.append(size)
            innermost.append(axis)
    mapping = [
        along(len(sizes), {innermost.index(old): 1} if old in innermost else {})
        for old in range(len(loop.sizes))
    ]
    return mapped_loop(loop, mapping, tuple(sizes))


class NeedsSplit(Unfusable):
    def __init__(self, axis: int, inner: Size, outer: Size) -> None:
        self.axis, self.inner, self.outer = axis, inner, outer


def locate(read: Access, sizes: Sizes, written: Index, writer: Sizes) -> list[Index]:
    """The indices at which one loop has written what another reads.

    They give the same address and stay in range, and no two indices in range share an address.
    """
    extents = list(sizes)
    starts: list[Size] = [0] * len(sizes)
    offset = read.index.offset - written.offset
    if window := read.window:
        extents[window.axis], starts[window.axis] = window.extent, window.start
        offset += window.start * read.index.strides[window.axis]
    digits = sorted(written.axes(), key=lambda digit: -hint(written.strides[digit]))

    steps: dict[int, dict[int, Size]] = {digit: {} for digit in range(len(writer))}
    for axis in read.index.axes():
        if extents[axis] == 1:
            continue
        stride = read.index.strides[axis]
        digit = next((each for each in digits if hint(written.strides[each]) <= hint(stride)), None)
        if digit is None or (step := quotient(stride, written.strides[digit])) is None:
            raise Unfusable
        if hint(step) * (hint(extents[axis]) - 1) >= hint(writer[digit]):
            inner = quotient(writer[digit], step)
            if inner is None or inner == 1 or (outer := quotient(sizes[axis], inner)) is None:
                raise Unfusable
            raise NeedsSplit(axis, inner, outer)
        steps[digit][axis] = step

    mapping = [along(len(sizes), {}) for _ in writer]
    for digit in digits:
        stride = written.strides[digit]
        first = quotient(offset, stride)
        first = hint(offset) // hint(stride) if first is None else first
        offset -= first * stride
        last = sum((step * (extents[axis] - 1) for axis, step in steps[digit].items()), first)
        if not (at_most(0, first) and at_most(last + 1, writer[digit])):
            raise Unfusable
        shift = sum(step * starts[axis] for axis, step in steps[digit].items())
        mapping[digit] = along(len(sizes), steps[digit], first - shift)
    if offset != 0:
        raise Unfusable
    return mapping


def matched(a: Loop, of_a: Index, b: Loop, of_b: Index) -> tuple[Loop, Loop]:
    """Both loops over one shape, with the two indices running through memory together.

    The axes that the indices leave out are matched in order. If only one loop has any, the other
    repeats along them.
    """
    sizes: list[Size] = []
    steps: list[list[dict[int, Size]]] = [[{} for _ in loop.sizes] for loop in (a, b)]

    def take(side: int, axes: list[tuple[int, Size, Size]], extent: Size) -> None:
        axis, left, step = axes.pop()
        steps[side][axis][len(sizes)] = step
        if (rest := quotient(left, extent)) is None:
            raise Unfusable
        if rest != 1:
            axes.append((axis, rest, step * extent))

    def pair(*orders: list[int]) -> None:
        """Each order ends with its innermost axis."""
        sides: list[list[tuple[int, Size, Size]]] = [
            [(axis, loop.sizes[axis], 1) for axis in order]
            for loop, order in zip((a, b), orders, strict=True)
        ]
        active = [side for side in (0, 1) if sides[side]]
        while any(sides):
            if not all(sides[side] for side in active):
                raise Unfusable
            extent = min((sides[side][-1][1] for side in active), key=hint)
            for side in active:
                take(side, sides[side], extent)
            sizes.append(extent)

    both = (a, of_a), (b, of_b)
    pair(*(sorted(index.axes(), key=lambda axis: -hint(index.strides[axis])) for _, index in both))
    pair(
        *(
            [axis for axis in range(len(loop.sizes)) if index.strides[axis] == 0]
            for loop, index in both
        )
    )
    # They were found innermost first.
    rank = len(sizes)
    first, second = (
        mapped_loop(
            loop,
            [along(rank, {rank - 1 - new: step for new, step in old.items()}) for old in of_loop],
            tuple(reversed(sizes)),
        )
        for loop, of_loop in zip((a, b), steps, strict=True)
    )
    return first, second
