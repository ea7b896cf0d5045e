"""Each option of a session, a provider or a run that can concern us is honoured or refused."""

import numpy as np
import oldflame.onnx
import onnx
import onnxruntime
import pytest
from onnxruntime import OrtValue

from tests.support.onnx_graphs import (
    assert_close,
    codes,
    floats,
    launching,
    model,
    on_cpu,
    quiet_options,
)
from tools.onnx_models.measure import card_bytes, counting

X = {"x": floats(3, 16)}
LAYER = "p = MatMul(x, w) y = Add(p, b)"
OWN, OTHER = ({"w": floats(16, 16), "b": floats(16)} for _ in range(2))
GRAPH = model(LAYER, X, "y", OWN)


def options_with(entries):
    options = quiet_options()
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


def run_on_card(graph, options, inputs=X, run_options=None):
    """Gives the outputs, and the number of launches."""
    session = oldflame.onnx.session(graph, options)
    with launching() as counts:
        outputs = session.run(None, inputs, run_options)
    return outputs, counts["launches"]


def assert_gives_layer_of(weights, graph, options, run_options=None):
    outputs, _ = run_on_card(graph, options, X, run_options)
    assert_close(outputs, [X["x"] @ weights["w"] + weights["b"]])


def with_weights_as_inputs(graph):
    proto = onnx.load_from_string(graph)
    for name, array in OWN.items():
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, array.shape))
    return proto.SerializeToString()


def test_added_initializers_replace_the_models():
    options = quiet_options()
    values = {name: OrtValue.ortvalue_from_numpy(array) for name, array in OTHER.items()}
    for name, value in values.items():
        options.add_initializer(name, value)
    for _ in range(2):
        assert_gives_layer_of(OTHER, GRAPH, options)


def test_an_added_initializer_reaches_a_branch():
    body = """y = If<then_branch = yes () => (float[n, 16] t) { t = MatMul(x, w) },
                     else_branch = no () => (float[n, 16] e) { e = Neg(x) }>(flag)"""
    inputs = X | {"flag": np.array(True)}
    options, value = quiet_options(), OrtValue.ortvalue_from_numpy(OTHER["w"])
    options.add_initializer("w", value)
    outputs, _ = run_on_card(model(body, inputs, "y", OWN), options, inputs)
    assert_close(outputs, [X["x"] @ OTHER["w"]])


ADD = onnxruntime.SessionOptions.add_initializer


@pytest.mark.parametrize(
    ("add", "graph", "array", "words"),
    [
        (ADD.__wrapped__, GRAPH, OTHER["w"], r"'w'.*import oldflame\.onnx before"),
        (ADD, GRAPH, floats(16, 8), r"'w'.*\[16, 8\].*\[16, 16\]"),
        (ADD, with_weights_as_inputs(GRAPH), OTHER["w"], r"'w'.*Feed it as an input"),
    ],
    ids=["as from C", "another shape", "also an input"],
)
def test_an_added_initializer_that_cannot_be_used_is_refused(add, graph, array, words):
    options, value = quiet_options(), OrtValue.ortvalue_from_numpy(array)
    add(options, "w", value)
    with pytest.raises(Exception, match=words):
        oldflame.onnx.session(graph, options)


def test_external_initializers_replace_the_files(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(GRAPH), path, save_as_external_data=True, size_threshold=0)
    assert_gives_layer_of(OWN, path, quiet_options())
    options = quiet_options()
    values = [OrtValue.ortvalue_from_numpy(array) for array in OTHER.values()]
    options.add_external_initializers(list(OTHER), values)
    assert_gives_layer_of(OTHER, path, options)


