"""torchao's weight-only int4 and int8 layers."""

import types
from collections.abc import Callable
from typing import Any

import torch

from oldflame.torch import places
from oldflame.torch.low_bit.operators import int8_linear

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class _TorchOnAmpere:
    """Stands for `torch` in one function."""

    cuda = types.SimpleNamespace(get_device_capability=lambda *_: (8, 0))

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def allow_int4(module: Any) -> None:
    """It refuses cards before Ampere, which CUDA's int4 kernel needs and ours does not."""
    tensor = module.Int4TilePackedTo4dTensor
    theirs = tensor.from_hp.__func__
    unchecked = types.FunctionType(
        theirs.__code__,
        vars(module) | {"torch": _TorchOnAmpere()},
        argdefs=theirs.__defaults__,
        closure=theirs.__closure__,
    )

    def from_hp(cls: type, hp_tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        quantise = unchecked if places.is_ours(hp_tensor.device) else theirs
        return quantise(cls, hp_tensor, *arguments, **options)

    tensor.from_hp = classmethod(from_hp)


def refuse_plain_int4(module: Any) -> None:
    """Its own error asks for a library of CUDA kernels, which would not help."""
    tensor = module.Int4Tensor
    theirs = tensor.from_hp.__func__

    def from_hp(cls: type, w: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        if places.is_ours(w.device):
            raise NotImplementedError(
                "torchao's plain int4 format needs CUDA kernels of its own, which this card cannot "
                'run. Give Int4WeightOnlyConfig int4_packing_format="tile_packed_to_4d".'
            )
        return theirs(cls, w, *arguments, **options)

    tensor.from_hp = classmethod(from_hp)


def _has_only_row_scales(weight: Any) -> bool:
    return bool(
        weight.act_quant_kwargs is None
        and getattr(weight, "act_pre_scale", None) is None
        and weight.qdata.dim() == 2
        and weight.scale.shape[-1:] in ((), (1,))
    )


def _with_our_kernel(theirs: Callable[..., Any], tensor: type) -> Callable[..., Any]:
    ours = places.type_name()

    def linear(function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        x, weight = arguments[:2]
        if not (
            x.device.type == ours
            and x.dtype in _FLOATS
            and isinstance(weight, tensor)
            and _has_only_row_scales(weight)
        ):
            return theirs(function, kinds, arguments, options)
        quantised: Any = weight
        scales = quantised.scale.flatten().expand(quantised.qdata.shape[0])
        y = int8_linear(x, quantised.qdata, scales, 1.0, False)
        bias = arguments[2] if len(arguments) > 2 else options.get("bias")
        return y if bias is None else y + bias.to(y.dtype)

    return linear


def replace_int8_linear(module: Any) -> None:
    """Its own widens the weights at every call, and leaves it to Inductor to undo that."""
    tensor = module.Int8Tensor
    for name, function in (
        ("_TORCH_FN_TABLE", torch.nn.functional.linear),
        ("_ATEN_OP_TABLE", torch.ops.aten.linear.default),
    ):
        table = getattr(tensor, name, {}).get(tensor, {})
        if function in table:
            table[function] = _with_our_kernel(table[function], tensor)
