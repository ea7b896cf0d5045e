"""Operators that fuse better in parts. Each rule declines tensors that are not on our cards."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from oldflame.torch.compilation.expressions import FLOATS
from oldflame.torch.compilation.lowerings.body import overloads
from oldflame.torch.places import is_ours

aten = torch.ops.aten

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def _decomposes(names: str) -> Callable[[Callable[..., Any]], None]:
    """For an operator whose first argument is a tensor of floats."""

    def register(rule: Callable[..., Any]) -> None:
        @functools.wraps(rule)
        def on_card(first: Tensor, *arguments: Any, **options: Any) -> Any:
            applies = is_ours(first.device) and first.dtype in FLOATS
            return rule(first, *arguments, **options) if applies else NotImplemented

        DECOMPOSITIONS.update(dict.fromkeys(overloads(names), on_card))

    return register


def _statistics_example(x: Tensor, _epsilon: float) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.size(1), dtype=torch.float32), x.new_empty(x.size(1), dtype=torch.float32)


torch.library.register_fake("oldflame::channel_statistics", _statistics_example)


def _by_channel(vector: Tensor, x: Tensor) -> Tensor:
    return vector.float().view(-1, *[1] * (x.dim() - 2))


def _affine(unit: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = unit if weight is None else unit * _by_channel(weight, unit)
    return scaled if bias is None else scaled + _by_channel(bias, unit)


def _standardised(x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    x = x.contiguous(memory_format=suggest_memory_format(x))
    return (x.float() - _by_channel(mean, x)) * _by_channel(scale, x)


@_decomposes("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    epsilon: float,
) -> Any:
    scale = (variance.float() + epsilon).rsqrt()
    out = _affine(_standardised(x, mean, scale), weight, bias)
    return out.to(x.dtype), mean.to(torch.float32, copy=True), scale


@_decomposes("_native_batch_norm_legit_functional")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Any:
    if not training:
        return NotImplemented
    mean, scale = torch.ops.oldflame.channel_statistics(x, epsilon)
    out = _affine(_standardised(x, mean, scale), weight, bias).to(x.dtype)
    count = math.prod([x.size(0), *x.shape[2:]])
    variance = (scale.pow(-1).square() - epsilon).clamp_min(0) * count / (count - 1)
    averages = (
        old.float().lerp(new, momentum).to(old.dtype)
        for old, new in ((running_mean, mean), (running_variance, variance))
    )
    return out, mean, scale, *averages


@_decomposes("native_batch_norm_backward")
def _batch_norm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    scale: Tensor,
    training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> Any:
    if not training:
        mean, scale = running_mean, (running_variance.float() + epsilon).rsqrt()
    others, count = [0, *range(2, x.dim())], math.prod([x.size(0), *x.shape[2:]])
    g = gradient.contiguous(memory_format=suggest_memory_format(x)).float()
    unit = _standardised(x, mean, scale)
    of_bias, of_weight = g.sum(others), (g * unit).sum(others)
    if training:
        g = g - _by_channel(of_bias / count, x) - unit * _by_channel(of_weight / count, x)
    of_x = g * _by_channel(scale if weight is None else scale * weight, x)
    dtype = torch.float32 if weight is None else weight.dtype
    results = of_x.to(x.dtype), of_weight.to(dtype), of_bias.to(dtype)
    return tuple(result if want else None for result, want in zip(results, wanted, strict=True))


@_decomposes("native_group_norm")
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batches: int,
    _channels: int,
    _places: int,
    groups: int,
    epsilon: float,
) -> Any:
    if not x.is_contiguous() or x.numel() == 0:
        return NotImplemented
    by_group = x.view(1, batches * groups, -1)
    mean, scale = torch.ops.oldflame.channel_statistics(by_group, epsilon)
    out = _affine(_standardised(by_group, mean, scale).view(x.shape), weight, bias)
    dtype = next(each.dtype for each in (weight, bias, x) if each is not None)
    return out.to(x.dtype), *(each.view(batches, groups).to(dtype) for each in (mean, scale))


@_decomposes("mse_loss")
def _squared_error(x: Tensor, target: Tensor, reduction: int = 1) -> Any:
    squares = (x - target).square()
    return squares if reduction == 0 else squares.mean() if reduction == 1 else squares.sum()


@_decomposes("mse_loss_backward")
def _squared_error_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Any:
    if gradient.dtype != x.dtype or target.dtype != x.dtype:
        return NotImplemented
    value = (x.float() - target) * 2 * gradient
    return (value / x.numel() if reduction == 1 else value).to(x.dtype)


def _for_each(single: Callable[..., Tensor]) -> Callable[..., Any]:
    def rule(*arguments: Any, **options: Any) -> Any:
        tensors = next(each for each in arguments if isinstance(each, list | tuple))
        if not all(is_ours(tensor.device) for tensor in tensors):
            return NotImplemented
        return [
            single(
                *(each[place] if isinstance(each, list | tuple) else each for each in arguments),
                **options,
            )
            for place in range(len(tensors))
        ]

    return rule


def _add_foreach_rules() -> None:
    """So that a compiled optimiser reads and writes each tensor once."""
    names = "abs add clamp_max clamp_min div lerp mul neg pow reciprocal rsqrt sign sqrt sub"
    singles = {name: getattr(torch, name) for name in names.split()} | {
        "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
        "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
        "copy": aten.copy.default,
        "maximum": torch.clamp_min,
        "minimum": torch.clamp_max,
    }
    for name, single in singles.items():
        forms = ["default", "List", "Scalar", "ScalarList", "ScalarAndTensor"]
        # For the other functions, this form has one number for each tensor of the list.
        forms += ["Tensor"] * (name in ("add", "div", "mul"))
        for op in overloads(" ".join(f"_foreach_{name}.{form}" for form in forms)):
            DECOMPOSITIONS[op] = _for_each(single)


_add_foreach_rules()
