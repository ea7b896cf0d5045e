"""Elementwise operators, at the values, types and layouts that OpInfo's samples do not reach."""

import itertools
import warnings
from functools import partial

import mpmath
import pytest
import torch
import torch.nn.functional as F

DEVICE = "oldflame"
NAN, INF = float("nan"), float("inf")
REALS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
EXTREMES = [0.0, -0.0, 1, -1, 2, -3, 0.5, -0.999, 1e-20, 7.3, -20.5, 88, 1e4, 1e20, INF, -INF, NAN]

pytestmark = pytest.mark.usefixtures("on_card")


def like_cpu(function, *tensors, **limits):
    """`function` makes any views itself, since moving a tensor would make it dense."""
    actual = function(*(tensor.to(DEVICE) for tensor in tensors))
    expected = function(*(tensor.clone() for tensor in tensors))
    torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False, **limits)


def exactly_like_cpu(function, *tensors):
    like_cpu(function, *tensors, rtol=0, atol=0)


def test_every_type_converts_to_every_other():
    values = torch.tensor([0, 0.25, 1, 1.5, 2.75, 100.4, 127, 3])
    for source, target in itertools.permutations([*REALS, *INTEGERS, torch.bool], 2):
        exactly_like_cpu(lambda x, target=target: x.to(target), values.to(source))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrowing_rounds_to_the_even_side(dtype):
    step = torch.finfo(dtype).eps
    values = [1 + step / 2, 1 + 1.5 * step, 65520, 3.4e38, 1e-7, 1e-40, -INF, NAN]
    exactly_like_cpu(lambda x: (x.to(dtype), x[1:].to(dtype)), torch.tensor(values))


VIEWS = {
    "whole vectors": lambda x: x,
    "unaligned": lambda x: x.flatten()[1:-3],
    "ragged rows": lambda x: x[..., :7],
    "every other": lambda x: x[..., ::2],
    "channels last": lambda x: x.permute(0, 3, 1, 2),
    "expanded": lambda x: x[:, :1, :, :1].expand(x.shape),
    "eight axes": lambda x: x.view(2, 3, 2, 2, 2, 2, 2, 1).permute(6, 5, 4, 3, 2, 1, 0, 7),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_layouts(view, dtype):
    def function(a, b):
        a, b = view(a), view(b).contiguous()
        return a - b, a * b[..., :1], torch.where(a > b[:1], a, 3), (a + 1).stride()

    exactly_like_cpu(function, *torch.randint(-9, 9, (2, 2, 3, 4, 8)).to(dtype))


def test_writing_a_view_leaves_its_neighbours():
    def function(x):
        x[1:, 4:8].mul_(2)
        x[::2, 1::3] = 7
        x.t()[9].zero_()
        return x

    exactly_like_cpu(function, torch.randn(5, 12).half())


def test_a_long_ragged_run_still_uses_vectors():
    x = torch.randn(65539)
    on_card = x.to(DEVICE)
    before = torch.oldflame.launches()
    assert torch.equal((on_card * 3).cpu(), x * 3)
    assert torch.oldflame.launches() - before == 2


def test_promotion():
    types = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.float64]
    for first, second in itertools.product(types, repeat=2):
        a, b = torch.tensor([0, 1, 100, 127]).to(first), torch.tensor([3, 0, 100, 2]).to(second)
        exactly_like_cpu(lambda a, b: (a + b, a * b[0], a < b, a + 2.5, a / 4), a, b)


