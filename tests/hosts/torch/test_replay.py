"""The replay of compiled functions."""

import copy

import pytest
import torch
import torch.nn.functional as F
from oldflame.torch import replay
from oldflame.torch.replay import replayed

CARD = "oldflame"
gpu = torch.oldflame


def inference(function, static=(), written=()):
    boxed = replayed(lambda arguments: function(*arguments), static, written, "inference")
    return lambda *arguments: boxed(list(arguments))


def count_replays(work):
    before = gpu.replays()
    work()
    return gpu.replays() - before


def test_results_that_are_kept_are_never_overwritten(on_card):
    def function(x, n):
        y = x * n
        return y, y.T[1], x[1:], n, None, x.argmax()

    call = inference(function)
    inputs = [torch.randn(4, 6, device=CARD)[1:, ::2] for _ in range(4)]
    results = []
    assert count_replays(lambda: results.extend(call(x, 2) for x in inputs)) == 3
    torch.testing.assert_close(results, [function(x, 2) for x in inputs], rtol=0, atol=0)
    y, column, rest, *_ = results[-1]
    assert column.data_ptr() == y.T[1].data_ptr()
    assert rest.data_ptr() == inputs[-1][1:].data_ptr()


def test_inputs_may_be_expanded_moved_or_written(on_card):
    def function(weight, total, x, scale):
        return (total.add_(weight * x * scale) + torch.tensor([1.0, 2.0, 3.0], device=CARD),)

    call = inference(function, static=[0], written=[1])
    weights = [torch.randn(3, device=CARD) for _ in range(2)]
    total, expected = torch.zeros(2, 3, device=CARD), torch.zeros(2, 3, device=CARD)
    replays = gpu.replays()
    for step in range(8):
        x = torch.randn(2, 1, device=CARD).expand(2, 3)
        weight, scale = weights[step // 4], torch.tensor(3.0 if step == 3 else 2.0)
        with torch.inference_mode(step == 1):
            results = call(weight, total, x, scale)
        torch.testing.assert_close(results[0], function(weight, expected, x, scale)[0])
    assert total.equal(expected)
    assert gpu.replays() > replays


def test_a_scalar_on_the_host_is_replayed_again_after_it_changes(on_card):
    call, x = inference(lambda x, rate: (x / rate,)), torch.ones(3, device=CARD)
    for rate in map(torch.tensor, (2.0, 0.0, -0.0)):
        replays = gpu.replays()
        assert all(call(x, rate)[0].equal(x / rate) for _ in range(3))
        assert gpu.replays() - replays == 2


def test_the_memory_of_recordings_is_bounded(on_card, monkeypatch, capsys):
    total = gpu.get_device_properties().total_memory
    monkeypatch.setattr(replay, "MEMORY_SHARE", 40_000 / total)
    monkeypatch.setattr(replay, "STALE_CALLS", 20)
    replay._card_at.cache_clear()
    call = inference(lambda x: (x + 1,))

    def twice(size):
        x = torch.ones(size, device=CARD)
        return count_replays(lambda: [call(x), call(x)])

    assert [twice(2048 + size) for size in range(5)] == [1, 1, 1, 0, 0]
    assert "more shapes than" in capsys.readouterr().err
    assert [twice(4096) for _ in range(12)][-1] == 2


def test_a_function_that_waits_runs_as_it_is(on_card, capsys):
    replay._warn_once.cache_clear()
    call = inference(lambda total, x: (total.add_(1), x[x > 0]), written=[0])
    total = torch.zeros(1, device=CARD)
    for size in (1, 2, 3):
        assert len(call(total, torch.arange(3, device=CARD) - 2 + size)[1]) == size
    assert total.item() == 3
    assert capsys.readouterr().err.count("without graph replay: waiting for the card") == 1


def test_a_call_within_a_capture_is_captured(on_card):
    call, x, graph = inference(lambda x: (x * 2,)), torch.ones(3, device=CARD), gpu.CUDAGraph()
    call(x)
    call(x)
    with gpu.graph(graph):
        (y,) = call(x)
    x.fill_(4)
    graph.replay()
    assert y.tolist() == [8] * 3


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 24)

    def forward(self, x):
        q, k, v = F.dropout(self.linear(x).tanh(), 0.2)[None, None].chunk(3, -1)
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.3).square().sum()


@pytest.mark.parametrize("forward_passes", [1, 2])
def test_training_gives_the_losses_and_gradients_of_eager_mode(on_card, forward_passes):
    model = Attention().to(CARD)
    inputs = torch.randn(5, forward_passes, 5, 8, device=CARD)

    def train(module):
        torch.manual_seed(3)
        history = []
        for batches in inputs:
            torch.compiler.cudagraph_mark_step_begin()
            losses = [module(x.clone()) for x in batches]
            history.append((losses, torch.autograd.grad(sum(losses), list(module.parameters()))))
        return history

    compiled = torch.compile(copy.deepcopy(model), mode="reduce-overhead")
    replays = gpu.replays()
    torch.testing.assert_close(train(compiled), train(model))
    assert gpu.replays() - replays >= (5 * forward_passes - 1) + 3


@pytest.mark.parametrize("options", [{"mode": "reduce-overhead"}, {"backend": "cudagraphs"}])
def test_a_bad_index_writes_nothing_and_raises_at_the_next_wait(on_card, options):
    @torch.compile(**options)
    def store(cache, table, token, place):
        cache.index_copy_(0, place, F.embedding(token, table) * 2)

    whole, table = torch.zeros(12, 2, device=CARD), torch.ones(3, 2, device=CARD)

    def call(token, place):
        indices = [torch.tensor([each], device=CARD) for each in (token, place)]
        return count_replays(lambda: store(whole[4:8], table, *indices))

    assert [call(0, 0), call(1, 0)] == [0, 1]
    for token, place in ((0, 5), (2**32, 1)):
        assert call(token, place) == 1
        with pytest.raises(RuntimeError, match="earlier call has failed"):
            gpu.synchronize()
        assert whole.count_nonzero() == 2
    call(2, 3)
    assert whole[4:8, 0].tolist() == [2, 0, 0, 2]


@pytest.mark.full
def test_a_resnet_and_its_optimiser_train_as_they_do_without_replay(on_card):
    """Batch norm's statistics and the optimiser's state are inputs that a graph updates."""
    from torchvision.models.resnet import BasicBlock

    layers = (BasicBlock(4, 4), torch.nn.Dropout(0.2), torch.nn.Flatten(), torch.nn.Linear(144, 3))
    model = torch.nn.Sequential(*layers).to(CARD)
    images, labels = torch.randn(12, 3, 4, 6, 6, device=CARD), torch.arange(3, device=CARD)

    def train(own, compiler):
        torch.manual_seed(1)
        optimiser = torch.optim.SGD(own.parameters(), 0.01, momentum=0.9)
        forward, update, losses = compiler(own), compiler(lambda: optimiser.step()), []
        for pair in images.split(2):
            optimiser.zero_grad()
            for x in pair:  # whose gradients add up
                losses.append(F.cross_entropy(forward(x), labels))
                losses[-1].backward()
            update()
        with torch.no_grad():
            own.eval()
            return losses, own.state_dict(), [forward(x) for x in images[:3]]

    replays = gpu.replays()
    replayed = train(copy.deepcopy(model), torch.compile(mode="reduce-overhead"))
    assert gpu.replays() - replays >= 11 + 10 + 2
    torch.testing.assert_close(replayed, train(model, lambda each: each), rtol=1e-4, atol=1e-4)
