"""Chains of elementwise nodes and reductions, which run as generated kernels."""

import numpy as np
import pytest

from tests.support.onnx_graphs import (
    HALF,
    assert_close,
    check,
    floats,
    launching,
    model,
    on_card,
    on_cpu,
    scalars,
)

NUMBERS = scalars(one=1, two=2, tiny=1e-3)
PLACES = {"i0": [0], "i1": [1], "i3": [3], "i6": [6], "back": [-1], "far": [-99]}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, HALF)])
def test_a_chain_with_broadcasts_and_casts_is_one_launch(dtype, tolerance):
    inputs = {
        "x": floats(2, 5, 12, dtype=dtype),
        "w": floats(5, 1, dtype=dtype),
        "n": np.array([7, 11]).reshape(2, 1, 1),
    }
    check(
        "r = Range(start, end, step) keep = Less(r, n) m = CastLike(keep, x) a = Mul(x, w)"
        " s = Sin(a) q = Mul(s, s) b = Add(x, q) y = Mul(b, m)",
        inputs,
        constants={"start": 0, "end": 12, "step": 1},
        launches=1,
        tolerance=tolerance,
    )


@pytest.mark.parametrize("axes", ["1", "2", "0, 2", "1, 2"])
def test_a_norm_along_any_axes_joins_what_is_before_and_after_it(axes):
    check(
        f"s = Add(x, r) m = ReduceMean<axes = [{axes}]>(s) d = Sub(s, m) p = Mul(d, d)"
        f" v = ReduceMean<axes = [{axes}]>(p) e = Add(v, tiny) root = Sqrt(e) n = Div(d, root)"
        " g = Add(w, one) t = Mul(n, g) y = LeakyRelu(t)",
        {"x": floats(2, 20, 9), "r": floats(2, 20, 9), "w": floats(20, 1)},
        constants=NUMBERS,
        launches=1,
    )


@pytest.mark.parametrize(
    ("body", "launches"),
    [
        ("l = Slice(a, i0, i3, i1) r = Slice(a, i3, i6, i1) t = Tanh(l) y = Mul(t, r)", 1),
        ("t = Transpose(a) y = Sub(t, a)", 1),
        ("f = Slice(a, back, far, i1, back) y = Abs(f)", 2),
        ("v = Reshape(a, split) y = ReduceMax<axes = [1]>(v)", 1),
        ("n = Neg(a) y = Concat<axis = 1>(a, x, n)", 1),
        ("y = Pad(a, pads, two)", 1),
        # No strides lead from one axis to the vector that the sum repeats.
        ("v = Reshape(a, back) y = Exp(v)", 2),
        # A launch has one kind of row.
        ("r = ReduceSum(a, i0) c = ReduceSum(a, i1) y = Mul(r, c)", 2),
        ("t = Atan(a) y = Add(t, a)", 3),
    ],
)
def test_what_a_chain_passes_through(body, launches):
    constants = NUMBERS | PLACES | {"split": [6, 2, 3], "pads": [1, 0, 2, 3]}
    inputs = {"x": floats(6, 6), "b": floats(6)}
    check(f"a = Add(x, b) {body}", inputs, constants=constants, launches=launches)


def test_a_value_that_others_read_is_stored_on_the_way():
    body = "a = Add(x, one) s = Sigmoid(a) p = MatMul(s, x) y = Mul(p, a)"
    check(body, {"x": floats(4, 4)}, constants=NUMBERS, launches=3)


def test_each_step_wraps_to_its_own_type():
    inputs = {"x": np.arange(-120, 120, 7, dtype=np.int32) * 100_000}
    body = "s = Mul(x, x) q = Div(s, seven) b = Cast<to = 3>(q) y = Cast<to = 1>(b)"
    check(body, inputs, constants={"seven": np.int32(7)}, launches=1, tolerance=0)


def test_a_long_chain_takes_a_few_launches():
    inputs = {f"x{i}": floats(3, 8) for i in range(30)}
    steps = [
        f"m{i} = Mul(t{i}, two) s{i} = Sub(m{i}, x{i % 30}) t{i + 1} = Tanh(s{i})"
        for i in range(90)
    ]
    graph = model(f"t0 = Neg(x0) {' '.join(steps)}", inputs, "t90", scalars(two=0.9))
    session = on_card(graph)
    with launching() as counts:
        assert_close(session.run(None, inputs), on_cpu(graph).run(None, inputs))
    assert counts["launches"] <= 12


def test_few_long_rows_are_spread_over_the_card():
    body = "a = Abs(x) m = ReduceMean<axes = [1]>(a) y = Sub(x, m)"
    inputs = {"x": floats(2, 9000)}
    graph = model(body, inputs)
    session = on_card(graph)
    with launching() as counts:
        assert_close(session.run(None, inputs), on_cpu(graph).run(None, inputs))
    assert counts["launches"] >= 3


@pytest.mark.parametrize(
    ("body", "launches"),
    [
        ("y = GatherND(x, j)", 2),
        ("y = GatherElements(x, j)", 2),
        ("y = ScatterElements(x, j, u)", 3),
        ("v = ReduceSum<keepdims = 0>(u, i1) y = ScatterND(x, j, v)", 4),
    ],
)
def test_gathers_and_scatters_check_computed_indices_as_they_go(body, launches):
    inputs = {"x": floats(3, 3), "i": np.array([[0, 1], [-2, 3]]), "u": floats(2, 2)}
    body, constants = f"j = Sub(i, i1) {body}", {"i1": [1]}
    check(body, inputs, constants=constants, launches=launches)
    session = on_card(model(body, inputs, constants=constants))
    for _ in range(2):
        with pytest.raises(Exception, match="the index 3 is outside an axis of 3 elements"):
            session.run(None, inputs | {"i": np.array([[0, 1], [1, 4]])})
