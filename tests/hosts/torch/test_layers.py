"""Softmax, losses, norms, pooling and resizing, where OpInfo's samples do not reach."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

DEVICE = "oldflame"
HALVES = [torch.float16, torch.bfloat16]
pytestmark = pytest.mark.usefixtures("on_card")


def outcome(function, arguments, device, dtype=None):
    """The results, the gradients of the real arguments and parameters, and a module's buffers."""
    own = [x.detach().to(device, dtype if x.is_floating_point() else None) for x in arguments]
    inputs = [x.requires_grad_() for x in own if x.is_floating_point()]
    buffers = []
    if isinstance(function, nn.Module):
        function = copy.deepcopy(function).to(device, dtype)
        inputs += function.parameters()
        buffers = list(function.buffers())
    results = tree_leaves(function(*own))
    tracked = [x for x in results if x.requires_grad]
    ramps = [(torch.arange(x.numel()) % 7 / 4 - 0.5).view(x.shape).to(x) for x in tracked]
    gradients = torch.autograd.grad(tracked, inputs, ramps)
    return [x.detach().cpu() for x in (*results, *gradients, *buffers)]


def like_cpu(function, *arguments, steps=32):
    """Against float64, within so many FP32 steps of the largest element, or two steps of a half."""
    dtype = arguments[0].dtype
    error = torch.finfo(dtype).eps * (2 if dtype in HALVES else steps)
    actual = outcome(function, arguments, DEVICE)
    expected = outcome(function, arguments, "cpu", torch.float64)
    assert actual[0].dtype == dtype
    for ours, exact in zip(actual, expected, strict=True):
        limit = error * exact.abs().max().item() if exact.is_floating_point() else 0
        torch.testing.assert_close(ours.to(exact.dtype), exact, rtol=0, atol=limit)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def randomised(module):
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -1, 1)
    return module


LAYOUTS = pytest.mark.parametrize("layout", [torch.clone, channels_last])


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
@pytest.mark.parametrize(
    ("shape", "dim"), [((2, 9001), 1), ((2, 8300), 1), ((3, 200, 37), 1), ((301, 3), 1)]
)
def test_softmax_of_long_and_short_lines(function, shape, dim):
    like_cpu(lambda x: function(x, dim), torch.randn(shape))


def test_softmax_of_extreme_scores():
    inf = float("inf")
    x = torch.tensor(
        [[1e30, -1e30, 1e30], [-inf, 0, -inf], [-inf] * 3, [inf, 0, 1], [inf - inf] * 3]
    )
    for function in (torch.softmax, torch.log_softmax, torch._safe_softmax):
        torch.testing.assert_close(function(x.to(DEVICE), 1).cpu(), function(x, 1), equal_nan=True)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("shape", [(700, 5), (2, 5, 13, 21)])
def test_cross_entropy_with_weights_and_ignored_targets(shape, reduction):
    weight = torch.rand(5)
    like_cpu(
        lambda x, y: F.cross_entropy(x, y, weight.to(x), ignore_index=3, reduction=reduction),
        torch.randn(shape),
        torch.randint(5, (shape[0], *shape[2:])),
    )


@pytest.mark.parametrize("target", [5, -1])
def test_a_bad_target_raises_and_the_card_carries_on(target):
    x = torch.zeros(2, 5, device=DEVICE)
    with pytest.raises(IndexError, match=f"Target {target} is out of bounds.*from 0 to 4"):
        F.nll_loss(x, torch.tensor([0, target], device=DEVICE))
    assert F.nll_loss(x + 1, torch.tensor([0, -100], device=DEVICE)).item() == -1


@pytest.mark.parametrize("padded", [False, True])
def test_ctc_loss_of_long_empty_and_impossible_transcripts(padded):
    frames, counts = torch.tensor([200, 9, 3, 40]), torch.tensor([140, 0, 5, 7])
    labels = [torch.randint(1, 6, (count,)) for count in counts]
    targets = nn.utils.rnn.pad_sequence(labels, True, -100) if padded else torch.cat(labels)
    scores = torch.randn(200, 4, 6, dtype=torch.float64)

    def loss(x, *rest):
        return F.ctc_loss(x.log_softmax(2), *rest, reduction="none", zero_infinity=True)

    # The gradient is the exponential of sums of 200 logarithms, each rounded at about 300.
    like_cpu(loss, scores, targets, frames, counts, steps=300 * 200**0.5)
    with pytest.raises(IndexError, match="out of bounds"):
        loss(scores.to(DEVICE), targets + 5, frames, counts)


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize("shape", [(2, 8300), (2, 4101), (300, 12)])
def test_row_norms(kind, shape):
    like_cpu(randomised(kind(shape[1], eps=1e-5)), torch.randn(shape))


@LAYOUTS
@pytest.mark.parametrize("shape", [(3, 8, 6, 6), (2, 6, 5, 3), (2, 4, 52, 50), (70, 36, 1, 1)])
@pytest.mark.parametrize(
    "kind",
    [nn.BatchNorm2d, lambda n: nn.BatchNorm2d(n).eval(), lambda n: nn.GroupNorm(2, n)],
    ids=["training", "evaluation", "groups"],
)
def test_channel_norms_and_their_running_statistics(kind, shape, layout):
    like_cpu(randomised(kind(shape[1])), layout(torch.randn(shape) + 1))


def test_instance_norm_keeps_running_statistics():
    norm = nn.InstanceNorm2d(3, affine=True, track_running_stats=True)
    like_cpu(randomised(norm), torch.randn(2, 3, 5, 4) + 1)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.LayerNorm(64)])
