"""Random numbers: their distributions, and what a seed fixes."""

import pytest
import torch
import torch.nn.functional as F
from torch import distributions

DEVICE = "oldflame"
COUNT = 4096
# Kolmogorov and Smirnov's distance, which a true sample exceeds once in 10,000 times.
LARGEST_GAP = 2.23 / COUNT**0.5

pytestmark = pytest.mark.usefixtures("on_card")


def full(value, dtype=torch.float32):
    return torch.full((COUNT,), value, dtype=dtype, device=DEVICE)


def assert_follows(samples, cdf):
    values, counts = samples.cpu().double().unique(return_counts=True)
    assert (counts.cumsum(0) / COUNT - cdf(values)).abs().max() < LARGEST_GAP


def summed_masses(distribution):
    def cdf(x):
        return distribution.log_prob(torch.arange(x.max() + 1)).exp().cumsum(0)[x.long()]

    return cdf


FILLS = {
    "uniform": (lambda x: x.uniform_(-1, 3), distributions.Uniform(-1, 3).cdf),
    "normal": (lambda x: x.normal_(2, 3), distributions.Normal(2, 3).cdf),
    "log-normal": (lambda x: x.log_normal_(1, 0.5), distributions.LogNormal(1, 0.5).cdf),
    "Cauchy": (lambda x: x.cauchy_(1, 2), distributions.Cauchy(1, 2).cdf),
    "exponential": (lambda x: x.exponential_(3), distributions.Exponential(3).cdf),
    "geometric": (lambda x: x.geometric_(0.2), lambda x: 1 - 0.8**x),
    "Bernoulli": (lambda x: x.bernoulli_(0.3), lambda x: 0.7 + 0.3 * x),
    "integers": (lambda x: x.random_(-3, 7), lambda x: (x + 4) / 10),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
@pytest.mark.parametrize(("fill", "cdf"), FILLS.values(), ids=FILLS)
def test_fills_follow_their_distributions(fill, cdf, dtype):
    assert_follows(fill(full(0, dtype)), cdf)


@pytest.mark.parametrize("shape", [0.3, 5.0])
def test_gamma(shape):
    assert_follows(distributions.Gamma(full(shape), 1).sample(), distributions.Gamma(shape, 1).cdf)


@pytest.mark.parametrize("mean", [2.0, 10.0, 300.0])
def test_poisson(mean):
    assert_follows(torch.poisson(full(mean)), summed_masses(distributions.Poisson(mean)))


@pytest.mark.parametrize(("trials", "chance"), [(12.0, 0.3), (25.0, 0.5), (900.0, 0.8)])
def test_binomial(trials, chance):
    samples = torch.binomial(full(trials), full(chance))
    assert_follows(samples, summed_masses(distributions.Binomial(trials, chance)))


def test_uniform_numbers_never_round_up_to_their_limit():
    assert torch.rand(COUNT, dtype=torch.bfloat16, device=DEVICE).max() < 1


def test_multinomial_follows_its_weights():
    weights = torch.tensor([1.0, 0, 5, 2])
    on_card, ends = weights.to(DEVICE), weights.cumsum(0) / 8
    for samples in on_card.multinomial(COUNT, True), on_card.expand(COUNT, 4).multinomial(1):
        assert 1 not in samples.cpu()
        assert_follows(samples, lambda x: ends[x.long()])
    assert sorted(on_card.multinomial(3).tolist()) == [0, 2, 3]
    with pytest.raises(RuntimeError, match="element < 0"):
        (-on_card).multinomial(1)


def test_a_permutation_has_each_index_once():
    order = torch.randperm(300, device=DEVICE).tolist()
    assert order != sorted(order) == list(range(300))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_dropout_scales_what_it_keeps_and_its_gradient(dtype):
    x = full(3, dtype).requires_grad_()
    y = F.dropout(x, 0.75)
    y.backward(torch.ones_like(y))
    assert y.cpu().unique().tolist() == [0, 12]
    assert_follows(y.detach(), lambda x: 0.75 + x / 48)
    assert torch.equal(x.grad * 3, y)


def test_the_seed_and_the_state_fix_the_numbers():
    generator = torch.Generator(DEVICE).manual_seed(5)

    def draw():
        return torch.randn(9, device=DEVICE, generator=generator).tolist()

    first, state, second = draw(), generator.get_state(), draw()
    assert not set(first) & set(second)
    generator.set_state(state)
    assert draw() == second
    torch.manual_seed(5)
    assert torch.randn(9, device=DEVICE).tolist() == first