def test_integers_keep_all_their_bits():
    x = torch.tensor([2**62 + 1, -(2**63), 2**53 + 1, -7])
    exactly_like_cpu(
        lambda x: (x + 1, x * 3, x // 5, x % -5, x >> 3, x == 2**53, x.clamp(max=2**62), 1 - x), x
    )


def test_a_half_takes_a_scalar_beyond_its_range():
    exactly_like_cpu(lambda x: x * 131072.0, torch.tensor([2.0**-20, 0.25]).half())


UNARY = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin atan sinh asinh tanh "
UNARY += "sigmoid erf erfc erfinv lgamma floor round frac sign relu nan_to_num"
BINARY = "div pow atan2 hypot maximum fmin logaddexp xlogy copysign nextafter remainder"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_extreme_values(dtype):
    x = torch.tensor(EXTREMES, dtype=dtype)
    # Each side is within a few steps of the truth, or of 1 near a root.
    limit = 16 * torch.finfo(dtype).eps
    for name in UNARY.split():
        like_cpu(getattr(torch, name), x, rtol=limit, atol=limit, msg=name)
    for name in BINARY.split():
        y = x[x != 1e-20] if name == "remainder" else x  # the CPU's quotient would overflow
        like_cpu(getattr(torch, name), x[:, None], y, rtol=limit, atol=limit, msg=name)


# In float64, the CPU has too few digits of these to judge by.
EXACT = {
    "bessel_j0": partial(mpmath.besselj, 0),
    "bessel_j1": partial(mpmath.besselj, 1),
    "bessel_y0": partial(mpmath.bessely, 0),
    "bessel_y1": partial(mpmath.bessely, 1),
    "digamma": mpmath.digamma,
}


@pytest.mark.parametrize("name", EXACT)
def test_special_functions_match_exact_values(name):
    x = torch.tensor([1e-3, 0.7, 4, 7.3, 24.9, 25.1, 1e4], dtype=torch.float64)
    exact = x.clone().apply_(lambda value: float(EXACT[name](value)))
    actual = getattr(torch.special, name)(x.to(DEVICE))
    torch.testing.assert_close(actual.cpu(), exact, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize(
    "name", ["relu", "relu6", "gelu", "silu", "hardswish", "elu", "softplus", "mish", "logsigmoid"]
)
def test_activations_and_their_gradients(name):
    def function(x):
        y = getattr(F, name)(x.requires_grad_())
        return y, *torch.autograd.grad(y, x, x.detach().cos())

    like_cpu(function, torch.cat([torch.linspace(-12, 12, 60), torch.tensor([-90, 0, 3, 90])]))


def test_a_result_goes_to_a_strided_tensor():
    x = torch.randn(4, 8)
    out = torch.zeros(4, 8, 2, device=DEVICE)
    F.gelu(x.to(DEVICE), out=out[..., 0])
    torch.testing.assert_close(out.cpu(), torch.stack([F.gelu(x), torch.zeros(4, 8)], -1))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(
    "loss", [F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.binary_cross_entropy]
)
def test_losses_match_and_give_no_warning(loss, reduction):
    def function(x, target):
        value = loss(x.requires_grad_(), target, reduction=reduction)
        return value, *torch.autograd.grad(value.sum(), x)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        like_cpu(function, *torch.rand(2, 16, 1))
    assert not caught


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
def test_ranges_and_triangles(dtype):
    def function(x):
        like = {"dtype": dtype, "device": x.device}
        ranges = torch.arange(7, -20, -3, **like), torch.linspace(-8, 8, 9, **like)
        return *ranges, torch.eye(3, 5, **like), x.triu(1), x.mT.tril(-2), x.masked_fill(x > 9, -1)

    exactly_like_cpu(function, torch.arange(40).view(2, 4, 5).to(dtype))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + torch.ones(4), "same device"),
        (lambda x: x + x[:3], "must match the size"),
        (lambda x: x[1:].add_(x[:3]), "single memory location"),
        (lambda x: x.long().mul_(0.5), "can't be cast"),
        (lambda x: x.long() // 0, "ZeroDivisionError"),
        (lambda x: x.char().fill_(300), "without overflow"),
        (lambda x: x.char() ** 300, "without overflow"),
        (lambda x: x.bool() - x.bool(), "Subtraction"),
        (lambda x: x & x, "convert to an integer type"),
        (lambda x: F.binary_cross_entropy(x * 2, x), "between 0 and 1"),
    ],
)
def test_bad_arguments_raise_and_write_nothing(call, message):
    x = torch.ones(4, device=DEVICE)
    with pytest.raises(RuntimeError, match=message):
        call(x)
    assert x.tolist() == [1, 1, 1, 1]
