"""Reading and writing at indices that are in tensors. A bad one raises at the next wait."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from oldflame.torch.compilation.expressions import (
    Access,
    Expression,
    Lookup,
    apply,
    cast,
    expression,
    where,
)
from oldflame.torch.compilation.lowerings.body import Body, lowers
from oldflame.torch.compilation.sizes import Size
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable, View

# For each dimension of a tensor: the loop's axis, or the index along it.
Places = Sequence[int | Expression]


def _access(body: Body, x: View, places: Places) -> tuple[Access, Expression]:
    if x.rank != len(places):
        raise Unfusable
    index = body.index(x, [place if isinstance(place, int) else None for place in places])
    looked_up = [
        (place, size, stride)
        for place, size, stride in zip(places, x.sizes, x.strides, strict=True)
        if isinstance(place, Expression)
    ]
    if len(looked_up) == 1:
        place, size, stride = looked_up[0]
        return Access(x.variable, index, lookup=Lookup(size, stride)), place
    # The fuser checks one index, so several become an offset that is bad if any of them is.
    tests = (
        apply("And", apply("GreaterEqual", at, 0), apply("Less", at, size))
        for at, size, _ in looked_up
    )
    good = functools.reduce(functools.partial(apply, "And"), tests)
    offset = functools.reduce(Expression.__add__, (at * stride for at, _, stride in looked_up))
    span: Size = sum(((size - 1) * stride for _, size, stride in looked_up), 1)
    return Access(x.variable, index, lookup=Lookup(span, 1)), where(good, offset, -1)


def look_up(body: Body, x: View, places: Places) -> Expression:
    access, position = _access(body, x, places)
    return expression("load", x.dtype, position, access=access)


def _write(body: Body, x: View, places: Places, value: Expression) -> Loop:
    if torch.are_deterministic_algorithms_enabled():
        raise Unfusable  # Any of the values for one place may win.
    access, position = _access(body, x, places)
    return body.store_at(access, cast(value, x.dtype), position).loop()


def _indices(body: Body, indices: View, first_axis: int) -> Expression:
    if indices.dtype not in (torch.int64, torch.int32):
        raise Unfusable
    return body.load(indices, range(first_axis, first_axis + indices.rank))


def _along(body: Body, dim: int, position: Expression) -> Places:
    return [position if axis == dim % body.rank else axis for axis in range(body.rank)]


def _body(view: View) -> Body:
    if view.rank == 0:
        raise Unfusable
    return Body(view.sizes)


@lowers("embedding", beats_eager=True)
def _embedding(out: View, table: View, indices: View, *_: Any) -> Loop:
    body = Body(out.sizes)
    return body.store(out, look_up(body, table, [_indices(body, indices, 0), out.rank - 1])).loop()


@lowers("index_select", beats_eager=True)
def _index_select(out: View, x: View, dim: int, indices: View) -> Loop:
    body = _body(out)
    places = _along(body, dim, _indices(body, indices, dim % out.rank))
    return body.store(out, look_up(body, x, places)).loop()


@lowers("gather", beats_eager=True)
def _gather(out: View, x: View, dim: int, indices: View, _sparse: bool) -> Loop:
    body = _body(out)
    return body.store(out, look_up(body, x, _along(body, dim, _indices(body, indices, 0)))).loop()


@lowers("index_copy_", beats_eager=True)
def _index_copy(out: View, _x: View, dim: int, indices: View, source: View) -> Loop:
    body = _body(source)
    places = _along(body, dim, _indices(body, indices, dim % source.rank))
    return _write(body, out, places, body.load(source))


def _advanced(x: View, indices: Sequence[View | None]) -> tuple[Body, Places]:
    """The shape of x[indices], as NumPy has it, and where its elements are in x."""
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    if not given:
        raise Unfusable
    rank = max(each.rank for each in given.values())
    shapes = [(1,) * (rank - each.rank) + each.sizes for each in given.values()]
    common = [next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True)]
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    sizes = [size for dim, size in enumerate(x.sizes) if dim not in given]
    body = Body((*sizes[:first], *common, *sizes[first:]))
    others: Iterator[int] = iter([*range(first), *range(first + rank, body.rank)])

    def place(dim: int) -> int | Expression:
        if dim not in given:
            return next(others)
        at = _indices(body, given[dim], first + rank - given[dim].rank)
        return where(apply("Less", at, 0), at + x.sizes[dim], at)

    return body, [place(dim) for dim in range(x.rank)]


@lowers("index.Tensor _unsafe_index.Tensor", beats_eager=True)
def _index(out: View, x: View, indices: Sequence[View | None]) -> Loop:
    body, places = _advanced(x, indices)
    return body.store(out, look_up(body, x, places)).loop()


@lowers("index_put_", beats_eager=True)
def _index_put(
    out: View, _x: View, indices: Sequence[View | None], values: View, accumulate: bool
) -> Loop:
    body, places = _advanced(out, indices)
    if accumulate or values.rank > body.rank:
        raise Unfusable
    return _write(body, out, places, body.load(values))
