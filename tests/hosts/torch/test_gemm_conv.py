"""GEMMs and convolutions, at the sizes and layouts that OpInfo does not reach."""

import pytest
import torch
import torch.nn.functional as F

DEVICE = "oldflame"
FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-3, 4, shape).to(dtype)


def launches_of(function):
    before = torch.oldflame.launches()
    function()
    return torch.oldflame.launches() - before


def with_gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    ramp = (torch.arange(out.numel()) % 5 - 2).view(out.shape).to(out.dtype).to(out.device)
    return [out.detach(), *torch.autograd.grad(out, inputs, ramp)]


def assert_exact(function, *inputs):
    """Each result and gradient is the true one, rounded once."""
    actual = with_gradients(function, [x.to(DEVICE) for x in inputs])
    expected = with_gradients(function, [x.double() for x in inputs])
    for ours, true in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours.cpu(), true.to(inputs[0].dtype), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 700, 132), (5, 96, 40), (150, 77, 130)])
def test_linear(on_card, dtype, rows, depth, columns):
    shapes = [(rows, depth), (columns, depth), (columns,)]
    assert_exact(F.linear, *(whole_numbers(*shape, dtype=dtype) for shape in shapes))


def test_views_are_multiplied_where_they_lie(on_card):
    a, b, c = whole_numbers(3, 40, 70), whole_numbers(41, 66), whole_numbers(33)

    def product(a, b, c):
        return torch.baddbmm(c, a.mT[:, 1:], b[1:, ::2].expand(3, -1, -1), beta=2, alpha=-3)

    moved = [x.to(DEVICE) for x in (a, b, c)]
    assert launches_of(lambda: product(*moved)) == 1
    assert torch.equal(product(*moved).cpu(), product(a, b, c))


def test_an_output_may_be_an_operand(on_card):
    a = whole_numbers(70, 70)
    moved = a.to(DEVICE)
    assert torch.equal(moved.addmm_(moved, moved).cpu(), a + a @ a)


def test_a_beta_of_zero_ignores_nan(on_card):
    a = torch.ones(4, 4).to(DEVICE)
    nan = torch.full((4, 4), torch.nan).to(DEVICE)
    assert torch.addmm(nan, a, a, beta=0).cpu().eq(4).all()


def test_sums_of_halves_do_not_overflow(on_card):
    a = torch.tensor([[6e4] * 32 + [-6e4] * 32 + [1]] * 20).half().to(DEVICE)
    assert (a @ torch.ones(65, 20).half().to(DEVICE)).cpu().eq(1).all()


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
def test_integers_wrap(on_card, dtype):
    limits = torch.iinfo(dtype)
    a, b = torch.randint(limits.min, limits.max, (2, 37, 37), dtype=dtype)
    assert torch.equal((a.to(DEVICE) @ b.to(DEVICE)).cpu(), a @ b)


CONVOLUTIONS = {
    "stem": (F.conv2d, (2, 3, 20, 17), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "pointwise": (F.conv2d, (2, 24, 9, 9), (40, 24, 1, 1), {"stride": 2}),
    "depthwise": (F.conv2d, (2, 20, 13, 12), (20, 1, 3, 3), {"padding": 1, "groups": 20}),
    "dilated": (F.conv2d, (1, 12, 14, 15), (18, 6, 3, 2), {"dilation": (2, 3), "groups": 2}),
    "patches": (F.conv2d, (2, 3, 16, 16), (24, 3, 8, 8), {"stride": 8}),
    "audio": (F.conv1d, (2, 10, 150), (12, 10, 5), {"stride": 3, "padding": 4}),
    "volume": (F.conv3d, (1, 5, 5, 6, 7), (6, 5, 2, 3, 3), {"padding": 1}),
    "upsampling": (
        F.conv_transpose2d,
        (2, 12, 6, 7),
        (12, 5, 3, 4),
        {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2},
    ),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(on_card, name, dtype):
    function, image, weight, options = CONVOLUTIONS[name]
    channels = weight[1] * options["groups"] if function is F.conv_transpose2d else weight[0]
    inputs = (whole_numbers(*shape, dtype=dtype) for shape in (image, weight, (channels,)))
    assert_exact(lambda *tensors: function(*tensors, **options), *inputs)


def test_channels_last_is_kept_and_needs_no_copy(on_card):
    x = whole_numbers(2, 12, 9, 8).contiguous(memory_format=torch.channels_last)
    weight, bias = whole_numbers(10, 12, 3, 3), whole_numbers(10)
    moved = [tensor.to(DEVICE) for tensor in (x, weight, bias)]
    assert launches_of(lambda: F.conv2d(*moved)) == 1
    assert F.conv2d(*moved).is_contiguous(memory_format=torch.channels_last)
    assert_exact(F.conv2d, x, weight, bias)


def test_a_large_3x3_layer_takes_winograd_and_stays_precise(on_card):
    inputs = [torch.randn(4, 128, 24, 24), torch.randn(128, 128, 3, 3)]
    moved = [x.to(DEVICE) for x in inputs]

    def layer(x, weight):
        return F.conv2d(x, weight, padding=1)

    assert launches_of(lambda: layer(*moved)) == 4
    expected = with_gradients(layer, [x.double() for x in inputs])
    for ours, true in zip(with_gradients(layer, moved), expected, strict=True):
        assert (ours.cpu() - true).square().mean().sqrt() < 3e-6 * true.std()


def test_unfold_and_fold(on_card):
    options = {"kernel_size": (3, 2), "dilation": (1, 2), "padding": 1, "stride": (2, 1)}
    assert_exact(
        lambda x: F.fold(F.unfold(x, **options), (7, 8), **options), whole_numbers(2, 3, 7, 8)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x[0, 0] @ x[0, 0, 1:], "cannot be multiplied"),
        (lambda x: x[0, 0] @ x[0, 0].cpu(), "same device"),
        (lambda x: x[0, 0] @ x[0, 0].half(), "same dtype"),
        (lambda x: F.conv2d(x, x.half()), "should be the same"),
        (lambda x: F.conv2d(x, x[:, 1:]), "channels"),
        (lambda x: F.conv2d(x, x, dilation=2), "Kernel size can't be greater"),
        (
            lambda x: F.conv3d(x[0, 0, 0, 0].expand(1, 3, *[1100] * 3), x[..., None], stride=500),
            "in parts",
        ),
    ],
)
def test_bad_operands_raise(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(2, 3, 4, 4).to(DEVICE))
