"""All that differs between the releases of PyTorch, so that the rest reads as if for the newest."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import torch

from oldflame import import_hook
from oldflame.torch import adapter, autocast

RELEASE = adapter.minor_version()
DLPACK_CUDA, DLPACK_PLUG_IN = 2, 12
# Where a DLPack capsule of each name has its device's type.
DLPACK_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}

# The memory functions of torch.accelerator, which came in 2.9 and 2.10.
allocator: Any = torch.accelerator if RELEASE >= (2, 10) else torch.ops.oldflame

_every_operator = torch.library.Library("_", "IMPL")
_aten = torch.library.Library("aten", "IMPL")

_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: object, old_type: int, new_type: int) -> object:
    for name, offset in DLPACK_DEVICE_OFFSETS.items():
        if _is_capsule(capsule, name):
            device_type = ctypes.c_int32.from_address(_address_in(capsule, name) + offset)
            if device_type.value == old_type:
                device_type.value = new_type
    return capsule


def _relabel_exports() -> None:
    export = torch._C._to_dlpack

    def to_dlpack(tensor: torch.Tensor) -> object:
        return _relabel(export(tensor), DLPACK_PLUG_IN, DLPACK_CUDA)

    torch._C._to_dlpack = torch.to_dlpack = torch.utils.dlpack.to_dlpack = to_dlpack


def _relabel_imports() -> None:
    take = torch._C._from_dlpack

    def from_dlpack(capsule: object) -> Any:
        return take(_relabel(capsule, DLPACK_CUDA, DLPACK_PLUG_IN))

    torch._C._from_dlpack = torch.utils.dlpack._from_dlpack = from_dlpack


def after_own_overrides(change: Callable[[], None]) -> None:
    """From 2.12, `import torch` ends by overriding CUDA's kernels, if it thinks that it has any."""
    if RELEASE < (2, 12) or "torch._native" in sys.modules:
        change()
    else:
        import_hook.watch({"torch._native": lambda _: change()})


def _attention_gradients(
    _gradient: Any, query: Any, key: Any, value: Any, mask: Any, *_: Any, **options: Any
) -> tuple[Any, ...]:
    inputs = query, key, value, mask
    return tuple(None if each is None else torch.empty_like(each) for each in inputs)


def complete_dispatcher() -> None:
    """Registers what the first releases lack for a plug-in's device."""
    # Or an operator with no formula for its gradient could not be called at all.
    key = torch._C.DispatchKey.AutogradPrivateUse1
    if not torch._C._dispatch_has_backend_fallback(key):
        _every_operator.fallback(torch.library.fallthrough_kernel, key.name)
    # Or attention could not be traced with dynamic shapes.
    name = "aten::_scaled_dot_product_fused_attention_overrideable_backward"
    if not torch._C._dispatch_has_kernel_for_dispatch_key(name, "Meta"):
        _aten.impl(name, _attention_gradients, "Meta")


def complete_disguise() -> None:
    """Does by hand what follows from the device's name in the later releases."""
    # These have no function for DLPack's devices that the preloaded library could replace.
    if RELEASE < (2, 9):
        _relabel_exports()
    if RELEASE < (2, 10):
        _relabel_imports()
    if RELEASE < (2, 13):
        autocast.take_over_custom_rules()
