"""Copies, casts, new tensors, and tensors that are put together from parts."""

from collections.abc import Sequence
from typing import Any

import torch

from oldflame.torch.compilation.expressions import (
    Access,
    Expression,
    Index,
    Window,
    apply,
    arithmetic_of,
    cast,
    expression,
    number,
    where,
)
from oldflame.torch.compilation.lowerings.body import Body, lowers
from oldflame.torch.compilation.sizes import Size, Symbolic, at_most
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable, View

# Each element tests for every part.
MOST_PARTS = 6


@lowers("clone _to_copy lift_fresh_copy scalar_tensor", takes_numbers=True)
def _copy(out: View, source: Any, *_: Any) -> Loop:
    body = Body(out.sizes)
    return body.store(out, body.value(source, out.dtype)).loop()


@lowers("copy", takes_numbers=True, beats_eager=True)
@lowers("copy_ full full_like fill.Scalar fill.Tensor", takes_numbers=True)
def _fill(out: View, _like: Any, source: Any, *_: Any) -> Loop:
    return _copy(out, source)


lowers("new_full", takes_numbers=True)(lambda out, _like, _sizes, value, *_: _copy(out, value))
lowers("zeros zeros_like new_zeros zero")(lambda out, *_: _copy(out, 0))
lowers("ones ones_like new_ones")(lambda out, *_: _copy(out, 1))


def _count(out: View, start: Any, step: Any) -> Loop:
    whole = all(isinstance(each, int | Symbolic) for each in (start, step))
    if not whole and not out.dtype.is_floating_point:
        raise Unfusable
    body, dtype = Body(out.sizes), torch.int64 if whole else arithmetic_of(out.dtype)
    return body.store(out, apply("AddScaled", number(start, dtype), body.iota(0), step)).loop()


lowers("arange")(lambda out, *_: _count(out, 0, 1))
lowers("arange.start")(lambda out, start, *_: _count(out, start, 1))
lowers("arange.start_step")(lambda out, start, _end, step, *_: _count(out, start, step))


def _triangle(out: View, x: View, test: str, diagonal: Size) -> Loop:
    body = Body(out.sizes)
    inside = apply(test, body.iota(-1) - body.iota(-2), diagonal)
    return body.store(out, where(inside, body.load(x), 0)).loop()


lowers("tril")(lambda out, x, diagonal: _triangle(out, x, "LessEqual", diagonal))
lowers("triu")(lambda out, x, diagonal: _triangle(out, x, "GreaterEqual", diagonal))


def _part(body: Body, part: View, axis: int, start: Size) -> Expression:
    """Of a tensor that stands at `start` along the axis."""
    offset, strides = body.index(part)
    window = Window(axis, start, part.sizes[axis]) if strides[axis] != 0 else None
    index = Index(offset - start * strides[axis], strides)
    return expression("load", part.dtype, access=Access(part.variable, index, window))


@lowers("cat")
def _cat(out: View, parts: Sequence[View], dim: int) -> Loop:
    parts = [part for part in parts if 0 not in part.sizes]
    if len(parts) > MOST_PARTS:
        raise Unfusable
    body, axis = Body(out.sizes), dim % out.rank
    value = cast(_part(body, parts[0], axis, 0), out.dtype)
    start = parts[0].sizes[axis]
    for part in parts[1:]:
        own = cast(_part(body, part, axis, start), out.dtype)
        value = where(apply("Less", body.iota(axis), start), value, own)
        start += part.sizes[axis]
    return body.store(out, value).loop()


def _inlay(out: View, ground: Any, part: View, axis: int, start: Size) -> Loop:
    """`ground` is a tensor or a number."""
    body, end = Body(out.sizes), start + part.sizes[axis]
    if not (at_most(0, start) and at_most(end, out.sizes[axis])):
        raise Unfusable
    value, around = cast(_part(body, part, axis, start), out.dtype), body.value(ground, out.dtype)
    if start != 0:
        value = where(apply("Less", body.iota(axis), start), around, value)
    if end != out.sizes[axis]:
        value = where(apply("Less", body.iota(axis), end), value, around)
    return body.store(out, value).loop()


def _from_start(position: Size | None, size: Size) -> Size:
    if position is None or at_most(0, position):
        return position or 0
    if at_most(position, -1):
        return position + size
    raise Unfusable


def _slice_into(
    out: View, ground: Any, part: View, dim: int, start: Size | None, step: Size
) -> Loop:
    if step != 1:
        raise Unfusable
    return _inlay(out, ground, part, dim % out.rank, _from_start(start, out.sizes[dim]))


def _select_into(out: View, ground: Any, part: View, dim: int, position: Size) -> Loop:
    axis = dim % out.rank
    sizes, strides = ((*each[:axis], 1, *each[axis:]) for each in part.layout)
    return _slice_into(
        out, ground, View(part.variable, sizes, strides, part.offset), axis, position, 1
    )


@lowers("slice_scatter", beats_eager=True)
def _slice_scatter(
    out: View, x: View, part: View, dim: int, start: Any, _end: Any, step: Size
) -> Loop:
    return _slice_into(out, x, part, dim, start, step)


@lowers("slice_backward", beats_eager=True)
def _slice_backward(
    out: View, part: View, _: Any, dim: int, start: Size, _end: Size, step: Size
) -> Loop:
    return _slice_into(out, 0, part, dim, start, step)


lowers("select_scatter", beats_eager=True)(_select_into)
lowers("select_backward", beats_eager=True)(
    lambda out, part, _, dim, position: _select_into(out, 0, part, dim, position)
)


@lowers("constant_pad_nd")
def _pad(out: View, x: View, padding: Sequence[Size], value: Any) -> Loop:
    padded = [
        place for place in range(len(padding) // 2) if any(padding[2 * place : 2 * place + 2])
    ]
    if len(padded) != 1:
        raise Unfusable
    return _inlay(out, value, x, out.rank - 1 - padded[0], padding[2 * padded[0]])
