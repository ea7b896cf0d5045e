"""The steps of `nn.SyncBatchNorm`, from other operators. PyTorch has them for CUDA alone."""

import torch
from torch import Tensor


def _wide(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _all_but_channels(values: Tensor) -> list[int]:
    return [0, *range(2, values.dim())]


def _along_channels(vector: Tensor, like: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (like.dim() - 2))


def batch_norm_stats(values: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(values), _all_but_channels(values), correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(
    values: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """`means` and `scales` have a row for each process. A scale is 1 / sqrt(variance + eps)."""
    total = _wide(counts).sum()
    shares = (_wide(counts) / total)[:, None]
    mean = (shares * means).sum(0)
    spreads = scales.pow(-2) - eps + (means - mean).square()
    variance = torch.where(shares > 0, shares * spreads, 0).sum(0)
    unbiased = variance * total / (total - 1)
    for running, latest in ((running_mean, mean), (running_variance, unbiased)):
        if running is not None:
            running.data.lerp_(latest.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(
    values: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    scale: Tensor,
    eps: float,
) -> Tensor:
    factor = scale if weight is None else scale * weight
    result = (values - _along_channels(mean, values)) * _along_channels(factor, values)
    return (result if bias is None else result + _along_channels(bias, values)).to(values.dtype)


def batch_norm_backward_reduce(
    gradient: Tensor,
    values: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    *wanted: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dims = _all_but_channels(values)
    plain = _wide(gradient).sum(dims)
    centred = (gradient * (values - _along_channels(mean, values))).sum(dims)
    kind = (mean if weight is None else weight).dtype
    return plain, centred, (centred * scale).to(kind), plain.to(kind, copy=True)


def batch_norm_backward_elemt(
    gradient: Tensor,
    values: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    vectors = (mean, plain / total, centred * scale.square() / total)
    centre, shift, slope = (_along_channels(vector, values) for vector in vectors)
    factor = _along_channels(scale if weight is None else scale * weight, values)
    return ((gradient - shift - (values - centre) * slope) * factor).to(values.dtype)


RULES = (
    batch_norm_stats,
    batch_norm_gather_stats_with_counts,
    batch_norm_elemt,
    batch_norm_backward_reduce,
    batch_norm_backward_elemt,
)
