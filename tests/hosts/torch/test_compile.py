"""torch.compile: what it fuses, and that it behaves as eager mode does."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
from oldflame.torch import compilation
from torch import nn
from torch.utils.checkpoint import checkpoint

CARD = "cuda" if os.environ.get("OLDFLAME_AS_CUDA") else "oldflame"
pytestmark = pytest.mark.usefixtures("on_card")
full = pytest.mark.full


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def launched(function, *arguments):
    before = torch.oldflame.launches()
    return function(*arguments), torch.oldflame.launches() - before


def on_card(*shapes, **options):
    return [
        torch.randn(shape).to(CARD).requires_grad_(options.get("grad", False)) for shape in shapes
    ]


def close(actual, expected, error=2e-5):
    torch.testing.assert_close(actual, expected, rtol=error, atol=error, check_device=False)


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rms_norm(x, residual, weight):
    x = (x + residual).half().float()
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


ONE_LAUNCH = {
    "chain": (lambda x, y: (x.mT * y + 1).sigmoid().double(), (3, 5, 7), (5,)),
    "rms norm": (rms_norm, (2, 3, 40), (3, 40), (40,)),
    "masked softmax": (
        lambda x, m: (x / 8).masked_fill(m > 1, -1e9).softmax(-1),
        (4, 6, 6),
        (6, 6),
    ),
    "rope": (
        lambda x, *rest: rotate(x.view(5, 3, 8).transpose(0, 1), *rest),
        (5, 24),
        (5, 8),
        (5, 8),
    ),
    "linear": (
        lambda x, w, b, r: F.gelu(F.linear(x, w, b) + r),
        (2, 9, 12),
        (20, 12),
        (20,),
        (2, 9, 20),
    ),
    "convolution": (
        lambda x, w, b, r: (F.conv2d(x, w, b, padding=1) + r).relu(),
        *[(2, 3, 5, 5), (4, 3, 3, 3), (4,), (2, 4, 1, 1)],
    ),
    "projections": (
        lambda x, q, k, v, b: (F.linear(x, q, b), F.linear(x, k), F.linear(x, v)),
        *[(2, 1, 16), (24, 16), (8, 16), (8, 16), (24,)],
    ),
    "side by side": (lambda x, y: (x.exp(), y.sum(-1)), (7,), (3, 4)),
}


@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_it_takes_one_launch(name):
    function, *shapes = ONE_LAUNCH[name]
    inputs = on_card(*shapes)
    result, launches = launched(torch.compile(function, fullgraph=True), *inputs)
    close(result, function(*(each.cpu() for each in inputs)))
    assert launches == 1 < launched(function, *inputs)[1]


class Activations(nn.Module):
    def forward(self, x):
        return F.elu(F.softplus(x.tanh()))


def test_every_way_of_asking_for_it_compiles():
    layers, [x] = Activations(), on_card((9,))
    in_place = copy.deepcopy(layers)
    in_place.compile()
    decorated = torch.compile(mode="max-autotune-no-cudagraphs")(lambda x: layers(x))
    for function in (torch.compile(layers, backend="inductor"), in_place, decorated):
        result, launches = launched(function, x)
        assert torch.equal(result, layers(x))
        assert launches == 1


def test_other_backends_and_the_cpu_are_left_alone(monkeypatch):
    def function(x):
        return x.sin() * 2 + 1

    [x], graphs = on_card((4,)), []
    assert launched(torch.compile(function, backend="aot_eager"), x)[1] == 3
    monkeypatch.setattr(compilation, "_has_cpp_compiler", lambda: True)
    monkeypatch.setattr(
        "torch._inductor.compile_fx.compile_fx",
        lambda graph, *_, **__: graphs.append(graph) or graph,
    )
    torch.compile(function)(x)
    assert not graphs
    torch.compile(function)(x.cpu())
    assert len(graphs) == 1


def test_a_graph_of_the_cpus_between_two_breaks_needs_no_compiler(request):
    def function(x):
        y = (x * 2).cpu()
        torch._dynamo.graph_break()
        return y.sin() + 1

    request.addfinalizer(compilation._has_cpp_compiler.cache_clear)
    compilation._has_cpp_compiler.cache_clear()
    [x] = on_card((4,))
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        close(torch.compile(function)(x), function(x))


def test_the_safe_switch_turns_fusion_off(monkeypatch):
    [x] = on_card((4,))
    monkeypatch.setenv("OLDFLAME_SAFE", "1")
    assert launched(torch.compile(lambda x: x.sin() * 2 + 1), x)[1] == 3


def test_a_result_and_its_detached_twin_stay_apart():
    [x] = on_card((4,), grad=True)
    result, detached = torch.compile(lambda x: (y := x.sin() * 2, y.detach()))(x)
    assert not detached.requires_grad
    close(torch.autograd.grad(result.sum(), x)[0], x.cos() * 2)


def test_options_are_honoured_or_refused():
    x, w = on_card((9, 8), (8, 8))
    unfused = torch.compile(lambda x: (x @ w).relu(), options={"epilogue_fusion": False})
    assert launched(unfused, x)[1] == 2
    with pytest.raises(Exception, match=r"cpp_wrapper=True is one of Inductor's.*Leave it out"):
        torch.compile(lambda x: x + 1, options={"cpp_wrapper": True})(x)


def test_one_compilation_serves_every_shape():
    def function(x, past, weight):
        x = F.layer_norm(x * x.size(1), (8,), weight)
        keys = torch.cat([past, x], 1).unflatten(2, (2, 4)).transpose(1, 2)
        return F.scaled_dot_product_attention(keys, keys, keys).mean(2) * 2

    compiled = torch.compile(function, dynamic=True)
    for place, (batches, tokens, past) in enumerate([(3, 5, 7), (2, 9, 2), (5, 2, 33)]):
        inputs = on_card((batches, tokens, 8), (batches, past, 8), (8,), grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if place else "default"):
            result = compiled(*inputs)
        actual, expected = (
            [out, *torch.autograd.grad(out.square().sum(), inputs)]
            for out in (result, function(*inputs))
        )
        close(actual, expected, 1e-4)


def test_graph_breaks_the_cpu_and_sizes_that_depend_on_values():
    def function(x, factor):
        y = (x * factor + 1).relu()
        if y.sum() > 0:
            y = y.sort().values.cpu().exp().to(x.device) - 1
        return y[y > 1] * 2 + y.argmax().item()

    [x], factor = on_card((3, 8)), torch.tensor(0.5)
    close(torch.compile(function)(x, factor), function(x, factor))
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        torch.compiler.reset()
        close(torch.compile(function)(x, factor), function(x, factor))


def test_updates_views_and_strides_are_eager_modes():
    def function(a, b, image, weight):
        old = a.clone()
        a.copy_(b * 2)
        b.copy_(old.mT + 1)
        return a[1:], b.mT.cos(), F.conv2d(image, weight).tanh() * 2

    def outcome(function):
        torch.manual_seed(0)
        a, b, image, weight = on_card((4, 4), (4, 4), (2, 4, 3, 3), (5, 4, 2, 2))
        results = function(a, b, image.contiguous(memory_format=torch.channels_last), weight)
        assert results[0].data_ptr() == a[1:].data_ptr()
        assert a._version > 0
        return [*results, a, b]

    torch.testing.assert_close(
        outcome(torch.compile(function)), outcome(function), check_stride=True
    )


@pytest.mark.parametrize("update", ["index_copy", "index", "slices"])
def test_a_cache_is_updated_where_it_lies(update):
    def function(cache, at, x):
        if update == "index_copy":
            cache.index_copy_(1, at, x * 2)
        elif update == "index":
            cache[:, at] = x * 2
        else:
            cache[:2, 5:7] = x * 2
        return cache, cache[1]

    (cache, x), at = on_card((2, 4096, 8), (2, 2, 8)), torch.tensor([9, 3], device=CARD)
    expected = cache.clone()
    function(expected, at, x)
    torch.oldflame.reset_peak_memory_stats()
    assert launched(torch.compile(function), cache, at, x)[1] == 1
    assert torch.oldflame.max_memory_allocated() == torch.oldflame.memory_allocated()
    assert torch.equal(cache, expected)


def test_a_view_of_an_updated_input_keeps_its_gaps():
    whole = torch.randn(5, 7)
    compiled = torch.compile(lambda x: x.relu_().chunk(2, 1)[1], dynamic=True)
    close(compiled(whole.to(CARD)[1:, 1:]), whole[1:, 4:].relu(), 0)


@pytest.mark.parametrize("mode", ["nearest", pytest.param("bilinear", marks=full)])
def test_interpolation_keeps_its_own_kernels(mode):
    def function(x):
        return F.interpolate(x, scale_factor=(2, 1.5), mode=mode)

    compiled = torch.compile(function, dynamic=True)
    for side in (3, 6):
        [x] = on_card((2, 4, side, 5), grad=True)
        actual, expected = (
            launched(lambda f, x: [y := f(x), *torch.autograd.grad(y, x, y.detach())], each, x)
            for each in (compiled, function)
        )
        close(actual, expected, 0)


def test_a_bad_index_writes_nothing_and_raises_at_the_next_wait():
    cache, x = on_card((4, 8), (1, 8))
    before = cache.clone()
    torch.compile(lambda at: cache.index_copy_(0, at, x + 1))(torch.tensor([4], device=CARD))
    with pytest.raises((IndexError, RuntimeError), match="out of range in a function under"):
        torch.oldflame.synchronize()
    assert torch.equal(cache, before)


@pytest.mark.parametrize("recomputed", [False, True])
def test_dropout_draws_eager_modes_numbers(recomputed):
    def block(x):
        x = F.dropout(x.transpose(1, 2) * 2, 0.3) + torch.rand_like(x.transpose(1, 2))
        F.dropout(x + 1, 0.4)  # Its result is not used, but it takes its turn.
        x = F.scaled_dot_product_attention(x, x, x, dropout_p=0.2)
        return F.dropout(x[..., 1:], 0.5).sum(-1) + F.dropout(x, 0.1).amax(-1)

    def outcome(function):
        torch.manual_seed(3)
        result = function(x)
        return result, *torch.autograd.grad(result.sum(), x), torch.rand(4, device=CARD)

    [x] = on_card((2, 5, 3, 8), grad=True)
    function = (lambda x: checkpoint(block, x, use_reentrant=False)) if recomputed else block
    close(outcome(torch.compile(function, fullgraph=True)), outcome(block))


@pytest.mark.parametrize("half", [torch.float16, pytest.param(torch.bfloat16, marks=full)], ids=str)
def test_autocast_casts_as_it_does_eagerly(half):
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4)).to(CARD)
    [x] = on_card((6, 8))

    def outcome(function):
        with torch.autocast(CARD, half):
            result = function(x)
        return result, *torch.autograd.grad(
            result.float().square().mean(), list(model.parameters())
        )

    close(outcome(torch.compile(model)), outcome(model), 2 * torch.finfo(half).eps)


def peak_of(step):
    step()
    torch.oldflame.reset_peak_memory_stats()
    before = torch.oldflame.memory_allocated()
    step()
    return torch.oldflame.max_memory_allocated() - before


@pytest.mark.parametrize("kind", ["inference", "training", "checkpointed"])
def test_it_needs_no_more_memory_than_eager_mode(kind):
    def layer(x):
        return x + F.layer_norm(F.gelu(x @ weight) @ weight, (16,))

    def model(x):
        for _ in range(4):
            x = checkpoint(layer, x, use_reentrant=False) if kind == "checkpointed" else layer(x)
        return x.square().mean()

    def step(function):
        loss = function(x)
        return torch.autograd.grad(loss, weight) if loss.requires_grad else loss

    [x], [weight] = on_card((256, 16)), on_card((16, 16), grad=kind != "inference")
    compiled = torch.compile(model)
    assert peak_of(lambda: step(compiled)) <= peak_of(lambda: step(model))


def test_the_graph_can_be_kept_for_a_second_backward_pass():
    [x] = on_card((5,), grad=True)
    loss = torch.compile(lambda x: (x.cumsum(0).exp() * x).sum())(x)
    first, second = (torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2))
    close(first, second, 0)


@full
def test_a_compiled_optimiser_takes_eager_modes_steps():
    def outcome(wrap):
        torch.manual_seed(0)
        weights = on_card((6, 5), (5,), (3, 2, 2), grad=True)
        step = wrap(torch.optim.AdamW(weights, lr=0.1).step)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn(weight.shape).to(CARD)
            launches = launched(step)[1]
        return weights, launches

    (actual, fewer), (expected, more) = outcome(torch.compile), outcome(lambda step: step)
    close(actual, expected)
    assert fewer <= 2 < more
