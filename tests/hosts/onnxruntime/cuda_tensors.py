"""Every call of OrtValue and IOBinding on "cuda", as a script for the CUDA build makes them.

Its model is y = Relu(x), and the machine has two cards.
"""

import importlib.metadata
import importlib.util
import sys

import numpy as np
import onnxruntime as ort
import pytest

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
BFLOAT16 = 16
X = np.array([[1, -2], [3, 4]], np.float32)


def assert_holds(value, array):
    assert value.device_name() == "cuda"
    assert value.shape() == list(array.shape)
    assert value.tensor_size_in_bytes() == array.nbytes
    np.testing.assert_array_equal(value.numpy(), array, strict=True)


def check_values(device):
    for array in (X, X.T, X.astype(np.float16), X.astype(np.int64), X > 0, X[:0], np.array(2.5)):
        value = ort.OrtValue.ortvalue_from_numpy(array, "cuda", device)
        assert_holds(value, array)
        assert (value.is_tensor(), value.has_value(), value.is_sparse_tensor()) == (1, 1, 0)
        other = np.array(array[::-1] if array.ndim else -array, order="C")
        address = value.data_ptr()
        value.update_inplace(other)
        assert_holds(value, other)
        assert value.data_ptr() == address

    value = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, "cuda", device)
    value.update_inplace(X.ravel())
    assert_holds(value, X)
    for wrong, words in ((X[0], "size"), (X.astype(np.int32), "astype")):
        with pytest.raises(RuntimeError, match=words):
            value.update_inplace(wrong)
    twin = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], 1, "cuda", 1 - device)
    ort.copy_tensors([value], [twin])
    assert_holds(twin, X)
    ort.OrtValue.ortvalue_from_shape_and_type([2], BFLOAT16, "cuda", device).update_inplace(
        np.ones(2, np.uint16)
    )
    assert ort.OrtDevice.make("cuda", device).device_id() == device
    native = ort.capi._pybind_state
    place = native.OrtDevice(native.OrtDevice.cuda(), native.OrtDevice.default_memory(), device)
    assert_holds(ort.OrtValue(native.OrtValue.ortvalue_from_numpy(X, place)), X)
    if hasattr(value, "__dlpack__"):  # a newer release
        value.update_inplace(ort.OrtValue.ortvalue_from_numpy(-X))
        np.testing.assert_array_equal(np.asarray(value), -X)
        value.update_inplace(twin)
        assert_holds(ort.OrtValue.from_dlpack(value), X)
        kind = (ort.OrtAllocatorType.ORT_DEVICE_ALLOCATOR, device, ort.OrtMemType.DEFAULT)
        memory = ort.OrtMemoryInfo("Cuda", *kind)
        value = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, memory_info=memory)
        value.update_inplace(X)
        assert_holds(value, X)
        memory = ort.OrtMemoryInfo("CudaPinned", *kind[:2], ort.OrtMemType.CPU_OUTPUT)
        pinned = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, memory_info=memory)
        pinned.update_inplace(value)
        np.testing.assert_array_equal(pinned.numpy(), X)


def check_bindings(device):
    session = ort.InferenceSession(sys.argv[1], providers=[(CUDA, {"device_id": device}), CPU])
    x = ort.OrtValue.ortvalue_from_numpy(X, "cuda", device)
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, "cuda", device)
    binding = session.io_binding()
    inputs = (
        lambda: binding.bind_cpu_input("x", x.numpy()),
        lambda: binding.bind_ortvalue_input("x", x),
        lambda: binding.bind_input("x", "cuda", device, np.float32, [2, 2], x.data_ptr()),
        lambda: binding.bind_input("x", "cuda", device, 1, [2, 2], x.data_ptr()),
    )
    outputs = (
        lambda: binding.bind_output("y"),
        lambda: binding.bind_output("y", "cuda", device),
        lambda: binding.bind_output("y", "cuda", device, np.float32, [2, 2], y.data_ptr()),
        lambda: binding.bind_ortvalue_output("y", y),
    )
    for turn, (bind_input, bind_output) in enumerate(zip(inputs, outputs, strict=True)):
        x.update_inplace(X + turn)
        expected = np.maximum(X + turn, 0)
        bind_input()
        bind_output()
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [expected])
        np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), expected)
        np.testing.assert_array_equal(binding.get_outputs_as_ortvaluevector()[0].numpy(), expected)
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
    assert_holds(y, expected)
    np.testing.assert_array_equal(session.run(None, {"x": x}), [expected])
    np.testing.assert_array_equal(session.run_with_ort_values(None, {"x": x})[0].numpy(), expected)


assert importlib.metadata.version("onnxruntime_gpu") == ort.__version__
assert importlib.util.find_spec("onnxruntime-gpu")
names = [package.name for package in importlib.metadata.distributions()]
assert sum(name.startswith("onnxruntime") for name in names) == 1
ort.preload_dlls()
for card in (0, 1):
    check_values(card)
    check_bindings(card)
with pytest.raises(ValueError, match="from 0 to 1"):
    ort.OrtValue.ortvalue_from_numpy(X, "cuda", 2)
with pytest.raises(RuntimeError, match="out of memory"):
    ort.OrtValue.ortvalue_from_shape_and_type([1 << 40], np.uint8, "cuda")
assert ort.InferenceSession(sys.argv[1], providers=[CPU, CUDA]).get_providers() == [CPU]
