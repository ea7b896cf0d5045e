"""Tensors pass between PyTorch and ONNX Runtime on the card. Its model is y = Relu(x)."""

import sys

import numpy as np
import onnxruntime as ort
import pytest
import torch

session = ort.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
start = torch.tensor([[1.0, -2], [3, 4]])

# By their addresses, with PyTorch's work still queued.
x, y = start.cuda() * 2, torch.empty(2, 2, device="cuda")
binding = session.io_binding()
binding.bind_input("x", x.device.type, x.device.index, np.float32, x.shape, x.data_ptr())
binding.bind_output("y", y.device.type, y.device.index, np.float32, y.shape, y.data_ptr())
session.run_with_iobinding(binding)
assert (y + 1).tolist() == [[3, 1], [7, 9]]

# By DLPack. Older releases have it in the native class alone.
x = start.cuda() * 3
if hasattr(ort.OrtValue, "from_dlpack"):
    lent = ort.OrtValue.from_dlpack(x)
else:
    lent = ort.OrtValue(ort.capi._pybind_state.OrtValue.from_dlpack(x.__dlpack__(), False))
assert (lent.data_ptr(), lent.device_name()) == (x.data_ptr(), "cuda")
assert lent.numpy().tolist() == [[3, -6], [9, 12]]
binding.bind_ortvalue_input("x", lent)
binding.bind_output("y", "cuda")
session.run_with_iobinding(binding)
(result,) = binding.get_outputs()
y = torch.from_dlpack(result if hasattr(result, "__dlpack__") else result._ortvalue)
assert (y.data_ptr(), y.device) == (result.data_ptr(), torch.device("cuda:0"))
assert y.tolist() == [[3, 0], [9, 12]]

# PyTorch writes to ONNX Runtime's memory, which the next run reads.
y.sub_(5)
binding.bind_ortvalue_input("x", result)
binding.bind_output("y")
session.run_with_iobinding(binding)
assert binding.copy_outputs_to_cpu()[0].tolist() == [[0, 0], [4, 7]]

# What an idle session holds is PyTorch's for the asking.
session = ort.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
session.run(None, {"x": np.ones((1024, 1024), "f")})
free = torch.cuda.mem_get_info()[0]
assert torch.empty(free + (4 << 20), dtype=torch.uint8, device="cuda").is_cuda
with pytest.raises(torch.OutOfMemoryError):
    torch.empty(free + (32 << 20), dtype=torch.uint8, device="cuda")
