"""Reductions, and the norms, softmaxes and losses that are made of them."""

from collections.abc import Sequence
from typing import Any

import torch

from oldflame.torch.compilation.expressions import (
    FLOATS,
    Expression,
    apply,
    arithmetic_of,
    cast,
    number,
    reduce,
    where,
)
from oldflame.torch.compilation.lowerings.body import Body, lowers
from oldflame.torch.compilation.lowerings.indexing import look_up
from oldflame.torch.compilation.sizes import Size, elements, hint, product
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable, View

# One block reduces a row, so long rows must be enough to fill the card.
LONG_ROW, ENOUGH_ROWS = 2**15, 64
# Up to so many elements, it matters little in which order they are read.
FEW_ELEMENTS = 2**12
NO_REDUCTION, MEAN = 0, 1

Dims = Sequence[int] | None


def _axes(x: View, dims: Dims) -> set[int]:
    return {dim % x.rank for dim in dims} if dims and x.rank else set(range(x.rank))


def _has_innermost(x: View, axes: set[int]) -> bool:
    moving = [axis for axis in range(x.rank) if x.sizes[axis] != 1 and x.strides[axis] != 0]
    return not moving or min(moving, key=lambda axis: hint(x.strides[axis])) in axes


def _suits_rows(x: View, axes: set[int]) -> bool:
    length = elements(x.sizes[axis] for axis in axes)
    return _has_innermost(x, axes) and (
        length <= LONG_ROW or elements(x.sizes) >= ENOUGH_ROWS * length
    )


def _rows(x: View, dims: Dims) -> Body:
    axes = _axes(x, dims)
    if not _suits_rows(x, axes) and elements(x.sizes) > FEW_ELEMENTS:
        raise Unfusable
    return Body(x.sizes, axes)


def _length(body: Body) -> Size:
    return product(body.sizes[axis] for axis in body.row or ())


def _mean(body: Body, value: Expression) -> Expression:
    return reduce("sum", value) / _length(body)


def _total(out: View, x: View, dims: Dims, *, mean: bool) -> Loop:
    axes = _axes(x, dims)
    kept = {axis for axis in range(x.rank) if axis not in axes and x.sizes[axis] != 1}
    if out.dtype in FLOATS and not _suits_rows(x, axes) and (not kept or _has_innermost(x, kept)):
        body = Body(x.sizes, kept)
        value = body.value(x, out.dtype)
        count = product(x.sizes[axis] for axis in axes)
        return body.sum_columns(out, value / count if mean else value).loop()
    body = _rows(x, dims)
    value = body.value(x, out.dtype)
    return body.store_by_row(out, _mean(body, value) if mean else reduce("sum", value)).loop()


lowers("sum")(lambda out, x, _: _total(out, x, None, mean=False))
lowers("sum.dim_IntList")(lambda out, x, dims, *_: _total(out, x, dims, mean=False))
lowers("mean")(lambda out, x, _: _total(out, x, None, mean=True))
lowers("mean.dim")(lambda out, x, dims, *_: _total(out, x, dims, mean=True))


def _extreme(out: View, x: View, dims: Dims, kind: str, dtype: torch.dtype) -> Loop:
    body = _rows(x, dims)
    return body.store_by_row(out, reduce(kind, body.value(x, dtype))).loop()


lowers("amax max")(lambda out, x, dims=None, *_: _extreme(out, x, dims, "max", x.dtype))
lowers("amin min")(lambda out, x, dims=None, *_: _extreme(out, x, dims, "min", x.dtype))
lowers("any any.dim")(lambda out, x, *rest: _extreme(out, x, rest[:1], "max", torch.bool))
lowers("all all.dim")(lambda out, x, *rest: _extreme(out, x, rest[:1], "min", torch.bool))


@lowers("var_mean.correction")
def _var_mean(
    out: View | None, of_mean: View | None, x: View, dims: Dims, correction: Any, _: bool
) -> Loop:
    body, correction = _rows(x, dims), 1 if correction is None else correction
    if correction not in (0, 1):
        raise Unfusable
    mean = _mean(body, body.load(x))
    variance = reduce("sum", apply("Square", body.load(x) - mean)) / (
        _length(body) - int(correction)
    )
    return body.store_by_row(out, variance).store_by_row(of_mean, mean).loop()


lowers("var.correction")(lambda out, *arguments: _var_mean(out, None, *arguments))


@lowers("linalg_vector_norm")
def _norm(out: View, x: View, order: Any, dims: Dims, *_: Any) -> Loop:
    if order != 2:
        raise Unfusable
    body = _rows(x, dims)
    squares = reduce("sum", apply("Square", body.value(x, out.dtype)))
    return body.store_by_row(out, apply("Sqrt", squares)).loop()


def _shifted(out: View, x: View, dim: int) -> tuple[Body, Expression, Expression]:
    """Less the row's greatest, which comes too."""
    body = _rows(x, [dim])
    value = body.value(x, out.dtype)
    return body, value - reduce("max", value), reduce("max", value)


@lowers("_softmax")
def _softmax(out: View, x: View, dim: int, _widen: bool) -> Loop:
    body, shifted, _ = _shifted(out, x, dim)
    weight = apply("Exp", shifted)
    return body.store(out, weight * apply("Reciprocal", reduce("sum", weight))).loop()


@lowers("_safe_softmax", beats_eager=True)
def _safe_softmax(out: View, x: View, dim: int, _dtype: Any) -> Loop:
    body, shifted, greatest = _shifted(out, x, dim)
    weight = apply("Exp", shifted)
    share = weight * apply("Reciprocal", reduce("sum", weight))
    return body.store(out, where(apply("Equal", greatest, -torch.inf), 0, share)).loop()


