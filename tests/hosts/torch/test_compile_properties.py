"""Random functions give the same results compiled as they do eagerly."""

import pytest
import torch
import torch.nn.functional as F
from comparing import moved_to_card
from random_graphs import random_function

pytestmark = pytest.mark.usefixtures("on_card")

QUICK, ALL = 6, 200
# Of the largest value. Sums may be added in another order, and then round to a neighbour.
ERRORS = {torch.bfloat16: 2**-6, torch.float16: 2**-9, torch.float32: 2**-18}
CASTS = {".half()": torch.float16, ".bfloat16()": torch.bfloat16}


def run(function, inputs):
    """The results, the inputs afterwards, and the generator's next numbers."""
    torch.manual_seed(1)
    on_card = [moved_to_card(each) for each in inputs]
    return [*function(*on_card), *on_card, torch.rand(2, device="oldflame")]


def sharing(tensors):
    addresses = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [addresses.index(address) for address in addresses]


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= QUICK)) for seed in range(ALL)]
)
def test_a_random_function(seed):
    source, inputs = random_function(seed)
    print(source, [(each.dtype, each.shape, each.stride()) for each in inputs])
    scope = {"torch": torch, "F": F}
    exec(source, scope)
    torch.compiler.reset()
    compiled = torch.compile(scope["function"], fullgraph=True, dynamic=seed % 4 == 3)
    actual, expected = run(compiled, inputs), run(scope["function"], inputs)

    if sharing(actual) != sharing(expected):
        # PyTorch traces a few results with other strides, and contiguous() then copies less.
        traced = torch.compile(scope["function"], backend="aot_eager")
        assert sharing(actual) == sharing(run(traced, inputs))
    types = {each.dtype for each in [*inputs, *expected]}
    types |= {dtype for cast, dtype in CASTS.items() if cast in source}
    error = max(ERRORS[dtype] for dtype in ERRORS.keys() & types | {torch.float32})
    for ours, eager in zip(actual, expected, strict=True):
        largest = eager.cpu().double().nan_to_num(0, 0, 0).abs().max().clamp_min(1).item()
        limit = error * largest if eager.is_floating_point() else 0
        torch.testing.assert_close(ours.cpu(), eager.cpu(), rtol=0, atol=limit, equal_nan=True)
