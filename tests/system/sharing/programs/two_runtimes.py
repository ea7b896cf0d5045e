"""Fills a cap from ggml's plug-in and from PyTorch, each with its own copy of the runtime."""

import ctypes
import json
import subprocess
import sys

import torch

libraries, oldflame = sys.argv[1:]
ggml = ctypes.CDLL(f"{libraries}/libggml.so", ctypes.RTLD_GLOBAL)


def call(name, *arguments):
    function = getattr(ggml, name)
    function.restype = ctypes.c_void_p
    return function(*(ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments))


call("ggml_backend_load_all")
kind = call("ggml_backend_dev_buffer_type", call("ggml_backend_dev_by_name", b"Oldflame0"))
buffer = call("ggml_backend_buft_alloc_buffer", kind, 100 << 20)
assert buffer
assert torch.ones(4, device="oldflame").sum().item() == 4
try:
    torch.empty(100 << 20, dtype=torch.uint8, device="oldflame")
except torch.OutOfMemoryError:
    call("ggml_backend_buffer_free", buffer)
else:
    sys.exit("each copy had a cap of its own")
held = torch.empty(100 << 20, dtype=torch.uint8, device="oldflame")
print(json.dumps(json.loads(subprocess.check_output([oldflame, "status", "--json"]))["tenants"]))