@lowers("_log_softmax")
def _log_softmax(out: View, x: View, dim: int, _widen: bool) -> Loop:
    body, shifted, _ = _shifted(out, x, dim)
    return body.store(out, shifted - apply("Log", reduce("sum", apply("Exp", shifted)))).loop()


@lowers("_softmax_backward_data")
def _softmax_backward(out: View, gradient: View, result: View, dim: int, _dtype: Any) -> Loop:
    body = _rows(result, [dim])
    g, y = body.load(gradient), body.load(result)
    return body.store(out, y * (g - reduce("sum", g * y))).loop()


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(out: View, gradient: View, result: View, dim: int, _dtype: Any) -> Loop:
    body = _rows(result, [dim])
    g = body.load(gradient)
    return body.store(out, g - apply("Exp", body.load(result)) * reduce("sum", g)).loop()


def _normalised_rows(x: View, shape: Sequence[Size]) -> Body:
    return _rows(x, range(x.rank - len(shape), x.rank))


def _scaled(body: Body, value: Expression, weight: View | None) -> Expression:
    return value if weight is None else value * body.load(weight)


@lowers("native_layer_norm")
def _layer_norm(
    out: View | None,
    of_mean: View | None,
    of_scale: View | None,
    x: View,
    shape: Sequence[Size],
    weight: View | None,
    bias: View | None,
    epsilon: float,
) -> Loop:
    body = _normalised_rows(x, shape)
    mean = _mean(body, body.load(x))
    centred = body.load(x) - mean
    scale = apply("Rsqrt", _mean(body, apply("Square", centred)) + epsilon)
    value = _scaled(body, centred * scale, weight)
    body.store(out, value if bias is None else value + body.load(bias))
    return body.store_by_row(of_mean, mean).store_by_row(of_scale, scale).loop()


@lowers("_fused_rms_norm")
def _rms_norm(
    out: View | None,
    of_scale: View | None,
    x: View,
    shape: Sequence[Size],
    weight: View | None,
    epsilon: float | None,
) -> Loop:
    body = _normalised_rows(x, shape)
    epsilon = torch.finfo(arithmetic_of(x.dtype)).eps if epsilon is None else epsilon
    scale = apply("Rsqrt", _mean(body, apply("Square", body.load(x))) + epsilon)
    body.store(out, _scaled(body, body.load(x) * scale, weight))
    return body.store_by_row(of_scale, scale).loop()


@lowers("native_layer_norm_backward", beats_eager=True)
def _layer_norm_backward(
    of_x: View | None,
    of_weight: View | None,
    of_bias: View | None,
    gradient: View,
    x: View,
    shape: Sequence[Size],
    mean: View | None,
    scale: View,
    weight: View | None,
    *_: Any,
) -> Loop:
    """Without a mean, it is that of RMS norm."""
    if any(each and each.dtype not in FLOATS for each in (of_weight, of_bias)):
        raise Unfusable
    body = _normalised_rows(x, shape)
    factor, centred = body.load(scale, body.by_row(scale)), body.load(x)
    if mean is not None:
        centred -= body.load(mean, body.by_row(mean))
    unit, g = centred * factor, _scaled(body, body.load(gradient), weight)
    value = g - unit * _mean(body, g * unit)
    body.store(of_x, (value if mean is None else value - _mean(body, g)) * factor)
    body.sum_columns(of_weight, body.load(gradient) * unit)
    return body.sum_columns(of_bias, body.load(gradient)).loop()


@lowers("_fused_rms_norm_backward", beats_eager=True)
def _rms_norm_backward(
    of_x: View | None,
    of_weight: View | None,
    gradient: View,
    x: View,
    shape: Sequence[Size],
    *rest: Any,
) -> Loop:
    return _layer_norm_backward(of_x, of_weight, None, gradient, x, shape, None, *rest)


def _targets(
    body: Body, x: View, target: View, weight: View | None, ignored: Size
) -> tuple[Expression, Expression, Expression]:
    """Whether each counts, its class or else 0, and its weight."""
    if x.rank != 2:
        raise Unfusable
    given = body.load(target, [0])
    counts = apply("NotEqual", given, ignored)
    chosen = where(counts, given, 0)
    return counts, chosen, look_up(body, weight, [chosen]) if weight else number(1, x.dtype)


@lowers("nll_loss_forward", beats_eager=True)
def _nll_loss(
    out: View | None,
    of_total: View | None,
    x: View,
    target: View,
    weight: View | None,
    reduction: int,
    ignored: Size,
) -> Loop:
    body = Body(target.sizes) if reduction == NO_REDUCTION else _rows(target, None)
    counts, chosen, factor = _targets(body, x, target, weight, ignored)
    loss = where(counts, -look_up(body, x, [0, chosen]) * factor, 0)
    if reduction == NO_REDUCTION:
        return body.store(out, loss).store(of_total, number(0, x.dtype)).loop()
    loss, total = reduce("sum", loss), reduce("sum", where(counts, factor, 0))
    return (
        body.store(out, loss / total if reduction == MEAN else loss).store(of_total, total).loop()
    )


@lowers("nll_loss_backward")
def _nll_loss_backward(
    out: View,
    gradient: View,
    x: View,
    target: View,
    weight: View | None,
    reduction: int,
    ignored: Size,
    total: View,
) -> Loop:
    body = Body(out.sizes)
    counts, chosen, factor = _targets(body, x, target, weight, ignored)
    g = body.load(gradient, [0] * gradient.rank)
    value = cast(-(g / body.load(total) if reduction == MEAN else g) * factor, out.dtype)
    return body.store(
        out, where(apply("And", counts, apply("Equal", body.iota(1), chosen)), value, 0)
    ).loop()
