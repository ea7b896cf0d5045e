"""Fusions, and the operators that the node tests leave out, against the CPU provider."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.onnx_graphs import (
    RANDOM,
    assert_close,
    check,
    codes,
    floats,
    model,
    on_card,
    on_cpu,
)
from tools.onnx_models.measure import counting

HALF = 3e-3  # a few roundings to float16
BYTE_ACTIVATIONS = 1.5e-2  # DP4A rounds them to one part in 254 of a block's largest


def scalars(dtype=np.float32, **numbers):
    return {name: dtype(number) for name, number in numbers.items()}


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


FUSED = {
    "skip norm": (
        "y, , , z = com.microsoft.SkipLayerNormalization<epsilon = 0.001>(x, x, g, b, g)",
        "y z",
    ),
    "skip rms": (
        "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.001>(x, x, g)",
        "y",
    ),
    "rms": ("y = SimplifiedLayerNormalization<epsilon = 0.001>(x, g)", "y"),
    "bias gelu": ("y = com.microsoft.BiasGelu(x, b)", "y"),
    "quick gelu": ("y = com.microsoft.QuickGelu(x)", "y"),
    "fused matmul": ("y = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(x, x)", "y"),
    "fused gemm": (
        'y = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2, transB = 1>'
        "(w, w, b)",
        "y",
    ),
    "fused conv": (
        'y = com.microsoft.FusedConv<activation = "Clip", activation_params = [-1.0, 2.0]>'
        "(x, taps)",
        "y",
    ),
    "embedding": (
        "y, z = com.microsoft.EmbedLayerNormalization(ids, mask, w2, w2, w2, g, b, mask)",
        "y z",
    ),
    "attention": ("y = com.microsoft.Attention<num_heads = 2>(x, w, b3, mask)", "y"),
    "attention by lengths": ("y = com.microsoft.Attention<num_heads = 2>(x, w, b3, lengths)", "y"),
    "attention with a past": (
        "y, z = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b3, , both)",
        "y z",
    ),
    "heads": ("y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, b3, mask)", "y"),
    "heads with a past": (
        "y, k, v = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>"
        "(x, x, x, , , , past, past)",
        "y k v",
    ),
    "rotary": ("y = com.microsoft.RotaryEmbedding(x, positions, cos, sin)", "y"),
    "rotary from a start": (
        "y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, start, cos, sin)",
        "y",
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_the_optimisers_operators(name):
    body, outputs = FUSED[name]
    inputs = {
        "x": floats(2, 3, 16),
        "w": floats(16, 48, scale=0.3),
        "ids": np.array([[3, 1, 4], [1, 5, 0]], np.int32),
        "mask": np.array([[1, 1, 1], [1, 1, 0]], np.int32),
        "lengths": np.array([3, 2], np.int32),
        "past": floats(2, 2, 4, 8),
        "both": floats(2, 2, 2, 4, 8),
        "positions": np.array([[0, 1, 2], [5, 3, 4]]),
        "start": np.array([2]),
    }
    shapes = {"g": [16], "b": [16], "b3": [48], "w2": [6, 16], "taps": [4, 3, 2]}
    shapes |= {"cos": [6, 4], "sin": [6, 4]}
    check(body, inputs, outputs, {name: floats(*shape) for name, shape in shapes.items()})


GROUP_NORM = (
    "t = Transpose<perm = [0, 3, 1, 2]>(z) n = GroupNormalization<num_groups = 2>(t, g, b)"
    " u = Transpose<perm = [0, 2, 3, 1]>(n)"
)
SPELT_OUT = {
    "y = com.microsoft.GroupNorm<groups = 2, activation = 1>(x, g, b)": (
        f"z = Identity(x) {GROUP_NORM} s = Sigmoid(u) y = Mul(u, s)"
    ),
    "y = com.microsoft.SkipGroupNorm<groups = 2, activation = 0>(x, g, b, x, g)": (
        f"a = Add(x, x) z = Add(a, g) {GROUP_NORM} y = Identity(u)"
    ),
    "y = com.microsoft.NhwcConv<pads = [1, 0, 1, 0]>(x, w, b)": (
        "t = Transpose<perm = [0, 3, 1, 2]>(x) v = Transpose<perm = [0, 3, 1, 2]>(w)"
        " c = Conv<pads = [1, 0, 1, 0]>(t, v, b) y = Transpose<perm = [0, 2, 3, 1]>(c)"
    ),
    "y = com.microsoft.BiasAdd(rows, b, rows)": "a = Add(rows, b) y = Add(a, rows)",
    "y = com.microsoft.BiasSplitGelu(rows, b)": (
        "a = Add(rows, b) l, r = Split<axis = 2, num_outputs = 2>(a) e = Gelu(r) y = Mul(l, e)"
    ),
}


@pytest.mark.parametrize("body", SPELT_OUT)
def test_diffusion_operators_that_the_cpu_provider_lacks(body):
    inputs = {"x": floats(2, 3, 5, 8), "rows": floats(2, 3, 8)}
    constants = {"g": floats(8), "b": floats(8), "w": floats(8, 3, 2, 8)}
    ours, theirs = (model(text, inputs, "y", constants, 21) for text in (body, SPELT_OUT[body]))
    assert_close(on_card(ours).run(None, inputs), on_cpu(theirs).run(None, inputs))


@pytest.mark.parametrize(
    ("tokens", "lengths", "held", "extras"),
    [
        (5, [5, 5], 0, ""),
        (1, [5, 5], 4, ", do_rotary = 1"),
        (1, [6, 3], 8, ", do_rotary = 1, rotary_interleaved = 1, local_window_size = 3"),
        (3, [7], 4, ", softcap = 2.0"),
    ],
)
def test_group_query_attention(tokens, lengths, held, extras):
    batches = len(lengths)
    past = floats(2, batches, 2, held, 16)
    for batch, length in enumerate(lengths):
        past[:, batch, :, length - tokens :] = 0  # the CPU provider clears what is not in use
    rotary = ", cos, sin" if "rotary" in extras else ""
    check(
        f"y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{extras}>"
        f"(x, , , keys, values, last, total{rotary})",
        {
            "x": floats(batches, tokens, 8 * 16),
            "keys": past[0],
            "values": past[1],
            "last": np.array(lengths, np.int32) - 1,
            "total": np.array(max(lengths), np.int32),
        },
        "y k v",
        {"cos": floats(8, 8), "sin": floats(8, 8)},
    )


@pytest.mark.parametrize(
    ("kind", "gates", "extras"),
    [("LSTM", 4, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset = 1"), ("RNN", 1, "")],
)
def test_recurrent_layers_in_both_directions_with_lengths(kind, gates, extras):
    check(
        f'y, h = {kind}<hidden_size = 5, direction = "bidirectional"{extras}>(x, w, r, b, n, h0)',
        {"x": floats(4, 2, 3), "n": np.array([4, 2], np.int32), "h0": floats(2, 2, 5)},
        "y h",
        {"w": floats(2, 5 * gates, 3), "r": floats(2, 5 * gates, 5), "b": floats(2, 10 * gates)},
    )


@pytest.mark.parametrize("equation", ["bhid,bhjd->bhij", "...ij,...jk", "abij,cbjd->ca"])
def test_einsum(equation):
    inputs = {"a": floats(2, 3, 4, 4), "b": floats(2, 3, 4, 4)}
    check(f'y = Einsum<equation = "{equation}">(a, b)', inputs)


def test_a_crop_may_pass_the_end_of_an_axis():
    check("y = Pad(x, pads, one)", {"x": floats(3)}, constants={"pads": [-4, 2], **scalars(one=1)})


def test_lrn_of_halves_whose_squares_overflow():
    x = floats(1, 5, 2, 2, dtype=np.float16, scale=500)
    check("y = LRN<size = 3>(x)", {"x": x}, tolerance=HALF)


def test_negative_pads_and_reversed_slices():
    check(
        'p = Pad<mode = "edge">(x, pads) y = Slice(p, start, end, axis, step)',
        {"x": floats(4, 6)},
        constants={"pads": [-1, 2, 1, -2], "start": [-1], "end": [-99], "axis": [1], "step": [-2]},
    )


@pytest.mark.parametrize("rows", [1, 35])
@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.uint8), (np.int8, np.int8)])
def test_integer_products_are_exact(rows, left, right):
    check(
        "y = MatMulInteger(a, b, az, bz)",
        {"a": codes(2, rows, 1030, dtype=left), "az": codes(dtype=left)},
        constants={"b": codes(1030, 9, dtype=right), "bz": codes(9, dtype=right)},
    )


@pytest.mark.parametrize(
    "body",
    [
        "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(p)"
        " both = Mul(s, ws) m = Mul(f, both) y = Add(b, m)",
        "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(p)"
        " both = Mul(s, ws) m = Mul(f, both) a = Add(m, b) t = Add(r, a) y = Relu(t)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)",
    ],
)
def test_a_dynamically_quantised_layer_is_three_launches(body):
    constants = {"w": codes(32, 9), "wz": codes(9), "ws": floats(9), "b": floats(9)}
    check(
        body,
        {"x": floats(2, 5, 32), "r": floats(2, 5, 9, scale=50)},
        constants=constants,
        launches=3,
    )


def test_a_qdq_convolution_never_dequantises_its_weights_in_a_run():
    check(
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
        " weights = DequantizeLinear<axis = 0>(w, ws) c = Conv<pads = [1, 1, 1, 1]>(d, weights, b)"
        " y = Relu(c)",
        {"x": floats(1, 3, 6, 6)},
        constants={"w": codes(8, 3, 3, 3, dtype=np.int8), "ws": floats(8)}
        | {"b": floats(8, scale=50), "s": np.float32(0.02), "z": np.uint8(120)},
        launches=3,
    )


@pytest.mark.parametrize(
    ("operator", "shape", "axis"), [("MatMul", (48, 9), 1), ("Gemm<transB = 1>", (9, 48), 0)]
)
def test_a_qdq_product_multiplies_bytes(operator, shape, axis):
    check(
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
        f" weights = DequantizeLinear<axis = {axis}>(w, ws, wz) y = {operator}(d, weights)",
        {"x": floats(7, 48)},
        constants={"w": codes(*shape), "ws": floats(9), "wz": codes(9)}
        | {"s": np.float32(0.02), "z": np.uint8(120)},
        launches=2,
    )


@pytest.mark.parametrize(
    ("image", "taps", "attributes"),
    [
        ((2, 40, 6, 5), (5, 40, 3, 3), "pads = [1, 2, 0, 1], strides = [1, 2]"),
        ((1, 3, 20), (4, 3, 5), "pads = [3, 3], dilations = [2]"),
        ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), 'auto_pad = "SAME_LOWER"'),
        ((1, 6, 5, 5), (6, 1, 3, 3), "group = 6, pads = [1, 1, 1, 1]"),
    ],
)
def test_integer_convolutions_are_exact(image, taps, attributes):
    check(
        f"y = ConvInteger<{attributes}>(x, w, xz, wz)",
        {"x": codes(*image), "xz": codes()},
        constants={"w": codes(*taps), "wz": codes()},
    )


def test_qdq_weights_of_four_bits_in_blocks():
    weights = RANDOM.integers(-8, 8, (40, 5)).astype(ml_dtypes.int4)
    check(
        "weights = DequantizeLinear<axis = 0, block_size = 16>(w, ws) y = MatMul(x, weights)",
        {"x": floats(3, 40)},
        constants={"w": weights, "ws": floats(3, 5)},
        opset=21,
        launches=1,
    )


def n_bit_weights(bits, block, depth, columns, dtype=np.float32):
    blocks = -(-depth // block)
    return {
        "w": codes(columns, blocks, block * bits // 8),
        "s": floats(columns, blocks, dtype=dtype, scale=0.01),
        "z": codes(columns, -(-blocks * bits // 8)),
        "fz": 8 + floats(columns, blocks, dtype=dtype),
        "b": floats(columns, dtype=dtype, scale=0.1),
    }


def n_bit_product(bits, block, depth, columns, level, zeros=""):
    return (
        f"p = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = {bits},"
        f" block_size = {block}, accuracy_level = {level}>(x, w, s{zeros}) y = Add(p, b)"
    )


@pytest.mark.parametrize("level", [0, 1, 4])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "rows", "zeros", "dtype"),
    [
        (4, 32, 256, 1, "", np.float32),
        (4, 64, 192, 40, ", z", np.float32),
        (4, 32, 256, 2, ", z", np.float16),
        (4, 32, 64, 9, "", np.float16),
        (8, 32, 64, 3, "", np.float32),
        (4, 16, 40, 3, ", z", np.float32),
        (4, 16, 37, 1, ", fz", np.float32),
        (2, 32, 96, 2, ", z", np.float32),
    ],
)
def test_matmul_n_bits_is_as_accurate_as_its_level(bits, block, depth, rows, zeros, dtype, level):
    inputs = {"x": floats(1, rows, depth, dtype=dtype)}
    constants = n_bit_weights(bits, block, depth, 32, dtype)
    ours, exact = (
        model(n_bit_product(bits, block, depth, 32, accuracy, zeros), inputs, "y", constants)
        for accuracy in (level, 1)
    )
    rounds = level == 4 and block >= 32
    tolerance = BYTE_ACTIVATIONS if rounds else HALF if dtype == np.float16 else 1e-5
    session = on_card(ours)
    with counting() as counts:
        assert_close(session.run(None, inputs), on_cpu(exact).run(None, inputs), tolerance)
    assert counts["launches"] > 0


def test_matmul_n_bits_dequantises_large_weights_in_pieces():
    constants = n_bit_weights(4, 128, 4096, 2050)
    body = n_bit_product(4, 128, 4096, 2050, 1, ", z")
    inputs = {"x": floats(3, 3, 4096)}
    graph = model(body, inputs, "y", constants)
    session = on_card(graph)
    with counting() as counts:
        assert_close(session.run(None, inputs), on_cpu(graph).run(None, inputs))
    assert counts["launches"] >= 5  # two for each piece, and the bias


@pytest.mark.parametrize("rows", [1, 40])
def test_matmul_n_bits_keeps_small_activations_beside_an_outlier(rows):
    """The outlier meets weights of zero. As bytes, its neighbours would all round to zero."""
    constants = n_bit_weights(4, 32, 32, 32)
    constants["s"] = constants["s"].astype(np.float16).astype(np.float32)
    constants["w"][:, 0, 0] = 0x88
    x = floats(rows, 32)
    x[:, 0] = 2000
    check(n_bit_product(4, 32, 32, 32, 0), {"x": x}, constants=constants, tolerance=1e-3)


@pytest.mark.parametrize(
    ("operator", "x", "w"),
    [
        ("MatMulInteger", (4, 200), (200, 1)),
        ("MatMulInteger", (1, 200), (200, 3)),
        ("MatMulInteger", (200,), (200,)),
        ("MatMulInteger", (7, 1), (1, 1)),
        ("ConvInteger", (1, 24, 4, 4), (1, 24, 3, 3)),
    ],
)
@pytest.mark.parametrize("constant", ["x", "w"])
def test_a_single_row_of_bytes_is_not_read_past_its_end(operator, x, w, constant):
    inputs = {"x": codes(*x), "w": codes(*w)}
    constants = {constant: inputs.pop(constant)}
    check(f"y = {operator}(x, w)", inputs, constants=constants)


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
    with counting() as counts:
        assert set(session.run(None, inputs)[0].flat) == {0.5}
    assert counts["launches"] > 0


# Pairs of sizes with ties, which the rounded scale misses from either side.
TIES = [(14, 19), (4, 7), (6, 9), (10, 13), (2, 11), (12, 7), (14, 3), (7, 6), (9, 14), (13, 10)]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.uint8, np.int32])
@pytest.mark.parametrize("prefer", ["floor", "ceil"])
@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric", "half_pixel_symmetric"])
def test_nearest_resizing_breaks_ties_as_asked(mode, prefer, dtype):
    graph = model(
        f'size = Shape(like) y = Resize<coordinate_transformation_mode = "{mode}",'
        f' nearest_mode = "round_prefer_{prefer}">(x, , , size)',
        {"x": np.zeros((1, 1), dtype), "like": floats(1, 1)},
        opset=19,
    )
    session = on_card(graph)
    for before, after in TIES:
        x = np.tile(np.arange(before, dtype=dtype), (2, 1))
        with counting() as counts:
            (y,) = session.run(None, {"x": x, "like": floats(2, after)})
        half = 0 if mode == "asymmetric" else 0.5
        places = (np.arange(after) + half) * before / after - half
        pixels = np.ceil(places - 0.5) if prefer == "floor" else np.floor(places + 0.5)
        assert y[1].tolist() == pixels.clip(0, before - 1).tolist(), (before, after)
        assert counts["launches"] > 0


@pytest.mark.parametrize("scales", [[1, 1, 1, 2], [1, 1, 1.5, 1], [1, 2, 1, 1], [2, 2, 2, 2]])
def test_resizing_along_any_axes_of_an_image(scales):
    constants = {"scales": np.float32(scales)}
    check("y = Resize(x, , scales)", {"x": floats(2, 3, 4, 5)}, constants=constants)


def test_an_integer_convolution_of_no_images():
    inputs = {"x": codes(0, 3, 4, 4)}
    graph = model("y = ConvInteger(x, w)", inputs, constants={"w": codes(5, 3, 3, 3)})
    assert on_card(graph).run(None, inputs)[0].shape == (0, 5, 2, 2)


def test_scattered_sums_are_added_in_order():
    """So they equal the CPU's to the last bit, as use_deterministic_compute asks."""
    inputs = {"x": floats(3), "i": RANDOM.integers(0, 3, 700), "u": floats(700)}
    check('y = ScatterElements<reduction = "add">(x, i, u)', inputs, tolerance=0)
