"""The gradients of bitsandbytes' layers, by products that read the quantised weights transposed."""

from collections.abc import Callable
from typing import Any

import torch

from oldflame.torch import places
from oldflame.torch.low_bit.operators import gemm_4bit_transposed, int8_linear


def _through_4_bits(ctx: Any, gradient: torch.Tensor) -> Any:
    state, codes = ctx.state, ctx.tensors[1]
    scales, nested = state.absmax, (None, None, None)
    if state.nested:
        scales, nested = state.state2.absmax, (state.absmax, state.state2.code, state.offset)
    return gemm_4bit_transposed(
        gradient, codes, state.shape, scales, state.blocksize, state.quant_type, None, *nested
    )


def _through_8_bits(ctx: Any, gradient: torch.Tensor) -> Any:
    gradient = gradient.to(ctx.dtype_A)
    return int8_linear(gradient, ctx.state.CB, ctx.state.SCB, 1 / 127, True).view(ctx.grad_shape)


def _replace_backward(function: Any, input_gradient: Callable[[Any, torch.Tensor], Any]) -> None:
    """Both functions take the input, the weights, `out`, the bias and a state."""
    theirs, ours = function.backward, places.type_name()

    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        for_input, for_weights, _, for_bias, _ = ctx.needs_input_grad
        # Gradients of the weights, and of gradients, are left to bitsandbytes.
        if gradient.device.type != ours or ctx.is_empty or for_weights or torch.is_grad_enabled():
            return theirs(ctx, gradient)
        of_input = input_gradient(ctx, gradient) if for_input else None
        of_bias = None
        if for_bias:
            of_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0, dtype=ctx.dtype_bias)
        return of_input, None, None, of_bias, None

    function.backward = staticmethod(backward)


def replace_gradients(functions: Any) -> None:
    """Releases from before `gemm_4bit` keep their weights transposed, and are left alone."""
    if hasattr(torch.ops.bitsandbytes, "gemm_4bit"):
        _replace_backward(functions.MatMul4Bit, _through_4_bits)
        _replace_backward(functions.MatMul8bitLt, _through_8_bits)
