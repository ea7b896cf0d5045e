"""Random functions give the same results compiled as they do eagerly."""

import pytest
import torch
import torch.nn.functional as F
from comparing import moved_to_card
from opinfo import ramp_like
from random_graphs import random_function

pytestmark = pytest.mark.usefixtures("on_card")

# Of the largest value. Sums may be added in another order, and then round to a neighbour.
ERRORS = {torch.bfloat16: 2**-6, torch.float16: 2**-9, torch.float32: 2**-18}
GRADIENT_ERROR = 2**-14
CASTS = {".half()": torch.float16, ".bfloat16()": torch.bfloat16}


def run(function, inputs):
    """The results, the inputs afterwards, and the generator's next numbers."""
    torch.manual_seed(1)
    on_card = [moved_to_card(each) for each in inputs]
    return [*function(*on_card), *on_card, torch.rand(2, device="oldflame")]


def sharing(tensors):
    addresses = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [addresses.index(address) for address in addresses]


def seeds(quick, count):
    chosen = [pytest.param(at, marks=[pytest.mark.full] * (at >= quick)) for at in range(count)]
    return pytest.mark.parametrize("seed", chosen)


def both_ways(seed, source, inputs):
    """The function, eager and compiled."""
    print(source, [(each.dtype, each.shape, each.stride()) for each in inputs])
    scope = {"torch": torch, "F": F}
    exec(source, scope)
    torch.compiler.reset()
    function = scope["function"]
    return function, torch.compile(function, fullgraph=True, dynamic=seed % 4 == 3)


def assert_close(actual, expected, error):
    for ours, eager in zip(actual, expected, strict=True):
        largest = eager.cpu().double().nan_to_num(0, 0, 0).abs().max().clamp_min(1).item()
        limit = error * largest if eager.is_floating_point() else 0
        torch.testing.assert_close(ours.cpu(), eager.cpu(), rtol=0, atol=limit, equal_nan=True)


@seeds(5, 200)
def test_a_random_function(seed):
    source, inputs = random_function(seed)
    function, compiled = both_ways(seed, source, inputs)
    actual, expected = run(compiled, inputs), run(function, inputs)

    if sharing(actual) != sharing(expected):
        # PyTorch traces a few results with other strides, and contiguous() then copies less.
        traced = torch.compile(function, backend="aot_eager")
        assert sharing(actual) == sharing(run(traced, inputs))
    types = {torch.float32, *(each.dtype for each in [*inputs, *expected])}
    types |= {dtype for cast, dtype in CASTS.items() if cast in source}
    assert_close(actual, expected, max(ERRORS[dtype] for dtype in ERRORS.keys() & types))


@seeds(2, 80)
def test_the_gradients_of_a_random_function(seed):
    def gradients_of(function):
        def gradients(*inputs):
            results = function(*(each.requires_grad_() for each in inputs))
            tracked = [each for each in (*results, *inputs) if each.requires_grad]
            return torch.autograd.grad(tracked, inputs, list(map(ramp_like, tracked)))

        return [each.detach() for each in run(gradients, inputs)]

    source, inputs = random_function(seed, smooth=True)
    expected, actual = map(gradients_of, both_ways(seed, source, inputs))
    assert_close(actual, expected, GRADIENT_ERROR)
