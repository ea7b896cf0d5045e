"""The operators that draw random numbers, against their distributions."""

import numpy as np
import oldflame.onnx
import onnxruntime
import pytest

from tests.support.onnx_graphs import floats, launching, model, on_card, stats

COUNT = 4000
# Five standard errors of a mean of that many draws, for a deviation of 1.
SLACK = 5 / COUNT**0.5

DRAWS = {
    "normal": "y = RandomNormal<shape = [2, 32] {}>()",
    "uniform": "y = RandomUniform<shape = [64] {}>()",
    "normal like": "y = RandomNormalLike<mean = 0.0 {}>(x)",
    "uniform like a constant": "y = RandomUniformLike<low = 0.0 {}>(constant)",
    "bernoulli": "y = Bernoulli<dtype = 9 {}>(x)",
    "multinomial": "y = Multinomial<sample_size = 64 {}>(x)",
    "steering": "r = RandomUniform<shape = [64] {}>() b = Less(r, x) y = NonZero(b)",
    "dropout": "y = Dropout<{}>(x, ratio, yes)",
}


def three_runs(name, seed):
    inputs = {"x": np.full((1, 64), 0.5, np.float32)}
    attribute = "" if seed is None else f", seed = {seed if name == 'dropout' else float(seed)}"
    body = DRAWS[name].format(attribute).replace("<, ", "<").replace("<>", "")
    constants = {"constant": floats(64), "ratio": np.float32(0.5), "yes": True}
    before = stats()["replays"]
    session = on_card(model(body, inputs, constants=constants))
    with launching():
        runs = [session.run(None, inputs)[0].tobytes() for _ in range(3)]
    del session
    assert stats()["replays"] > before
    return runs


@pytest.mark.parametrize("name", DRAWS)
def test_each_run_draws_afresh_and_a_seed_repeats_the_runs(name):
    seeded = three_runs(name, 7)
    assert three_runs(name, 7) == seeded
    others = three_runs(name, 8) + three_runs(name, None) + three_runs(name, None)
    assert len(set(seeded + others)) == 12


def draw(body, outputs="y", opset=17, **inputs):
    session = on_card(model(body, inputs, outputs, opset=opset))
    with launching():
        return session.run(None, inputs)


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, 1), (np.float16, 10), (np.float64, 11)])
def test_normal_and_uniform_numbers(dtype, code):
    normal, uniform = draw(
        f"y = RandomNormalLike<mean = 3.0, scale = 2.0, seed = 1.0, dtype = {code}>(x)"
        f" z = RandomUniformLike<low = -1.0, high = 3.0, seed = 2.0, dtype = {code}>(x)",
        "y z",
        x=np.zeros(COUNT, np.int32),
    )
    assert normal.dtype == uniform.dtype == dtype
    normal, uniform = (normal.astype(float) - 3) / 2, (uniform.astype(float) + 1) / 4
    assert max(abs(normal.mean()), abs(normal.std() - 1), abs(np.mean(normal < 1) - 0.841)) < SLACK
    assert 0 <= uniform.min() < uniform.max() < 1
    assert np.abs(np.sort(uniform) - np.linspace(0, 1, COUNT)).max() < SLACK / 2


def test_two_nodes_with_no_seed_draw_different_numbers():
    y, z = draw("y = RandomNormalLike(x) z = RandomNormalLike(x)", "y z", x=floats(8))
    assert (y != z).all()


def test_the_runtimes_own_seed_serves_nodes_with_none(monkeypatch):
    monkeypatch.setattr(oldflame.onnx, "_entries_for_all", {})  # put back afterwards

    def seeded(seed):
        onnxruntime.set_seed(seed)
        y, z = draw("y = RandomNormalLike(x) z = RandomNormalLike(x)", "y z", x=floats(8))
        assert (y != z).all()
        return y.tolist()

    assert seeded(1) == seeded(1) != seeded(2)


def test_bernoulli_follows_each_chance():
    chances = np.float32([0, 0.1, 0.75, 1])
    (y,) = draw("y = Bernoulli<seed = 1.0>(x)", x=np.tile(chances, (COUNT, 1)))
    assert np.unique(y).tolist() == [0, 1]
    assert (np.abs(y.mean(0) - chances) <= SLACK * np.sqrt(chances * (1 - chances))).all()


@pytest.mark.parametrize(("dtype", "code"), [(np.int32, 6), (np.int64, 7)])
def test_multinomial_takes_logarithms_of_any_size(dtype, code):
    chances = np.array([[0, 0.2, 0.8, 0], [0.5, 0, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        x = np.float32(np.log(chances) + 500)
    (y,) = draw(f"y = Multinomial<sample_size = {COUNT}, dtype = {code}, seed = 1.0>(x)", x=x)
    assert y.dtype == dtype
    found = np.array([np.bincount(row, minlength=4) for row in y]) / COUNT
    assert (np.abs(found - chances) <= SLACK * np.sqrt(chances * (1 - chances))).all()
    assert draw("y = Multinomial(x)", x=floats(2, 1))[0].tolist() == [[0], [0]]


def test_dropout_follows_its_inputs_from_run_to_run():
    x = floats(COUNT)
    inputs = {"x": x, "ratio": np.array(0.25, np.float32), "training": np.array(True)}
    session = on_card(model("y, kept = Dropout<seed = 1>(x, ratio, training)", inputs, "y kept"))
    for ratio, training in [(0.25, True), (0.25, False), (0.6, True), (0.25, True)]:
        feeds = {"ratio": np.array(ratio, np.float32), "training": np.array(training)}
        with launching():
            y, kept = session.run(None, inputs | feeds)
        share = 1 - ratio * training
        assert abs(kept.mean() - share) <= SLACK / 2 * training
        np.testing.assert_allclose(y, x * kept / share, 1e-6)
    with pytest.raises(Exception, match="the ratio, 1, must be from 0 to just below 1"):
        session.run(None, inputs | {"ratio": np.array(1, np.float32)})
