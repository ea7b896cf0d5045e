"""A script written for ONNX Runtime's CUDA build. It knows nothing of Oldflame."""

import sys

import numpy as np
import onnxruntime as ort
import pytest

assert "CUDAExecutionProvider" in ort.get_available_providers()
assert ort.get_device() == "GPU"
x = np.array([[1, -2], [3, 4]], np.float32)

# Older releases tie a SessionOptions to one card.
options = ort.SessionOptions() if not ort.__version__.startswith("1.24.") else None
for providers in (
    ort.get_available_providers(),
    [("CUDAExecutionProvider", {"device_id": 1, "cudnn_conv_algo_search": "HEURISTIC"})],
    ["CUDAExecutionProvider", "CPUExecutionProvider"],
):
    session = ort.InferenceSession(sys.argv[1], options, providers=providers)
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    assert session.run(None, {"x": x})[0].tolist() == [[1, 0], [3, 4]]

for shrunk in ("gpu:0", "cpu:0;gpu:0"):
    shrinking = ort.RunOptions()
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", shrunk)
    assert session.run(None, {"x": x}, shrinking)[0].tolist() == [[1, 0], [3, 4]]

for asked, words in (
    ({"gpu_mem_limit": 100}, "gpu_mem_limit is 100"),
    ({"gpu_external_alloc": "1234"}, "'gpu_external_alloc'"),
    ({"device": 1}, "'device'"),
):
    providers = [("CUDAExecutionProvider", asked)]
    with pytest.raises(Exception, match=words):
        ort.InferenceSession(sys.argv[1], providers=providers).run(None, {"x": x})

value = ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0)
binding = session.io_binding()
binding.bind_input("x", "cuda", 0, np.float32, value.shape(), value.data_ptr())
binding.bind_output("y", "cuda")
session.run_with_iobinding(binding)
assert binding.copy_outputs_to_cpu()[0].tolist() == [[1, 0], [3, 4]]
assert binding.get_outputs()[0].numpy().tolist() == [[1, 0], [3, 4]]

out = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, "cuda", 0)
binding.bind_ortvalue_output("y", out)
value.update_inplace(-x)
session.run_with_iobinding(binding)
assert out.numpy().tolist() == [[0, 2], [0, 0]]

session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
assert session.get_providers() == ["CPUExecutionProvider"]
session.run(None, {"x": x})
