"""How sessions behave. The machine has two cards of 512 MiB."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oldflame.onnx
import onnxruntime
import pytest
from oldflame import libraries

from tests.support.onnx_graphs import (
    assert_close,
    check,
    floats,
    launching,
    model,
    on_card,
    on_cpu,
    quiet_options,
    stats,
)
from tools.onnx_models.measure import card_bytes, counting

WEIGHTS = {"w": floats(8, 40), "v": floats(40, 8)}
LAYERS = model("a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)", {"x": floats(1, 8)}, "y", WEIGHTS)


def assert_runs(session, graph=LAYERS, **inputs):
    with launching():
        assert_close(session.run(None, inputs), on_cpu(graph).run(None, inputs))


def test_unchanged_shapes_replay_and_allocate_nothing():
    before = stats()["replays"]
    session = on_card(LAYERS)
    assert_runs(session, x=floats(3, 8))
    held = card_bytes()
    for _ in range(4):
        assert_runs(session, x=floats(3, 8))
    assert card_bytes() == held
    del session
    assert stats()["replays"] == before + 4


def test_a_run_waits_for_the_library_whose_memory_is_bound():
    """As PyTorch does, the library uploads on a stream of its own."""
    session = on_card(LAYERS)
    x = floats(3, 8)
    cuda = ctypes.CDLL(str(libraries.folder() / "liboldflame-emulator.so"))
    context, stream, address = (ctypes.c_void_p() for _ in range(3))
    size = ctypes.c_size_t(x.nbytes)
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
    assert cuda.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    assert cuda.cuMemcpyHtoDAsync_v2(address, ctypes.c_void_p(x.ctypes.data), size, stream) == 0
    assert cuda.cuCtxPopCurrent_v2(None) == 0

    binding = session.io_binding()
    card = oldflame.onnx.memory_of()._get_c_device()
    binding._iobinding.bind_input("x", card, np.float32, x.shape, address.value)
    binding.bind_output("y")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), on_cpu(LAYERS).run(None, {"x": x}))


def test_shapes_may_change_and_return():
    session = on_card(LAYERS)
    for rows in (3, 70, 3, 70, 70, *range(1, 20), 3):
        assert_runs(session, x=floats(rows, 8))
    assert session.run(None, {"x": floats(0, 8)})[0].shape == (0, 8)


def test_an_input_that_gives_a_shape_is_not_replayed_stale():
    graph = model("v = Reshape(x, to) y = Softmax(v)", {"x": floats(12), "to": np.array([3, 4])})
    session = on_card(graph)
    for shape in ([3, 4], [3, 4], [2, 6], [2, 6], [2, 6], [3, 4]):
        assert_runs(session, graph, x=floats(12), to=np.array(shape))


def test_shapes_that_depend_on_data():
    graph = model("r = Relu(x) y = NonZero(r)", {"x": floats(5, 7)})
    session = on_card(graph)
    for _ in range(3):
        assert_runs(session, graph, x=floats(5, 7))


def test_concurrent_runs_of_two_sessions():
    sessions = [on_card(LAYERS), on_card(LAYERS)]
    feeds = [{"x": floats(1 + i % 3, 8)} for i in range(48)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda i: sessions[i % 2].run(None, feeds[i]), range(48)))
    cpu = on_cpu(LAYERS)
    for result, inputs in zip(results, feeds, strict=True):
        assert_close(result, cpu.run(None, inputs))


def test_the_chosen_card_does_the_work():
    before = stats()["launches_by_card"]
    assert_runs(on_card(LAYERS, device=1), x=floats(3, 8))
    after = stats()["launches_by_card"]
    second = oldflame.onnx.devices()[1].ep_metadata["pci_bus_id"]
    assert [card for card in after if after[card] != before.get(card, 0)] == [second]
    with pytest.raises(ValueError, match="from 0 to 1"):
        oldflame.onnx.session(LAYERS, device=2)


def test_options_serve_many_sessions_of_one_card():
    options = quiet_options()
    for _ in range(2):
        assert_runs(oldflame.onnx.session(LAYERS, options, device=1), x=floats(3, 8))
    with pytest.raises(ValueError, match=r"belong to card 1.*new SessionOptions"):
        oldflame.onnx.session(LAYERS, options, device=0)


def test_a_device_id_that_is_not_the_given_device_is_refused():
    options = quiet_options()
    options.add_provider_for_devices(oldflame.onnx.devices()[:1], {"device_id": "1"})
    with pytest.raises(Exception, match="device_id is '1', but the session was given device 0"):
        onnxruntime.InferenceSession(LAYERS, options, enable_fallback=False)


@pytest.mark.parametrize("device", [0, 1])
def test_bound_outputs_stay_on_the_card_and_feed_the_next_run(device):
    session, cpu = on_card(LAYERS, device), on_cpu(LAYERS)
    expected = floats(3, 8)
    value = oldflame.onnx.to_card(expected, device)
    for _ in range(3):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        oldflame.onnx.bind_output(binding, "y", device)
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
        (expected,) = cpu.run(None, {"x": expected})
        assert value.device_name() != "cpu"
    assert_close(binding.copy_outputs_to_cpu(), [expected])


def test_a_tensor_on_one_card_feeds_a_session_on_the_other():
    """It is larger than all the pieces of a staged copy together."""
    x = floats(2300, 1000)
    graph = model("y = Gather(x, rows)", {"x": x}, constants={"rows": [0, 600, 2299]})
    for device in (0, 1):
        session, value = on_card(graph, device), oldflame.onnx.to_card(x, 1 - device)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y")
        with launching():
            session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu(), [x[[0, 600, 2299]]], 0)


def test_a_cache_bound_as_input_and_output_is_updated_in_place():
    step = {"x": floats(1, 1, 48), "last": np.zeros(1, np.int32), "total": np.array(1, np.int32)}
    caches = {name: np.zeros((1, 1, 4, 16), np.float32) for name in ("keys", "values")}
    graph = model(
        "y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>"
        "(x, , , keys, values, last, total)",
        step | caches,
        "y k v",
    )
    session, cpu = on_card(graph), on_cpu(graph)
    shared = [oldflame.onnx.to_card(cache) for cache in caches.values()]
    for held in range(4):
        step = {"x": floats(1, 1, 48), "last": np.array([held], np.int32)}
        step["total"] = np.array(held + 1, np.int32)
        binding = session.io_binding()
        for name, array in step.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("y")
        for past, present, value in zip(caches, "kv", shared, strict=True):
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value)
        with counting() as counts:
            session.run_with_iobinding(binding)
        expected = cpu.run(None, step | caches)
        assert_close(binding.copy_outputs_to_cpu(), expected)
        caches = dict(zip(caches, expected[1:], strict=True))
    assert counts["launches"] == 3  # the new key, the new value, and attention


def test_a_graph_is_split_with_the_cpu_which_is_named_once(capfd):
    graph = model(
        "a = Tanh(x) d = Det(a) b = Mul(a, d) e = Det(b) y = Add(b, e)", {"x": floats(3, 3)}
    )
    session = oldflame.onnx.session(graph, quiet_options())
    for _ in range(3):
        # Far from singular, or the determinants would magnify every rounding.
        assert_runs(session, graph, x=floats(3, 3, scale=0.2) + np.eye(3, dtype="f"))
    del session
    assert stats()["fallbacks"] == {"Det": 6}
    assert capfd.readouterr().err.count("Det") == 1


def test_if_and_loop_keep_their_branches_on_the_card():
    body = """
        y = Loop<body = step (int64 i, bool go, float[n, 8] state) => (bool on, float[n, 8] next) {
            on = Identity(go)
            next = If<
                then_branch = yes () => (float[n, 8] t) { h = MatMul(state, w) t = MatMul(h, v) },
                else_branch = no () => (float[n, 8] e) { e = Tanh(state) }>(flag)
        }>(count, always, x)"""
    for flag in (True, False):
        inputs = {"x": floats(2, 8), "flag": np.array(flag), "count": np.array(3)}
        check(body, inputs, constants=WEIGHTS | {"always": True})


def test_scan_along_an_inner_axis():
    body = """
        z, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = step (float[n] sum, float[n] item) => (float[n] next, float[n] out) {
                next = Add(sum, item) out = Tanh(next) }>(start, x)"""
    check(body, {"start": floats(3), "x": floats(3, 4)}, "y z")


def test_a_wrong_shape_is_an_ordinary_error():
    session = on_card(LAYERS)
    for _ in range(2):
        with pytest.raises(Exception, match=r"MatMul node.*\[3, 7\] and \[8, 40\]") as error:
            session.run(None, {"x": floats(3, 7)})
        assert error.type.__module__.startswith("onnxruntime")
        assert_runs(session, x=floats(3, 8))


def test_a_token_outside_the_table_is_an_error_even_in_a_replay():
    graph = model("y = Gather(w, ids)", {"ids": np.array([1, 2])}, constants=WEIGHTS)
    session = on_card(graph)
    for _ in range(2):
        with pytest.raises(Exception, match="index 8 is outside an axis of 8"):
            session.run(None, {"ids": np.array([1, 8])})
        assert_runs(session, graph, ids=np.array([7, -8]))


# What follows `i = Neg(n)`, with good values for `i` and a bad one.
INDEXED = {
    "y = Gather(x, i)": ([3, -4], 4),
    "y = Gather<axis = 2>(x, i)": ([3, -4], -5),
    "j = Reshape(i, cube) y = GatherElements(x, j)": ([3, -4], 4),
    "j = Reshape(i, pair) y = GatherND(x, j)": ([3, -2], 2),
    "j = Reshape(i, cube) u = Cast<to = 1>(j) y = ScatterElements(x, j, u)": ([3, -4], 4),
    "j = Reshape(i, pair) y = ScatterND(x, j, row)": ([3, -2], -3),
    "y = ReverseSequence(x, i)": ([1, 4], 5),
    "j = Cast<to = 6>(i) y = RNN<hidden_size = 4>(x, w, w, , j)": ([1, 4], 5),
    "r = Reshape(x, tokens) j = Reshape(i, pair)"
    " y = com.microsoft.RotaryEmbedding(r, j, table, table)": ([0, 2], -1),
    "r = Reshape(x, image) y = RoiAlign(r, boxes, i)": ([0, 1], 2),
}


@pytest.mark.parametrize("body", INDEXED)
def test_a_computed_index_out_of_range_is_an_error_even_in_a_replay(body):
    good, bad = INDEXED[body]
    shapes = {"cube": [1, 1, 2], "pair": [1, 2], "tokens": [1, 2, 16], "image": [2, 1, 4, 4]}
    numbers = {"row": floats(1, 4), "w": floats(1, 4, 4), "table": floats(3, 4)}
    constants = shapes | numbers | {"boxes": np.float32([[0, 0, 2, 2], [1, 1, 3, 3]])}
    inputs = {"x": floats(4, 2, 4), "n": -np.array(good)}
    graph = model(f"i = Neg(n) {body}", inputs, "y", constants)
    before = stats()["replays"]
    session = on_card(graph)
    for _ in range(2):
        with pytest.raises(
            Exception, match=rf"INVALID_ARGUMENT.* node .* {bad} is outside an axis"
        ):
            session.run(None, inputs | {"n": -np.array([good[0], bad])})
        assert_runs(session, graph, **inputs)
    del session
    assert stats()["replays"] == before + 3


def test_a_constant_index_out_of_range_is_an_error():
    """There are too many to be kept on the host."""
    graph = model("y = Gather(x, i)", {"x": floats(1)}, constants={"i": np.arange(99)})
    session = on_card(graph)
    assert_runs(session, graph, x=floats(99))
    with pytest.raises(Exception, match="index 98 is outside an axis of 98"):
        session.run(None, {"x": floats(98)})


@pytest.mark.parametrize("end", ["y = ReduceMax(b)", "y = Identity(b)"])
def test_out_of_memory_is_an_ordinary_error(end):
    graph = model(f"a = Expand(x, to) b = Exp(a) {end}", {"x": floats(4), "to": np.array([1, 1])})
    session = on_card(graph)
    for _ in range(2):
        with pytest.raises(Exception, match=r"(?i)memory") as error:
            session.run(None, {"x": floats(4), "to": np.array([1 << 26, 4])})
        assert error.type.__module__.startswith("onnxruntime")
        assert_runs(session, graph, x=floats(4), to=np.array([5, 4]))


def test_weights_that_do_not_fit_are_an_ordinary_error():
    assert_runs(on_card(LAYERS), x=floats(3, 8))
    before = card_bytes()
    body = "w = ConstantOfShape(size) p = Pad(w, pads) y = Add(x, p)"
    constants = {"size": [1 << 28], "pads": [1, 1]}
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with pytest.raises(Exception, match=r"(?i)memory") as error:
        oldflame.onnx.session(model(body, {"x": floats(1)}, "y", constants), options)
    assert error.type.__module__.startswith("onnxruntime")
    assert card_bytes() <= before
    assert_runs(on_card(LAYERS), x=floats(3, 8))


def test_a_session_gives_its_weights_back():
    graph = model("y = MatMul(x, w)", {"x": floats(1, 8)}, constants={"w": floats(1024, 2048)})
    assert_runs(on_card(LAYERS), x=floats(3, 8))
    before = card_bytes()
    session = on_card(graph)
    assert card_bytes() == before + (8 << 20)
    del session
    assert card_bytes() == before


def test_options_can_serve_two_sessions():
    options = onnxruntime.SessionOptions()
    for _ in range(2):
        assert_runs(oldflame.onnx.session(LAYERS, options), x=floats(3, 8))
