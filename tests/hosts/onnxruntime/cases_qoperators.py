"""The QOperator forms, against the CPU provider. A code may differ by one where sums round."""

import importlib
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from tests.support.onnx_graphs import check, codes, floats, launching, model, on_card, on_cpu

A, B, OUT = "a, small, middle", "b, large, low", "large, middle"
FORMS = [
    f"QLinearAdd({A}, {B}, {OUT})",
    f"QLinearAdd({A}, {B}, large)",
    f"QLinearMul({A}, {B}, {OUT})",
    f"QLinearSigmoid({A}, fine, low)",
    f"QLinearLeakyRelu<alpha = 0.2>({A}, small, low)",
    f"QLinearSoftmax<opset = 13, axis = 1>({A}, fine, least)",
    f"QLinearSoftmax<opset = 11, axis = 2>({A}, fine, least)",
    f"QLinearGlobalAveragePool({A}, fine, middle)",
    f"QLinearGlobalAveragePool<channels_last = 1>({A}, fine, middle)",
    f"QLinearAveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>({A}, large, low)",
    f"QLinearAveragePool<kernel_shape = [2, 3], strides = [2, 1], channels_last = 1>({A}, {OUT})",
    f"QLinearConcat<axis = 1>({OUT}, {A}, a, large, low, a, {OUT})",
    f"QLinearWhere(mask, {A}, {B}, {OUT})",
    "QGemm<transB = 1, alpha = 0.5>(m, small, middle, w, each, zeros, bias, large, middle)",
    "QGemm<transA = 1>(w, small, middle, w, fine, low, , large, middle)",
]


def numbers_for(dtype):
    least = np.iinfo(dtype).min
    scales = {"fine": 1 / 256, "small": 0.0213, "large": 0.0571}
    zeros = {"least": least, "low": least + 40, "middle": least + 131}
    return (
        {name: np.float32(scale) for name, scale in scales.items()}
        | {name: dtype(zero) for name, zero in zeros.items()}
        | {"w": codes(7, 20, dtype=dtype), "zeros": codes(7, dtype=dtype)}
        | {"each": np.abs(floats(7, scale=0.002)), "bias": floats(7, scale=9000).astype(np.int32)}
    )


def check_codes(body, dtype):
    inputs = {"a": codes(2, 3, 4, 5, dtype=dtype), "b": codes(3, 1, 5, dtype=dtype)}
    inputs |= {"m": codes(9, 20, dtype=dtype), "mask": floats(4, 1) > 0}
    constants = numbers_for(dtype) | {"twice": np.float32([1, 1, 2, 2])}
    if "transA" in body:
        inputs["w"] = constants.pop("w")
    graph = model(body, inputs, constants=constants)
    (expected,), session = on_cpu(graph).run(None, inputs), on_card(graph)
    with launching():
        (actual,) = session.run(None, inputs)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert len(np.unique(expected)) > 4
    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.02


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_quantised_operator(form, dtype):
    check_codes(f"y = com.microsoft.{form}", dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_linear_resizing_of_codes(dtype):
    check_codes('y = Resize<mode = "linear">(a, , twice)', dtype)


def test_a_quantised_gemm_with_no_scale_for_its_output_gives_floats():
    body = "y = com.microsoft.QGemm<transB = 1>(m, small, middle, w, each, zeros, bias)"
    check(body, {"m": codes(9, 20)}, constants=numbers_for(np.uint8))


@pytest.mark.parametrize(
    ("rest", "outputs"), [("mask, middle, zero", "y"), ("lengths, middle, , past", "y z")]
)
def test_quantised_attention(rest, outputs):
    inputs = {"x": codes(2, 3, 16), "mask": np.int32([[1, 1, 0], [1, 1, 1]])}
    inputs |= {"lengths": np.int32([5, 7]), "past": floats(2, 2, 2, 4, 8)}
    constants = {"w": codes(16, 48, dtype=np.int8) // 2, "b": floats(48), "zero": np.int8(3)}
    body = (
        f"{outputs.replace(' ', ', ')} = com.microsoft.QAttention"
        f"<num_heads = 2, unidirectional = {int('past' in rest)}>(x, w, b, small, fine, {rest})"
    )
    check(body, inputs, outputs, numbers_for(np.uint8) | constants)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_embeddings(dtype):
    tables = {name: codes(5, 16, dtype=dtype) for name in ("words", "places", "segments")}
    tables |= {name: codes(16, dtype=dtype) for name in ("gamma", "beta")}
    check(
        "y, z = com.microsoft.QEmbedLayerNormalization(ids, mask, words, places, segments, gamma,"
        " beta, mask, small, large, fine, fine, small, low, middle, least, low, middle)",
        {"ids": np.int32([[4, 0, 2], [1, 1, 3]]), "mask": np.int32([[1, 1, 0], [1, 1, 1]])},
        "y z",
        numbers_for(dtype) | tables,
    )


NETWORK = """
    c = Conv<pads = [1, 1, 1, 1]>(x, w, b) r = Relu(c) p = MaxPool<kernel_shape = [2, 2]>(r)
    d = Conv<group = 8>(p, depthwise) s = Sigmoid(d) m = Mul(s, p) a = Add(m, d)
    l = LeakyRelu(a) u = Resize<mode = "linear">(l, , twice) q = Pad(u, pads)
    v = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(q) j = Concat<axis = 1>(v, p)
    g = GlobalAveragePool(j) f = Flatten(g) e = Gemm<transB = 1>(f, dense, b) y = Softmax(e)"""


def test_a_network_from_the_runtimes_own_quantiser(tmp_path):
    quantization = importlib.import_module("onnxruntime.quantization")
    inputs = {"x": floats(2, 3, 6, 6)}
    constants = {"w": floats(8, 3, 3, 3, scale=0.2), "b": floats(8), "dense": floats(8, 16) / 9}
    constants |= {"depthwise": floats(8, 1, 1, 1), "twice": np.float32([1, 1, 2, 2])}
    graph = model(NETWORK, inputs, "y", constants | {"pads": [0, 0, 1, 1, 0, 0, 0, 0]})
    samples = iter([inputs])
    quantization.quantize_static(
        onnx.shape_inference.infer_shapes(onnx.load_from_string(graph)),
        tmp_path / "model.onnx",
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quantization.QuantFormat.QOperator,
        per_channel=True,
        reduce_range=True,  # or the CPU provider saturates on x86 CPUs without VNNI
        activation_type=quantization.QuantType.QUInt8,
    )
    made = onnx.load(tmp_path / "model.onnx")
    assert sum(node.op_type.startswith(("QLinear", "QGemm")) for node in made.graph.node) == 11
    graph = made.SerializeToString()
    with launching():
        actual = on_card(graph).run(None, inputs)
    np.testing.assert_allclose(actual, on_cpu(graph).run(None, inputs), 0, 1 / 256)  # one code
