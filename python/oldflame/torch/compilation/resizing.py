"""Keeps `interpolate` one operator.

PyTorch would trace it as dozens of gathers, and its gradient as scatters with atomic additions.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten

_METHODS = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d
"""


def _run(
    x: Tensor,
    method: str,
    sizes: Sequence[int],
    corners: Sequence[bool],
    scales: Sequence[float],
    of_input: Sequence[int],
) -> Tensor:
    """Given the input's shape, it is the gradient. Only some methods have an option for corners."""
    if of_input:
        return getattr(aten, f"{method}_backward").default(x, sizes, of_input, *corners, *scales)
    return getattr(aten, method).default(x, sizes, *corners, *scales)


def _example(x: Tensor, _method: str, sizes: Sequence[int], *rest: Any) -> Tensor:
    if of_input := rest[-1]:
        return x.new_empty(of_input)
    layout = {"dtype": x.dtype, "device": x.device, "memory_format": suggest_memory_format(x)}
    return torch.empty((*x.shape[:2], *sizes), **layout)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.arguments = (*inputs[1:-1], () if inputs[-1] else inputs[0].shape)


def _gradient(ctx: Any, gradient: Tensor) -> Any:
    return _interpolate(gradient, *ctx.arguments), *[None] * len(ctx.arguments)


_interpolate = torch.library.custom_op("oldflame::interpolate", _run, mutates_args=())
_interpolate.register_fake(_example)
_interpolate.register_autograd(_gradient, setup_context=_remember)


def _traced(method: str, x: Tensor, sizes: Sequence[int] | None, *rest: Any) -> Any:
    *corners, scales = rest
    if sizes is None:
        sizes = [
            size * int(scale) if scale == int(scale) else torch.sym_int(size * scale)
            for size, scale in zip(x.shape[2:], scales, strict=True)
        ]
    return _interpolate(x, method, sizes, corners, scales or (), ())


@contextmanager
def kept_whole() -> Iterator[None]:
    """Only while we trace, since an exported program must not name an operator of ours."""
    key = torch._C.DispatchKey.AutogradPrivateUse1
    ops = [getattr(aten, method).vec for method in _METHODS.split()]
    for op in ops:
        op.py_impl(key)(functools.partial(_traced, op.overloadpacket.__name__))
    try:
        yield
    finally:
        for op in ops:
            del op.py_kernels[key]
            op._dispatch_cache.clear()
