"""For `run --as-cuda`: an `OrtValue` or an `IOBinding` on "cuda" uses Oldflame's cards.

A build without CUDA gives that name no vendor, and then finds no allocator. A build with it copies
through NVIDIA's runtime. `copy_tensors` asks the plug-in in both.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy
import onnxruntime
from onnxruntime.capi import _pybind_state as native

from oldflame import onnx
from oldflame.patching import replaces

_FIRST_TYPE_THAT_NUMPY_LACKS = 16  # bfloat16, and then the narrower ones


def _finish_pytorch() -> None:
    """Through DLPack, it may have work queued on memory that is ONNX Runtime's own."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is not None and cuda.is_initialized():
        for device in range(cuda.device_count()):
            if device == cuda.current_device() or cuda.memory_reserved(device):
                cuda.synchronize(device)


def _is_on_card(value: Any) -> bool:
    return bool(value.has_value() and value.is_tensor() and value.device_name().lower() != "cpu")


def _copy(source: Any, target: Any) -> None:
    onnx.devices()
    _finish_pytorch()
    native.copy_tensors([source], [target], None)


def _with_type_of(value: Any, array: Any) -> Any:
    """The array as a tensor of the host's, with the shape and the type of `value`."""
    if array.size != math.prod(value.shape()):
        raise RuntimeError(
            f"The input size of numpy arrays does not match the size of the OrtValue: its shape is "
            f"{value.shape()}, and the array's is {list(array.shape)}."
        )
    array = numpy.require(array, requirements="C").reshape(value.shape())
    if value.element_type() >= _FIRST_TYPE_THAT_NUMPY_LACKS:
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, value.element_type())
    source = onnxruntime.OrtValue.ortvalue_from_numpy(array)
    if source.element_type() != value.element_type():
        raise RuntimeError(
            f"The OrtValue is a {value.data_type()}, and the array is of {array.dtype}. Convert it "
            "with astype()."
        )
    return source


def _make_device(original: Any, self: Any, kind: int, memory: int, *numbers: int) -> None:
    """As in a build with CUDA, a GPU is NVIDIA's unless a vendor comes before its number."""
    if kind == native.OrtDevice.cuda() and numbers and numbers[:-1] in ((), (onnx.VENDOR_ID,)):
        onnx.require_card(numbers[-1])
        numbers = (onnx.VENDOR_ID, numbers[-1])
    original(self, kind, memory, *numbers)


def _patch_values() -> None:
    @replaces(onnxruntime.OrtValue, "ortvalue_from_shape_and_type")
    def _(original: Any, shape: Any, element_type: Any, *more: Any, **named: Any) -> Any:
        memory = named.get("memory_info")
        if memory is not None and memory.name == "Cuda":
            more, named = ("cuda", memory.device_id), {}
        elif memory is not None and memory.name == "CudaPinned":
            more, named = (), {}  # our copies take any host memory
        value = original(shape, element_type, *more, **named)
        # ONNX Runtime goes on when a plug-in's allocator fails.
        if _is_on_card(value) and value.tensor_size_in_bytes() and not value.data_ptr():
            raise RuntimeError(f"The card is out of memory for a tensor of shape {list(shape)}.")
        return value

    # The rest are the native class's, since an OrtValueVector takes and gives its values in that.
    @replaces(native.OrtValue, "ortvalue_from_numpy")
    def _(original: Any, array: Any, device: Any) -> Any:
        if device.vendor_id() != onnx.VENDOR_ID:
            return original(array, device)
        return onnx.to_card(array, device.device_id())._get_c_value()

    @replaces(native.OrtValue, "numpy")
    def _(original: Any, self: Any) -> Any:
        if not _is_on_card(self):
            return original(self)
        host = onnxruntime.OrtValue.ortvalue_from_shape_and_type(self.shape(), self.element_type())
        _copy(self, host._get_c_value())
        return host.numpy()

    @replaces(native.OrtValue, "update_inplace")
    def _(original: Any, self: Any, data: Any) -> None:
        if isinstance(data, numpy.ndarray) and _is_on_card(self):
            source = _with_type_of(self, data)
            _copy(source._get_c_value(), self)
        elif isinstance(data, native.OrtValue) and (_is_on_card(self) or _is_on_card(data)):
            if (self.shape(), self.data_type()) != (data.shape(), data.data_type()):
                raise RuntimeError(
                    f"A {self.data_type()} of shape {self.shape()} cannot be updated from a "
                    f"{data.data_type()} of shape {data.shape()}."
                )
            _copy(data, self)
        else:
            original(self, data)


def _after_pytorch(original: Any, *arguments: Any, **named: Any) -> Any:
    _finish_pytorch()
    return original(*arguments, **named)


def install() -> None:
    replaces(native.OrtDevice, "__init__")(_make_device)
    _patch_values()
    replaces(onnxruntime.IOBinding, "synchronize_inputs")(_after_pytorch)
    for method in ("run_with_iobinding", "run_with_ort_values"):
        replaces(onnxruntime.InferenceSession, method)(_after_pytorch)
