"""Holds a session to the CPU provider until it is ended, and prints a dot for each run."""

import sys

import numpy as np
import onnxruntime
import pytest

from tests.support.onnx_graphs import assert_close, floats, model, on_card, on_cpu

cap = int(sys.argv[1])
sides = {"a": np.ones((cap >> 14, 1), np.float32), "b": np.ones((1, 4096), np.float32)}
quiet = onnxruntime.RunOptions()
quiet.log_severity_level = 4
with pytest.raises(Exception, match=r"out of memory.*--memory"):
    on_card(model("y = Add(a, b)", sides)).run(None, sides, quiet)

graph = model("h = MatMul(x, w) y = Softmax(h)", {"x": floats(8, 32)}, "y", {"w": floats(32, 16)})
session, reference = on_card(graph), on_cpu(graph)
while True:
    inputs = {"x": floats(8, 32)}
    assert_close(session.run(None, inputs), reference.run(None, inputs))
    print(end=".", flush=True)