def test_a_large_mean_does_not_cancel_the_variance(norm):
    x = torch.randn(3, 4, 64) + 10_000
    actual = copy.deepcopy(norm).to(DEVICE)(x.to(DEVICE)).cpu().double()
    # The mean itself is known only to FP32's step at that size.
    torch.testing.assert_close(actual, norm.double()(x.double()), rtol=0, atol=2 * 2**-10)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_summed_in_float32(dtype):
    x = (torch.randn(2, 4, 12, 12) * 9000).to(dtype)
    like_cpu(nn.BatchNorm2d(4), x)
    like_cpu(nn.GroupNorm(2, 4, dtype=dtype), x)
    like_cpu(nn.LayerNorm(12, dtype=dtype), x)
    like_cpu(nn.AvgPool2d(6), x.abs())


def test_the_steps_of_synchronised_batch_norm_make_batch_norm():
    x, of_out = torch.randn(2, 6, 3, 4, 4).to(DEVICE)
    norm = randomised(nn.BatchNorm2d(3)).to(DEVICE)
    running = [norm.running_mean.clone(), norm.running_var.clone()]
    out = norm(x.requires_grad_())
    out.backward(of_out)
    with torch.no_grad():
        parts = [torch.batch_norm_stats(part, norm.eps) for part in x.split([2, 4])]
        counts = torch.tensor([32.0, 64.0], device=DEVICE)
        mean, scale = torch.batch_norm_gather_stats_with_counts(
            x, *map(torch.stack, zip(*parts, strict=True)), *running, 0.1, norm.eps, counts
        )
        shared = (of_out, x, mean, scale, norm.weight)
        level, slope, *of_parameters = torch.batch_norm_backward_reduce(*shared, True, True, True)
        actual = [
            torch.batch_norm_elemt(x, norm.weight, norm.bias, mean, scale, norm.eps),
            torch.batch_norm_backward_elemt(*shared, level, slope, counts.int()),
            *of_parameters,
            *running,
        ]
    expected = [out, x.grad, norm.weight.grad, norm.bias.grad, norm.running_mean, norm.running_var]
    torch.testing.assert_close([t.cpu() for t in actual], [t.cpu() for t in expected])


IMAGE_LAYERS = [
    nn.MaxPool2d(3, 2, 1, return_indices=True),
    nn.MaxPool2d(2, 3, dilation=2, ceil_mode=True),
    nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    nn.AdaptiveAvgPool2d((4, 15)),
    nn.AdaptiveMaxPool2d(3),
    nn.Upsample(scale_factor=2),
    nn.Upsample(size=(5, 17), mode="bilinear"),
    nn.Upsample(size=(13, 6), mode="bicubic", align_corners=True),
    lambda x: F.interpolate(x, (4, 3), mode="bilinear", antialias=True),
]


@LAYOUTS
@pytest.mark.parametrize("layer", IMAGE_LAYERS)
def test_pooling_and_resizing_keep_the_layout(layer, layout):
    x = layout(torch.randn(2, 6, 9, 10))
    like_cpu(layer, x)
    assert tree_leaves(layer(x.to(DEVICE)))[0].stride() == tree_leaves(layer(x))[0].stride()


@pytest.mark.parametrize(
    ("pool", "axes"), [(F.fractional_max_pool2d, 2), (F.fractional_max_pool3d, 3)]
)
def test_fractional_pooling(pool, axes):
    samples = torch.rand(2, 3, axes)
    like_cpu(
        lambda x: pool(x, (2, 3, 2)[:axes], (4, 5, 1)[:axes], None, True, samples.to(x)),
        torch.randn(2, 3, *(9, 11, 5)[:axes]),
    )


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("samples", [-1, 2])
def test_roi_align(samples, aligned):
    from torchvision.ops import roi_align

    boxes = torch.tensor([[0, 1.3, 2.1, 15, 9.7], [1, -9, -7, 45, 31], [1, 4, 4, 4.2, 4.1]])
    like_cpu(
        lambda x: roi_align(x, boxes.to(x), (3, 4), 0.5, samples, aligned), torch.randn(2, 5, 9, 11)
    )


@pytest.mark.parametrize("count", [0, 1, 700])
def test_nms(count):
    from torchvision.ops import nms

    corners = torch.rand(count, 2) * 300
    boxes = torch.cat([corners, corners + 10 + 20 * torch.rand(count, 2)], 1)
    scores = torch.rand(count)
    assert torch.equal(nms(boxes.to(DEVICE), scores.to(DEVICE), 0.3).cpu(), nms(boxes, scores, 0.3))


def test_roi_align_refuses_a_box_of_an_image_that_is_not_there():
    from torchvision.ops import roi_align

    with pytest.raises(IndexError, match="names image 2, but the batch has 2"):
        roi_align(
            torch.ones(2, 1, 4, 4).to(DEVICE), torch.tensor([[2.0, 0, 0, 2, 2]]).to(DEVICE), 1
        )


@pytest.mark.parametrize("scale", [1.15, 2.15])
@pytest.mark.parametrize("axes", [1, 3])
def test_nearest_follows_a_scale_that_the_size_does_not_show(axes, scale):
    """As CUDA does. The CPU takes a shortcut here for some layouts and sizes."""
    x = torch.randn(1, 2, *[6] * axes)
    expected = x
    for dim in range(2, 2 + axes):
        expected = expected.index_select(dim, (torch.arange(int(6 * scale)) / scale).long())
    assert torch.equal(F.interpolate(x.to(DEVICE), scale_factor=scale).cpu(), expected)
