"""The stretches between nodes that bring data to the host are replayed, and never stale."""

import numpy as np
import pytest

from tests.support.onnx_graphs import (
    RANDOM,
    assert_close,
    floats,
    launching,
    model,
    on_card,
    on_cpu,
    stats,
)


def replays_of(graph, feeds):
    """Holds each run to the CPU provider."""
    before = stats()["replays"]
    session, cpu = on_card(graph), on_cpu(graph)
    for inputs in feeds:
        with launching():
            assert_close(session.run(None, inputs), cpu.run(None, inputs))
    del session
    return stats()["replays"] - before


def with_positives(count, size=200):
    signs = np.where(np.arange(size) < count, 1, -1).astype("f")
    return RANDOM.permutation(np.abs(floats(size)) * signs)


def test_the_layers_before_nms_are_replayed():
    feeds = [{"x": floats(1, 8, 4), "scores": floats(1, 1, 8)} for _ in range(6)]
    body = "a = Sin(x) b = Softmax(a) y = NonMaxSuppression(b, scores, most)"
    assert replays_of(model(body, feeds[0], constants={"most": [3]}), feeds) == 4


def test_fixed_shapes_between_two_data_dependent_nodes_are_replayed_whatever_the_counts():
    body = """
        a = Softmax(x) r = Relu(x) i = NonZero(r) g = Gather(a, i) s = ReduceSum<keepdims = 0>(g)
        b = Add(a, s) c = Softmax(b) d = Mul(c, r) y = NonZero(d)"""
    counts = range(3, 160, 13)
    feeds = [{"x": with_positives(count)} for count in counts]
    graph = model(body, feeds[0], "y g c")
    # No count comes twice. The first stretch is replayed from the third run, and the one that
    # starts at the sum once a second count has shown where it starts.
    assert replays_of(graph, feeds) >= (len(counts) - 2) + (len(counts) - 4)


def test_shapes_from_data_are_replayed_when_they_return():
    body = """
        s = ReduceMax<keepdims = 0>(x) n = Ceil(s) t = Range(zero, n, one)
        u = Mul(t, s) y = Softmax(u)"""
    constants = {"zero": np.float32(0), "one": np.float32(1)}
    feeds = [{"x": np.float32([0, top - RANDOM.random() / 2])} for top in (70, 90) * 6]
    assert replays_of(model(body, feeds[0], constants=constants), feeds) >= 10 + 6


# Each makes the host read what the card has computed from the boxes that NMS chose.
AFTER_NMS = [
    "y = Gather<axis = 1>(x, chosen)",
    "t = Tile(chosen, many) m = ReduceMax<keepdims = 0>(t) y = Range(first, m, step)",
    "f = Slice(chosen, zeros, ones) v = Gather<axis = 1>(x, f) w = Softmax(x) y = Add(v, w)",
]


@pytest.mark.parametrize("ending", AFTER_NMS)
def test_what_follows_from_chosen_boxes_is_never_stale(ending):
    start = "k = NonMaxSuppression(x, scores, most) chosen = Gather<axis = 1>(k, two)"
    constants = {"most": [2], "two": 2, "many": [50], "first": -1, "step": 1}
    constants |= {"zeros": [0], "ones": [1]}
    # Few boxes that never overlap, so that the same choices come again.
    boxes = np.float32([[[i, i, i + 0.5, i + 0.5] for i in range(3)]])
    feeds = [{"x": boxes + RANDOM.random(), "scores": floats(1, 1, 3)} for _ in range(30)]
    assert replays_of(model(f"{start} {ending}", feeds[0], "y", constants), feeds) > 0


def test_a_bad_index_is_an_error_in_any_replayed_stretch():
    body = """
        i = Neg(n) a = Gather(x, i) z = NonZero(a) j = Neg(m) b = Gather(a, j)
        c = Cast<to = 1>(z) s = ReduceSum<keepdims = 0>(c) y = Add(b, s)"""
    good = {"x": floats(4), "n": np.array([-1, -2]), "m": np.array([0, -1])}
    graph = model(body, good)
    session = on_card(graph)
    for _ in range(4):
        for name in "nm":
            with pytest.raises(Exception, match="index 9 is outside"):
                session.run(None, good | {name: np.array([0, -9])})
        assert_close(session.run(None, good), on_cpu(graph).run(None, good))


def random_body(random):
    """Vectors of fixed and of varying length, and views of them, that live across stretches."""
    fixed, varying, lines = ["x"], [], []
    for i in range(14):
        a, b = random.choice(fixed, 2)
        v = random.choice(varying) if varying else None
        choices = [
            (fixed, f"t{i} = Softmax({a})"),
            (fixed, f"t{i} = Sub({a}, {b})"),
            (fixed, f"t{i} = Reshape({a}, flat)"),
            (varying, f"m{i} = Greater(x, zero) t{i} = Compress({a}, m{i})"),
            (varying, f"t{i} = Tanh({v})"),
            (varying, f"t{i} = Concat<axis = 0>({v}, {a})"),
            (fixed, f"s{i} = ReduceMax({v}) t{i} = Add({a}, s{i})"),
        ]
        kind, line = choices[random.integers(len(choices) if v else 4)]
        kind.append(f"t{i}")
        lines.append(line)
    return " ".join(lines), " ".join(fixed[1:][-2:] + varying[-2:])


@pytest.mark.parametrize("seed", range(12))
def test_random_mixtures_of_fixed_and_varying_shapes(seed):
    random = np.random.default_rng(seed)
    body, outputs = random_body(random)
    feeds = [{"x": with_positives(count, 24)} for count in random.choice([1, 5, 24], 14)]
    constants = {"flat": [-1], "zero": np.float32(0)}
    assert replays_of(model(body, feeds[0], outputs, constants), feeds) > 0
