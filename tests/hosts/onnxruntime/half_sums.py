"""Multiplies halves at sizes for which a P100 would find half2 faster than sums in FP32."""

import numpy as np

from tests.support.onnx_graphs import floats, model, on_card, on_cpu

SHAPES = {"MatMul": [(1024, 512), (512, 1024)], "Conv": [(1, 512, 32, 32), (1024, 512, 1, 1)]}

for operator, (x, w) in SHAPES.items():
    inputs = {"x": floats(*x, dtype=np.float16), "w": floats(*w, dtype=np.float16)}
    graph = model(f"y = {operator}(x, w)", inputs)
    ours, theirs = (run(graph).run(None, inputs)[0] for run in (on_card, on_cpu))
    # Both round once, and so differ only where a sum lies next to a tie. With half2, most differ.
    assert np.mean(ours == theirs) > 0.99, operator
