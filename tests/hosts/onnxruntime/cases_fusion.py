"""What the provider fuses, against the CPU provider."""

import numpy as np
import pytest

from tests.support.onnx_graphs import (
    HALF,
    assert_close,
    check,
    codes,
    floats,
    launching,
    model,
    on_card,
    scalars,
)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, HALF)])
def test_a_convolution_takes_in_bias_residual_and_activation(dtype, tolerance):
    check(
        "a = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, b) s = Add(r, a) y = Relu(s)",
        {"x": floats(2, 3, 7, 6, dtype=dtype), "r": floats(2, 5, 4, 5, dtype=dtype)},
        constants={"w": floats(5, 3, 3, 3, dtype=dtype), "b": floats(5, dtype=dtype)},
        launches=1,
        tolerance=tolerance,
    )


@pytest.mark.parametrize(
    "activation",
    [
        "y = Clip(s, half, three)",
        "y = LeakyRelu<alpha = 0.1>(s)",
        "y = Tanh(s)",
        "y = HardSigmoid(s)",
        "y = HardSwish(s)",
        "g = Sigmoid(s) y = Mul(s, g)",
        "d = Div(s, root) e = Erf(d) g = Add(e, one) m = Mul(s, g) y = Mul(m, half)",
        "h = Mul(s, half) p = Pow(s, three) c = Mul(p, cubic) i = Add(s, c) u = Mul(i, slope)"
        " t = Tanh(u) g = Add(t, one) y = Mul(h, g)",
        "y = com.microsoft.FastGelu(s)",
    ],
)
def test_a_product_takes_in_bias_residual_and_activation(activation):
    numbers = scalars(half=0.5, one=1, three=3, root=2**0.5, cubic=0.044715, slope=0.7978845608)
    check(
        f"product = MatMul(x, w) biased = Add(b, product) s = Add(biased, r) {activation}",
        {"x": floats(2, 5, 9), "r": floats(2, 5, 7)},
        constants={"w": floats(9, 7), "b": floats(7), **numbers},
        launches=1,
    )


@pytest.mark.parametrize("residual", [(3, 2, 7), (4, 1, 1, 7)])
@pytest.mark.parametrize("shape", [[3, -1, 7], [6, 7, 1]])
def test_a_reshape_and_an_addend_that_stretches_the_product(shape, residual):
    check(
        "g = Gemm<alpha = 0.5, beta = 2.0, transB = 1>(x, w, b) v = Reshape(g, shape)"
        " s = Add(v, r) y = Relu(s)",
        {"x": floats(6, 9), "r": floats(*(residual if shape[-1] == 7 else residual[-1:]))},
        constants={"w": floats(7, 9), "b": floats(7), "shape": shape},
    )


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("p = MatMul(x, w) y = Add(p, b) z = MatMul(x, v)", (2, 5)),
        ("y = Gemm<transB = 1>(x, w) g = Gemm<transB = 1>(x, v, b) z = Reshape(g, to)", (6,)),
    ],
)
def test_products_of_one_input_are_joined(body, rows):
    constants = {"w": floats(16, 16), "v": floats(16, 16), "b": floats(16), "to": [2, 3, 16]}
    # One product, and a copy for each of the graph's outputs.
    check(body, {"x": floats(*rows, 16)}, "y z", constants, launches=3)


@pytest.mark.parametrize("scale", [(6, 1, 1), (5,)])
def test_a_group_norm_that_is_spelt_out(scale):
    constants = {"to": [0, 2, -1], "w": floats(*scale), "b": floats(6, 1, 1)}
    check(
        "g = Reshape(x, to) n = InstanceNormalization<epsilon = 0.1>(g, ones, zeros) s = Shape(x)"
        " r = Reshape(n, s) m = Mul(r, w) y = Add(m, b)",
        {"x": floats(2, 6, 4, 5)},
        constants=constants | scalars(ones=[1, 1], zeros=[0, 0]),
    )


def test_a_value_with_two_readers_is_not_fused_away():
    body = "p = MatMul(x, w) y = Relu(p) z = Neg(p)"
    check(body, {"x": floats(3, 4)}, "y z", {"w": floats(4, 5)}, launches=3)


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Pow(d, two)"
        " v = ReduceMean<axes = [-1]>(p) e = Add(v, tiny) r = Sqrt(e) n = Div(d, r)"
        " s = Mul(n, w) y = Add(s, b)",
        "p = Pow(x, two) v = ReduceMean<axes = [-1]>(p) e = Add(v, tiny) r = Sqrt(e)"
        " i = Div(one, r) n = Mul(x, i) y = Mul(w, n)",
    ],
)
def test_a_norm_that_is_spelt_out_is_one_launch(body):
    constants = {"w": floats(40), "b": floats(40), **scalars(one=1, two=2, tiny=1e-3)}
    check(body, {"x": floats(2, 3, 40)}, constants=constants, opset=11, launches=1)


