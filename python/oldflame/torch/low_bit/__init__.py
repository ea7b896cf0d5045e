"""Gets in front of the places where bitsandbytes and torchao would dequantise a whole matrix.

The adapter has the kernels of their operators. This is only what they do in Python.
"""

import importlib
from types import ModuleType

from oldflame import import_hook

_TORCHAO = "torchao.quantization.quantize_.workflows"


def _adapter(module: str, function: str) -> import_hook.Adapter:
    def adapt(theirs: ModuleType) -> None:
        getattr(importlib.import_module(f"{__name__}.{module}"), function)(theirs)

    return adapt


def register() -> None:
    """Each of these packages imports torch first, and these modules after it."""
    import_hook.watch(
        {
            "bitsandbytes.autograd._functions": _adapter("bitsandbytes", "replace_gradients"),
            f"{_TORCHAO}.int4.int4_tile_packed_to_4d_tensor": _adapter("torchao", "allow_int4"),
            f"{_TORCHAO}.int4.int4_tensor": _adapter("torchao", "refuse_plain_int4"),
            f"{_TORCHAO}.int8.int8_tensor": _adapter("torchao", "replace_int8_linear"),
        }
    )
