"""Floats of 8 and 4 bits, integers of 4 and 2 bits and uint64, inside a graph."""

import ml_dtypes
import numpy as np
import oldflame.onnx
import pytest
from onnx import TensorProto, helper

from tests.support.onnx_graphs import RANDOM, check, floats, launching, model, on_card, on_cpu

FLOAT8 = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def through(name, x, attributes=""):
    body = (
        f"c = Cast<to = {getattr(TensorProto, name)}{attributes}>(x)"
        " t = Transpose(c) y = Cast<to = 1>(t)"
    )
    session = on_card(model(body, {"x": x}, opset=24))
    with launching():
        return session.run(None, {"x": x})[0]


def around_each_tie(dtype):
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    ties = values[1:] / 2 + values[:-1] / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([values, ties, *near, np.float32([1e9, -1e9, np.inf, -np.inf])])


@pytest.mark.parametrize("name", [*FLOAT8, "FLOAT4E2M1"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_small_floats_round_to_even(name, saturate):
    dtype = dtype_of(name)
    x, most = around_each_tie(dtype), float(ml_dtypes.finfo(dtype).max)
    expected = (x.clip(-most, most) if saturate else x).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(through(name, x, f", saturate = {saturate}"), expected)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('round_mode = "up"', [2**-127, 1, 2, 2, 2**127, np.nan]),
        ('round_mode = "down"', [2**-127, 1, 1, 1, 2**127, np.nan]),
        ('round_mode = "nearest", saturate = 0', [np.nan, 1, 1, 2, np.nan, np.nan]),
    ],
)
def test_powers_of_two_round_as_asked(attributes, expected):
    x = np.float32([0, 1, 1.25, 1.5, np.inf, np.nan])
    np.testing.assert_array_equal(through("FLOAT8E8M0", x, ", " + attributes), np.float32(expected))


@pytest.mark.parametrize("name", ["INT4", "UINT4"])
def test_casts_to_small_integers(name):
    body = f"c = Cast<to = {getattr(TensorProto, name)}>(x) y = Cast<to = 6>(c)"
    check(body, {"x": np.arange(-20, 20, 0.25, np.float32)}, opset=21)


@pytest.mark.parametrize("name", [*FLOAT8, "INT4", "UINT4"])
def test_quantising_along_an_axis(name):
    zeros = np.array([0, 0, 0] if name in FLOAT8 else [1, 0, 3]).astype(dtype_of(name))
    check(
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        {"x": floats(2, 3, 5)},
        constants={"s": np.float32([0.3, 0.001, 0.1]), "z": zeros},
        opset=21,
    )


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_weights_are_not_taken_for_bytes(name):
    check(
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
        " weights = DequantizeLinear(w, s, z) y = MatMul(d, weights)",
        {"x": floats(3, 16)},
        constants={"w": floats(16, 5).astype(dtype_of(name)), "s": np.float32(0.5)}
        | {"z": np.zeros((), dtype_of(name))},
        opset=21,
    )


@pytest.mark.parametrize("name", ["INT4", "FLOAT8E5M2", "UINT64"])
def test_codes_that_a_node_on_the_cpu_reads_and_writes(name):
    to = getattr(TensorProto, name)
    inputs = {"x": np.float32([[0, 1, 2], [3, 5, 7]])}
    graph = model(
        f"a = Abs(x) c = Cast<to = {to}>(a) t = Transpose(c) s = Cast<to = 8>(t)"
        f" r = Cast<to = {to}>(s) f = Cast<to = 1>(r) y = Neg(f)",
        inputs,
        opset=21,
    )
    with launching():
        actual = oldflame.onnx.session(graph).run(None, inputs)
    np.testing.assert_array_equal(actual, on_cpu(graph).run(None, inputs))


EDGES = [1, 2, 3, 63, 64, 2**32 + 5, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1]
UNSIGNED = {
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.floor_divide,
    "Mod": np.mod,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "Max": np.maximum,
    'BitShift<direction = "RIGHT">': np.right_shift,
    'BitShift<direction = "LEFT">': np.left_shift,
}


@pytest.mark.parametrize("operator", UNSIGNED)
def test_uint64_beyond_the_range_of_int64(operator):
    b = np.concatenate([np.array(EDGES, np.uint64), RANDOM.integers(1, 2**64, 9, np.uint64)])
    inputs = {"a": np.append(b, np.uint64(0))[:, None], "b": b}
    session = on_card(model(f"y = {operator}(a, b)", inputs))
    with launching():
        (y,) = session.run(None, inputs)
    np.testing.assert_array_equal(y, UNSIGNED[operator](inputs["a"], b), strict=True)


def test_casts_of_uint64():
    inputs = {"x": np.array(EDGES, np.uint64), "r": np.array([0.5, 2.0**63, 1.5e19, 2.0**53 + 2])}
    check(
        "y = Cast<to = 11>(x) z = Cast<to = 13>(r) n = Cast<to = 6>(x)",
        inputs,
        "y z n",
        tolerance=0,
    )
