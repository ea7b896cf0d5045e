"""Sessions share one card's memory. The machine has two cards of 512 MiB."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oldflame.onnx
import onnxruntime
import pytest

from tests.support.onnx_graphs import floats, launching, model, on_card, quiet_options, stats
from tools.onnx_models.measure import card_bytes, emulator

MIB = 1 << 20
# Its intermediate value takes a MiB for each row.
WIDE = model(
    "p = Pad(x, pads) s = Slice(p, zero, one, one) y = Neg(s)",
    {"x": floats(1, 1, dtype=np.float64)},
    constants={"pads": [0, 0, 0, MIB // 8 - 1], "zero": [0], "one": [1]},
)


def run_in(session, mebibytes, run_options=None):
    x = floats(mebibytes, 1, dtype=np.float64)
    with launching():
        assert (session.run(None, {"x": x}, run_options)[0] == -x).all()


def on_the_card(size):
    oldflame.onnx.devices()
    return onnxruntime.OrtValue.ortvalue_from_shape_and_type(
        [size], np.uint8, "gpu", 0, oldflame.onnx.VENDOR_ID
    )


@pytest.fixture
def baseline():
    """The card's memory in use with no session, and with nothing cached.

    The driver counts in pages of 2 MiB. One is held for the small tensors, which share it.
    """
    gc.collect()
    small = on_the_card(1)
    shrinking = onnxruntime.RunOptions()
    shrinking.add_run_config_entry("oldflame.enable_memory_arena_shrinkage", "1")
    run_in(on_card(WIDE), 1, shrinking)
    yield card_bytes()
    del small


def fill_the_card_but_for(mebibytes):
    driver, context = emulator(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    return on_the_card(free.value - mebibytes * MIB)


def test_five_sessions_hold_their_weights_and_the_largest_scratch(baseline):
    needs = (3, 4, 8, 5, 6)
    sessions = [on_card(WIDE) for _ in needs]
    for _ in range(2):
        for session, need in zip(sessions, needs, strict=True):
            run_in(session, need)
            assert card_bytes() <= baseline + (max(needs) + 2.1) * MIB
    del sessions[2]
    assert card_bytes() <= baseline + (6 + 2.1) * MIB
    del sessions, session
    assert card_bytes() <= baseline + MIB / 10


def test_sessions_that_alternate_are_replayed(baseline):
    before = stats()["replays"]
    small, large = on_card(WIDE), on_card(WIDE)
    for _ in range(4):
        run_in(small, 1)
        run_in(large, 3)
    del small, large
    assert stats()["replays"] >= before + 4


def test_an_idle_sessions_scratch_goes_to_weights_tensors_and_outputs(baseline):
    filler = fill_the_card_but_for(14)
    idle = on_card(WIDE)
    run_in(idle, 8)
    weights = {"w": np.ones((1024, 2048), "f")}
    on_card(model("y = MatMul(x, w)", {"x": floats(1, 8)}, constants=weights))

    run_in(idle, 8)
    assert on_the_card(8 * MIB).data_ptr() != 0

    spread = on_card(model("y = Expand(x, to)", {"x": floats(1), "to": np.array([1])}))
    spread.run(None, {"x": floats(1), "to": np.array([2])})
    run_in(idle, 8)
    (y,) = spread.run(None, {"x": np.ones(1, "f"), "to": np.array([5 * MIB // 4])})
    assert (y == 1).all()
    del filler


def test_a_memory_limit_is_the_sessions_own_though_the_arena_is_larger(baseline):
    options = quiet_options()
    options.add_session_config_entry("ep.oldflameexecutionprovider.gpu_mem_limit", str(3 * MIB))
    limited, free = oldflame.onnx.session(WIDE, options), on_card(WIDE)
    run_in(limited, 2)
    assert card_bytes() <= baseline + 3 * MIB
    run_in(free, 5)
    run_in(limited, 2)
    with pytest.raises(Exception, match="gpu_mem_limit is 3145728"):
        run_in(limited, 4)


def test_the_option_for_cudas_arena_gives_the_memory_back(baseline):
    shrinking = onnxruntime.RunOptions()
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0;gpu:0")
    session = on_card(WIDE)
    run_in(session, 3, shrinking)
    assert card_bytes() <= baseline + MIB / 10
    run_in(session, 1)
    assert card_bytes() <= baseline + 2.1 * MIB


def test_threads_share_the_arena_while_it_grows_and_shrinks():
    graph = model("a = Sin(x) b = Softmax(a) c = Softmax(x) y = Add(b, c)", {"x": floats(1, 8)})
    sessions = [on_card(graph) for _ in range(3)]
    shrinking = onnxruntime.RunOptions()
    shrinking.add_run_config_entry("oldflame.enable_memory_arena_shrinkage", "1")
    feeds = [floats(1 + 40 * (i % 2), 8) for i in range(60)]

    def work(i):
        session = sessions[i % 3] if i % 11 else on_card(graph)
        return session.run(None, {"x": feeds[i]}, None if i % 13 else shrinking)[0]

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    with ThreadPoolExecutor(6) as pool, launching():
        for y, x in zip(pool.map(work, range(60)), feeds, strict=True):
            np.testing.assert_allclose(y, softmax(np.sin(x)) + softmax(x), atol=1e-5)