@pytest.mark.parametrize(
    ("size", "keys_batch", "launches"), [(8, 2, 1), (6, 2, None), (8, 1, None)]
)
def test_attention_that_is_spelt_out(size, keys_batch, launches):
    check(
        "qh = Transpose<perm = [0, 2, 1, 3]>(q) kh = Transpose<perm = [0, 2, 3, 1]>(k)"
        " vh = Transpose<perm = [0, 2, 1, 3]>(v) qs = Mul(qh, scale) ks = Mul(kh, scale)"
        " s = MatMul(qs, ks) m = Add(s, mask) p = Softmax<axis = -1>(m) nan = IsNaN(p)"
        " safe = Where(nan, zero, p) o = MatMul(safe, vh) y = Transpose<perm = [0, 2, 1, 3]>(o)",
        {
            "q": floats(2, 20, 3, size),
            "k": floats(keys_batch, 7, 3, size),
            "v": floats(keys_batch, 7, 3, size),
            "mask": np.where(np.tri(20, 7, -1), 0, -np.inf).astype(np.float32),
        },
        constants=scalars(scale=0.6, zero=0),
        launches=launches,
    )


@pytest.mark.parametrize(("hidden_shape", "launches"), [((5, 1), 2), ((5, 7), None)])
def test_attention_whose_weights_are_zeroed_by_a_mask(hidden_shape, launches):
    check(
        "k = Transpose<perm = [0, 2, 1]>(keys) s = MatMul(q, k) p = Softmax(s)"
        " none = CastLike(zero, p) safe = Where(hidden, none, p) y = MatMul(safe, v)",
        {"q": floats(2, 5, 8), "keys": floats(2, 7, 8), "v": floats(2, 7, 8)}
        | {"hidden": np.resize([True, False, False], hidden_shape)},
        constants=scalars(np.float64, zero=0),
        launches=launches,
    )


def test_a_sum_of_halves_may_pass_their_range_on_the_way():
    inputs = {"x": floats(3, 50, dtype=np.float16, scale=900)}
    body = "p = Mul(x, x) s = ReduceSum(p, last) y = Sqrt(s)"
    session = on_card(model(body, inputs, constants={"last": [1]}))
    expected = np.linalg.norm(inputs["x"].astype(float), axis=1, keepdims=True)
    with launching():
        assert_close(session.run(None, inputs), [expected.astype(np.float16)], 1e-3)


def test_a_cache_that_is_extended_between_transposes_is_copied_once():
    check(
        "t = Transpose<perm = [0, 2, 1, 3]>(past) c = Concat<axis = 1>(t, new)"
        " y = Transpose<perm = [0, 2, 1, 3]>(c) z = ReduceSum(c)",
        {"past": floats(1, 3, 5, 4), "new": floats(1, 1, 3, 4)},
        "y z",
        launches=2,
    )


def test_shape_arithmetic_launches_nothing():
    check(
        "s = Shape(x) rows = Gather(s, first) columns = Gather(s, second) all = Mul(rows, columns)"
        " half = Div(all, two) to = Concat<axis = 0>(two, half) v = Reshape(x, to) y = Neg(v)",
        {"x": floats(3, 4)},
        constants={"first": [0], "second": [1], "two": [2]},
        launches=1,
    )


@pytest.mark.parametrize(
    "product",
    [
        "p = MatMul(x, w)",
        "p = Gemm(x, w)",
        "i = Unsqueeze(x, first) p = Conv(i, taps)",
        "p = com.microsoft.DynamicQuantizeMatMul(x, bytes, low)",
        "q = QuantizeLinear(x, low) d = DequantizeLinear(q, low) e = DequantizeLinear(bytes, low)"
        " p = MatMul(d, e)",
    ],
)
def test_a_clip_with_crossed_bounds_gives_the_upper_one(product):
    inputs = {"x": floats(8, 8)}
    constants = {"w": floats(8, 8), "taps": floats(4, 8, 3), "bytes": codes(8, 8), "first": [0]}
    constants |= scalars(low=0.7, high=0.5)
    graph = model(f"{product} y = Clip(p, low, high)", inputs, "y", constants)
    session = on_card(graph)
    with launching():
        assert set(session.run(None, inputs)[0].flat) == {0.5}
