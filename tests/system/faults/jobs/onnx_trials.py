"""Forks onnx_job.py before it imports ONNX Runtime, which would hang at exit in a forked child."""

import importlib

from trial import run_each

for slow_to_import in ("numpy", "onnx", "onnx.parser"):
    importlib.import_module(slow_to_import)
run_each(lambda: importlib.import_module("onnx_job"))
