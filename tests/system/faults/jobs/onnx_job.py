"""A session whose runs are recorded, replayed, and then of another shape. See trial.py."""

import contextlib
import gc

import numpy as np
import oldflame.onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from trial import step, tell_holdings, tell_result

from tests.support.onnx_graphs import codes, floats, model, on_card

ERRORS = (Fail, RuntimeException, RuntimeError)
FEEDS = [{"x": floats(n, 2, 4, 4), "ids": np.arange(n)} for n in (2, 2, 3)]
# Large, small, folded and rearranged constants each reach the card by a way of their own.
GRAPH = model(
    """
    convolved = Conv <pads = [1, 1, 1, 1]> (x, filters, bias)
    active = Relu (convolved)
    flat = Flatten (active)
    matrix = DequantizeLinear (packed, scale)
    product = MatMul (flat, matrix)
    words = Gather (table, ids)
    sum = Add (product, words)
    normed = LayerNormalization (sum, gain)
    gate = Tanh (normed)
    gated = Mul (gate, normed)
    y = Softmax (gated)
    """,
    FEEDS[0],
    "y sum",
    {
        "filters": floats(4, 2, 3, 3),
        "bias": floats(4),
        "packed": codes(64, 8, dtype=np.int8),
        "scale": np.float32(0.002),
        "table": floats(10, 8),
        "gain": floats(8),
    },
)


def run(session, turn):
    tell_result(f"run {turn}", np.stack(session.run(None, FEEDS[turn])))


def run_bound(session):
    binding = session.io_binding()
    for name, array in FEEDS[0].items():
        binding.bind_ortvalue_input(name, oldflame.onnx.to_card(array))
    oldflame.onnx.bind_output(binding, "y")
    session.run_with_iobinding(binding)
    tell_result("bound", binding.copy_outputs_to_cpu()[0])


def empty_the_cache():
    """Only a request that does not fit does that."""
    with contextlib.suppress(*ERRORS):
        onnxruntime.OrtValue.ortvalue_from_shape_and_type(
            [1 << 40], np.uint8, "gpu", 0, oldflame.onnx.VENDOR_ID
        )


def job():
    if session := step(lambda: on_card(GRAPH), ERRORS):
        for turn in range(len(FEEDS)):
            step(lambda turn=turn: run(session, turn), ERRORS)
        step(lambda: run_bound(session), ERRORS)
    session = None
    gc.collect()
    empty_the_cache()
    tell_holdings()


job()
