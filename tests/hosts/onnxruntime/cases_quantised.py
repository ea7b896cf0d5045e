"""Integer products, QDQ graphs and MatMulNBits, against the CPU provider."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.onnx_graphs import (
    HALF,
    RANDOM,
    assert_close,
    check,
    codes,
    floats,
    launching,
    model,
    on_card,
    on_cpu,
)

BYTE_ACTIVATIONS = 1.5e-2  # DP4A rounds them to one part in 254 of a block's largest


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
        (4, 32, 256, 40, "", np.float16),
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
    with launching():
        assert_close(session.run(None, inputs), on_cpu(exact).run(None, inputs), tolerance)


def test_matmul_n_bits_dequantises_large_weights_in_pieces():
    constants = n_bit_weights(4, 128, 4096, 2050)
    body = n_bit_product(4, 128, 4096, 2050, 1, ", z")
    inputs = {"x": floats(3, 3, 4096)}
    graph = model(body, inputs, "y", constants)
    session = on_card(graph)
    with launching() as counts:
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


def test_an_integer_convolution_of_no_images():
    inputs = {"x": codes(0, 3, 4, 4)}
    graph = model("y = ConvInteger(x, w)", inputs, constants={"w": codes(5, 3, 3, 3)})
    assert on_card(graph).run(None, inputs)[0].shape == (0, 5, 2, 2)
