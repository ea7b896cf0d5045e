"""The operators that the node tests leave out, against the CPU provider."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support.onnx_graphs import (
    HALF,
    RANDOM,
    assert_close,
    check,
    floats,
    launching,
    model,
    on_card,
    on_cpu,
    scalars,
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
        with launching():
            (y,) = session.run(None, {"x": x, "like": floats(2, after)})
        half = 0 if mode == "asymmetric" else 0.5
        places = (np.arange(after) + half) * before / after - half
        pixels = np.ceil(places - 0.5) if prefer == "floor" else np.floor(places + 0.5)
        assert y[1].tolist() == pixels.clip(0, before - 1).tolist(), (before, after)


@pytest.mark.parametrize("scales", [[1, 1, 1, 2], [1, 1, 1.5, 1], [1, 2, 1, 1], [2, 2, 2, 2]])
def test_resizing_along_any_axes_of_an_image(scales):
    constants = {"scales": np.float32(scales)}
    check("y = Resize(x, , scales)", {"x": floats(2, 3, 4, 5)}, constants=constants)


def test_scattered_sums_are_added_in_order():
    """So they equal the CPU's to the last bit, as use_deterministic_compute asks."""
    inputs = {"x": floats(3), "i": RANDOM.integers(0, 3, 700), "u": floats(700)}
    check('y = ScatterElements<reduction = "add">(x, i, u)', inputs, tolerance=0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [[1, 1, 2, 3], [1, 1, 0.6, 0.4], [1, 1, 1.7, 0.7]])
def test_resize_of_opset_10(mode, scales):
    body, constants = f'y = Resize<mode = "{mode}">(x, s)', {"s": np.float32(scales)}
    check(body, {"x": floats(1, 2, 7, 9)}, constants=constants, opset=10)


@pytest.mark.parametrize("size", [[2, 3, 4, 5], [2, 1, 3, 1, 4]])
@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(size, corners):
    inputs = {"theta": floats(2, len(size) - 2, len(size) - 1)}
    body = f"y = AffineGrid<align_corners = {corners}>(theta, size)"
    check(body, inputs, constants={"size": size}, opset=20)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_unique(axis, ordered, dtype):
    x = RANDOM.integers(-1, 2, (3, 4, 3)).astype(dtype)
    for along in range(3):
        x = x.take(RANDOM.integers(0, 3, 5), along)
    attributes = f"sorted = {ordered}" + ("" if axis is None else f", axis = {axis}")
    check(f"y, i, j, n = Unique<{attributes}>(x)", {"x": x}, "y i j n")


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, HALF)])
@pytest.mark.parametrize("rest", ["", ", b, mask"])
def test_deformable_convolution_in_groups(dtype, tolerance, rest):
    body = (
        "y = DeformConv<group = 2, offset_group = 3, pads = [1, 0, 2, 1], strides = [2, 1],"
        f" dilations = [1, 2]>(x, w, offsets{rest})"
    )
    shapes = {"x": (2, 6, 4, 5), "w": (4, 3, 3, 2), "offsets": (2, 36, 3, 4), "b": (4,)}
    inputs = {name: floats(*shape, dtype=dtype) for name, shape in shapes.items()}
    inputs["mask"] = floats(2, 18, 3, 4, dtype=dtype)
    wide = {name: array.astype(np.float32) for name, array in inputs.items()}
    (expected,) = ReferenceEvaluator(model(body, wide, opset=19)).run(None, wide)
    session = on_card(model(body, inputs, opset=19))
    with launching():
        assert_close(session.run(None, inputs), [expected.astype(dtype)], tolerance)


def test_deformable_convolution_of_a_volume_by_whole_steps():
    """With every tap one step further along the last axis, it is a convolution of the rest."""
    offsets = np.zeros((1, 8, 3, 2, 3, 4), np.float32)
    offsets[:, :, 2] = 1
    inputs = {"x": floats(1, 2, 3, 4, 5), "w": floats(3, 2, 2, 2, 2)}
    graph = model("y = Conv<pads = [0, 0, 0, 0, 0, 1]>(x, w)", inputs)
    expected = on_cpu(graph).run(None, inputs)[0][..., 1:]
    inputs["offsets"] = offsets.reshape(1, 24, 2, 3, 4)
    session = on_card(model("y = DeformConv(x, w, offsets)", inputs, opset=19))
    with launching():
        assert_close(session.run(None, inputs), [expected])
