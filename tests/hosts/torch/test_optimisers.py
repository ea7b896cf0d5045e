"""The _foreach operators, the fused optimisers and GradScaler."""

from functools import partial

import pytest
import torch
from torch import optim

DEVICE = "oldflame"
SHAPES = [(4101,), (3, 5), (), (0,), (2, 3, 2, 2)]

pytestmark = pytest.mark.usefixtures("on_card")


def random_list(shapes=SHAPES):
    return [torch.randn(shape) for shape in shapes]


def moved(tensors, device=DEVICE):
    return [tensor.to(device, copy=True) for tensor in tensors]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, check_device=False)


OPTIMISERS = {
    "SGD": partial(optim.SGD, lr=0.1),
    "Nesterov": partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
    "damped": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.3, maximize=True),
    "Adam": partial(optim.Adam, lr=0.1, weight_decay=0.1),
    "AMSGrad": partial(optim.AdamW, lr=0.1, betas=(0.8, 0.5), amsgrad=True),
    "Adadelta": optim.Adadelta,
    "RMSprop": partial(optim.RMSprop, momentum=0.5, centered=True),
}


@pytest.mark.parametrize(
    ("name", "way"),
    [(name, "foreach") for name in OPTIMISERS] + [(name, "fused") for name in list(OPTIMISERS)[:5]],
)
def test_three_steps_match_the_cpu(name, way):
    start, gradients = random_list(), [random_list() for _ in range(3)]

    def train(device, **options):
        weights = moved(start, device)
        optimiser = OPTIMISERS[name](weights, **options)
        for step in gradients:
            for weight, gradient in zip(weights, moved(step, device), strict=True):
                weight.grad = gradient
            optimiser.step()
        return weights

    assert_same(train(DEVICE, **{way: True}), train("cpu"))


@pytest.mark.parametrize(("options", "launches"), [({}, 8), ({"fused": True}, 2)])
def test_a_step_takes_few_launches_for_64_tensors(options, launches):
    weights = moved(random_list([(3,)] * 64))
    for weight in weights:
        weight.grad = weight.clone()
    optimiser = optim.AdamW(weights, **options)
    optimiser.step()
    before = torch.oldflame.launches()
    optimiser.step()
    assert torch.oldflame.launches() - before == launches


LISTS = {
    "long": lambda: random_list([(5,)] * 70),
    "halves": lambda: [x.bfloat16() for x in random_list()],
    "mixed types": lambda: [torch.randn(5), torch.randn(5).double()],
    "transposed": lambda: [torch.randn(3, 4).t(), torch.randn(4)],
}


@pytest.mark.parametrize("make", LISTS.values(), ids=LISTS)
def test_lists_of_every_kind(make):
    def function(a, b):
        b = [x.contiguous() for x in b]
        torch._foreach_mul_(a, [2.0 ** (i % 3) for i in range(len(a))])
        return torch._foreach_sub(a, b, alpha=2), torch._foreach_norm(a), a

    a, b = make(), make()
    assert_same(function(moved(a), moved(b)), function(a, b))


def test_autograd_notices_a_changed_list():
    weight = torch.ones(4, device=DEVICE, requires_grad=True)
    loss = weight.square().sum()
    with torch.no_grad():
        torch._foreach_add_([weight], 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_clipping_gradients():
    gradients = random_list()

    def clip(device):
        weights = moved(gradients, device)
        for weight in weights:
            weight.grad = weight.clone()
        return torch.nn.utils.clip_grad_norm_(weights, 2), [weight.grad for weight in weights]

    assert_same(clip(DEVICE), clip("cpu"))


@pytest.mark.parametrize("fused", [False, True])
def test_the_scaler_skips_an_overflow_and_grows_again(fused):
    weight = torch.zeros(5, device=DEVICE, requires_grad=True)
    optimiser = optim.SGD([weight], lr=1, fused=fused)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=8, growth_interval=2)
    history = []
    for slope in [1, float("inf"), 2, 4]:
        optimiser.zero_grad()
        scaler.scale(weight.sum() + weight[4] * slope).backward()
        scaler.step(optimiser)
        scaler.update()
        history.append((weight[4].item(), scaler.get_scale()))
    assert history == [(-2, 8), (-2, 4), (-5, 4), (-10, 8)]
