"""Threads make sessions on two cards, share them, and bind tensors, all at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oldflame.onnx

from tests.support.onnx_graphs import assert_close, floats, model, on_card, on_cpu

THREADS = 6
FEEDS = [{"x": floats(1 + turn % 3, 8)} for turn in range(12)]
GRAPH = model(
    "p = MatMul(x, w) s = Add(p, b) r = Relu(s) y = Softmax(r)",
    FEEDS[0],
    constants={"w": floats(8, 300), "b": floats(300)},
)
EXPECTED = [on_cpu(GRAPH).run(None, feed) for feed in FEEDS]


def run_bound(session, device, array):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", oldflame.onnx.to_card(np.array(array), device))
    oldflame.onnx.bind_output(binding, "y", device)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def work(thread):
    device = thread % 2
    own = on_card(GRAPH, device)
    for feed, expected in zip(FEEDS, EXPECTED, strict=True):
        assert_close(shared[device].run(None, feed), expected)
        assert_close(own.run(None, feed), expected)
        assert_close(run_bound(shared[device], device, feed["x"]), expected)


shared = [on_card(GRAPH, device) for device in range(2)]
with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(work, range(THREADS)))
