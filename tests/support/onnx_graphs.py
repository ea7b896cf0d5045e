"""Small graphs, written in ONNX's text format, for the cases that run inside ONNX Runtime."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import oldflame.onnx
import onnx
import onnxruntime
from onnx import numpy_helper, parser

from tools.onnx_models.measure import counting

RANDOM = np.random.default_rng(0)
HALF = 3e-3  # a few roundings to float16


def floats(*shape, dtype=np.float32, scale=1.0):
    return RANDOM.normal(0, scale, shape).astype(dtype)


def codes(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 256, shape).astype(dtype)


def scalars(dtype=np.float32, **numbers):
    return {name: dtype(number) for name, number in numbers.items()}


@contextmanager
def launching():
    """Counts a block's work on the card, which must include a kernel."""
    with counting() as counts:
        yield counts
    assert counts["launches"] > 0


def stats():
    """As of the end of the last session."""
    return json.loads(Path(os.environ["OLDFLAME_STATS"]).read_text())


def model(body, inputs, outputs="y", constants=None, opset=17):
    """The inputs have the types and ranks of the arrays given, and any extents."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    proto = parser.parse_model(f"{header} main () => () {{ {body} }}")
    for name, array in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = [None] * array.ndim
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for name, array in (constants or {}).items():
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return proto.SerializeToString()


def quiet_options():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return options


def on_cpu(graph):
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def on_card(graph, device=0):
    options = quiet_options()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return oldflame.onnx.session(graph, options, device=device)


def assert_close(actual, expected, tolerance=1e-5):
    """Floats may differ by `tolerance` of the largest expected value."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        slack = tolerance * float(np.abs(theirs).max(initial=0)) if ours.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours.astype(np.float64), theirs, 0, slack, equal_nan=False)


def check(body, inputs, outputs="y", constants=None, opset=17, launches=None, tolerance=1e-5):
    """Holds a first run and a second to the CPU provider, and the second to so many launches."""
    graph = model(body, inputs, outputs, constants, opset)
    expected = on_cpu(graph).run(None, inputs)
    session = on_card(graph)
    assert_close(session.run(None, inputs), expected, tolerance)
    with launching() as counts:
        assert_close(session.run(None, inputs), expected, tolerance)
    assert launches in (None, counts["launches"]), counts
