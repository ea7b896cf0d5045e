"""The products that neither PyTorch nor bitsandbytes has an operator for."""

from collections.abc import Sequence
from typing import Any

import torch

_library = torch.library.Library("oldflame", "FRAGMENT")

# It takes the arguments of bitsandbytes::gemm_4bit.
_library.define(
    "gemm_4bit_transposed(Tensor A, Tensor B, int[] shapeB, Tensor absmax, int blocksize, "
    "str quant_type, Tensor? bias=None, Tensor? absmax_8bit=None, Tensor? absmax_code=None, "
    "Tensor? absmax_offset=None) -> Tensor"
)
# Each row of the weights is its codes times its scale times `unit`.
_library.define(
    "int8_linear(Tensor input, Tensor codes, Tensor scales, float unit, bool transposed) -> Tensor"
)

gemm_4bit_transposed = torch.ops.oldflame.gemm_4bit_transposed.default
int8_linear = torch.ops.oldflame.int8_linear.default


def _fake_gemm_4bit_transposed(
    gradient: torch.Tensor, codes: torch.Tensor, shape: Sequence[int], *_: object, **__: object
) -> torch.Tensor:
    return gradient.new_empty((*gradient.shape[:-1], shape[1]))


def _fake_int8_linear(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, unit: float, transposed: bool
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], codes.shape[1 if transposed else 0]))


def _keep_weights(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, codes, scales, ctx.unit, ctx.transposed = inputs
    ctx.save_for_backward(codes, scales)


def _int8_linear_gradients(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    if ctx.needs_input_grad[2]:
        raise NotImplementedError("the scales of int8 weights have no gradient. Detach them.")
    of_input = int8_linear(gradient, *ctx.saved_tensors, ctx.unit, not ctx.transposed)
    return of_input, None, None, None, None


torch.library.register_fake(gemm_4bit_transposed, _fake_gemm_4bit_transposed, lib=_library)
torch.library.register_fake(int8_linear, _fake_int8_linear, lib=_library)
torch.library.register_autograd(
    int8_linear, _int8_linear_gradients, setup_context=_keep_weights, lib=_library
)