def test_an_adapter_replaces_weights_for_one_run(tmp_path):
    path = str(tmp_path / "adapter")
    values = {name: OrtValue.ortvalue_from_numpy(array) for name, array in OTHER.items()}
    written = onnxruntime.AdapterFormat()
    written.set_parameters(values)
    written.export_adapter(path)
    adapter, adapted = onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    adapter.Load(path)
    adapted.add_active_adapter(adapter)
    session = oldflame.onnx.session(with_weights_as_inputs(GRAPH), quiet_options())
    for weights, run_options in ((OWN, None), (OTHER, adapted), (OWN, None)):
        with launching():
            assert_close(session.run(None, X, run_options), [X["x"] @ weights["w"] + weights["b"]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("execution_mode", onnxruntime.ExecutionMode.ORT_PARALLEL),
        ("execution_order", onnxruntime.ExecutionOrder.PRIORITY_BASED),
        ("graph_optimization_level", onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL),
        ("enable_cpu_mem_arena", False),
        ("enable_mem_pattern", False),
        ("enable_mem_reuse", False),
        ("use_deterministic_compute", True),
        ("session.disable_prepacking", "1"),
        ("session.use_env_allocators", "1"),
        ("session.use_device_allocator_for_initializers", "1"),
    ],
)
def test_options_of_the_runtime_leave_results_alone(name, value):
    options = options_with({name: value} if "." in name else {})
    if "." not in name:
        setattr(options, name, value)
    assert_gives_layer_of(OWN, GRAPH, options)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("ep.oldflameexecutionprovider.use_tf64", "1", "has no option 'use_tf64'"),
        ("ep.oldflameexecutionprovider.gpu_mem_limit", "2GB", "whole number of bytes"),
        ("ep.oldflameexecutionprovider.gpu_mem_limit", "1000", "gpu_mem_limit is 1000"),
        ("session.resource_cuda_partitioning_settings", "1,nodes.csv", "cannot divide a model"),
        ("session.disable_model_compile", "1", "(?i)compil"),
        ("ep.context_enable", "1", "cannot save a compiled model"),
    ],
)
def test_what_cannot_be_honoured_is_refused(key, value, words):
    with pytest.raises(Exception, match=words):
        oldflame.onnx.session(GRAPH, options_with({key: value}))


def test_an_optimised_model_cannot_be_saved(tmp_path):
    options = quiet_options()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    with pytest.raises(Exception, match="compiled nodes"):
        oldflame.onnx.session(GRAPH, options)


def test_qdq_nodes_stay_apart_on_request():
    graph = model(
        "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) e = DequantizeLinear(w, s)"
        " y = MatMul(d, e)",
        X,
        constants={"w": codes(16, 16), "s": np.float32(0.02)},
    )
    for disabled, expected in (("0", 2), ("1", 3)):
        outputs, launches = run_on_card(
            graph, options_with({"session.disable_quant_qdq": disabled})
        )
        assert_close(outputs, on_cpu(graph).run(None, X))
        assert launches == expected


# Its intermediate value takes 4 KiB for each row, of which few are read.
WIDE = model(
    "p = Pad(x, pads) s = Slice(p, zero, one) y = Neg(s)",
    {"x": floats(1, 1)},
    constants={"pads": [0, 0, 0, 1023], "zero": [0], "one": [1]},
)


def test_a_memory_limit_covers_a_runs_own_memory():
    limit = {"ep.oldflameexecutionprovider.gpu_mem_limit": str(1 << 20)}
    session = oldflame.onnx.session(WIDE, options_with(limit))
    for _ in range(2):
        with pytest.raises(Exception, match=r"out of memory.*gpu_mem_limit is 1048576"):
            session.run(None, {"x": floats(300, 1)})
        assert session.run(None, {"x": np.ones((30, 1), "f")})[0][0, 0] == -1


def test_a_run_gives_its_memory_back_on_request():
    shrinking = onnxruntime.RunOptions()
    shrinking.add_run_config_entry("oldflame.enable_memory_arena_shrinkage", "1")
    session = oldflame.onnx.session(WIDE, quiet_options())
    held = []
    for run_options in (shrinking, None, shrinking, None):
        x = floats(8, 1)
        assert session.run(None, {"x": x}, run_options)[0][0, 0] == -x[0, 0]
        held.append(card_bytes())
    assert held[0] == held[2] <= min(held[1], held[3]) - (2 << 20)


def test_a_terminated_run_launches_nothing():
    session, stopped = oldflame.onnx.session(GRAPH, quiet_options()), onnxruntime.RunOptions()
    stopped.terminate = True
    with counting() as counts, pytest.raises(Exception, match="terminate"):
        session.run(None, X, stopped)
    assert counts["launches"] == 0
