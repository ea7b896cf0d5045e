"""CUDA graphs. Each replay is held to what the same calls give in eager mode."""

import copy
import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

CARD = "oldflame"
gpu = torch.oldflame


def captured(work, **options):
    graph = gpu.CUDAGraph()
    with gpu.graph(graph, **options):
        result = work()
    return graph, result


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def test_a_capture_runs_nothing_and_a_replay_is_one_graph(on_card):
    x = torch.ones(5, device=CARD)
    launches = gpu.launches()
    graph, (y, inside) = captured(lambda: (x.add_(1) * 3, gpu.is_current_stream_capturing()))
    assert inside
    assert not gpu.is_current_stream_capturing()
    assert gpu.launches() == launches
    assert x.tolist() == [1] * 5

    replays = gpu.replays()
    graph.replay()
    graph.replay()
    assert y.tolist() == [9] * 5
    assert (gpu.replays() - replays, gpu.launches() - launches) == (2, 4)


def test_the_pool_outlives_the_capture_and_ends_with_the_graph(on_card):
    x = torch.ones(1 << 14, device=CARD)
    gc.collect()
    gpu.empty_cache()
    reserved = gpu.memory_reserved()
    graph, y = captured(lambda: x.neg().neg().neg().neg().neg().neg())
    gpu.empty_cache()
    assert gpu.memory_reserved() - reserved == 2 * x.nbytes
    others = [torch.full_like(x, 7) for _ in range(4)]
    graph.replay()
    assert all(each.eq(7).all() for each in others)
    del graph, others
    assert_same(y, x)
    del y
    gpu.empty_cache()
    assert gpu.memory_reserved() == reserved


@pytest.mark.parametrize("handle", [False, True])
def test_graphs_share_a_pool(on_card, handle):
    x = torch.ones(1 << 12, device=CARD)
    pool = gpu.graph_pool_handle() if handle else None
    first, a = captured(lambda: (x + 1).sum(), pool=pool)
    reserved = gpu.memory_reserved()
    second, b = captured(lambda: (x + a).sum(), pool=pool or first.pool())
    assert gpu.memory_reserved() - reserved < x.nbytes
    x.fill_(0)
    first.replay()
    second.replay()
    assert (a.item(), b.item()) == (2**12, 2**24)


def test_copies_fills_and_scratch_memory_are_replayed_on_any_stream(on_card):
    given, taken = torch.zeros(3000).pin_memory(), torch.zeros(3000).pin_memory()

    def work():
        x = given.to(CARD, non_blocking=True)
        longer = x.clone().resize_(6000)  # a copy by the driver
        taken.copy_(longer[:3000].sort().values, non_blocking=True)
        return x.sum()

    graph, total = captured(work)
    for stream in (gpu.current_stream(), gpu.Stream()):
        given.copy_(torch.randint(0, 100, (3000,)))
        with gpu.stream(stream):
            graph.replay()
        stream.synchronize()
        assert_same(taken, given.sort().values)
        assert_same(total, given.sum())


def test_streams_that_wait_for_the_capture_join_it(on_card):
    x, side = torch.ones(4, device=CARD), gpu.Stream()
    done = gpu.Event()

    def work():
        y = x * 2
        side.wait_stream(gpu.current_stream())
        with gpu.stream(side):
            z = y + 1
            done.record()
        y.record_stream(side)
        done.wait()
        return z * y

    graph, result = captured(work)
    with gpu.stream(side):
        assert not gpu.is_current_stream_capturing()
    with pytest.raises(RuntimeError, match="last recorded in a capturing stream"):
        done.synchronize()
    x.fill_(3)
    graph.replay()
    assert result.tolist() == [42] * 4


def test_other_threads_carry_on_during_a_capture(on_card):
    x, seen = torch.ones(4, device=CARD), []

    def elsewhere():
        seen.append((x * 5).sum().item())
        gpu.synchronize()
        seen.append(gpu.is_current_stream_capturing())

    def work():
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return x + 1

    graph, y = captured(work)
    graph.replay()
    assert seen == [20, False]
    assert y.tolist() == [2] * 4


FORBIDDEN = {
    "item": lambda x: x.sum().item(),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 0],
    "device": lambda x: gpu.synchronize(),
    "stream": lambda x: gpu.current_stream().synchronize(),
    "query": lambda x: gpu.current_stream().query(),
    "upload": lambda x: x.copy_(torch.zeros(4)),
    "seed": lambda x: torch.manual_seed(1),
    "fallback": lambda x: torch.linalg.eigvals(x.view(2, 2)),
}


@pytest.mark.parametrize("name", FORBIDDEN)
def test_what_cannot_be_captured_raises_and_the_process_carries_on(on_card, name):
    x, graph = torch.ones(4, device=CARD), gpu.CUDAGraph()
    refusal = "not permitted when the stream is capturing"
    with pytest.raises(RuntimeError, match=refusal), gpu.graph(graph):
        FORBIDDEN[name](x.add_(1))
    assert gpu.current_stream() == gpu.default_stream()
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    with gpu.graph(graph):
        x.mul_(5)
    graph.replay()
    assert x.tolist() == [5] * 4


def test_misuse_is_refused(on_card):
    x = torch.ones(4, device=CARD)

    def swallow_an_error():
        with pytest.raises(RuntimeError):
            x.cpu()

    with pytest.raises(RuntimeError, match="earlier error: waiting for the card"):
        captured(swallow_an_error)
    with pytest.raises(RuntimeError, match="non-default stream"):
        gpu.CUDAGraph().capture_begin()
    graph, _ = captured(lambda: x + 1)
    with pytest.raises(RuntimeError, match="already has a capture"), gpu.graph(graph):
        pass
    with pytest.raises(RuntimeError, match="replaying a graph"):
        captured(graph.replay)
    with pytest.raises(NotImplementedError, match="external event"):
        captured(gpu.Event(external=True).record)
    weight = torch.nn.Parameter(x.clone())
    weight.grad = x
    with pytest.raises(RuntimeError, match="capturable=True"):
        captured(torch.optim.Adam([weight]).step)


def test_a_graph_that_is_dropped_while_capturing_lets_its_stream_go(on_card):
    with gpu.stream(gpu.Stream()):
        graph = gpu.CUDAGraph()
        graph.capture_begin()
        del graph
        gc.collect()
        assert torch.ones(2, device=CARD).sum().item() == 2


def test_replays_draw_the_numbers_of_eager_mode(on_card):
    x, own = torch.full((3, 11), 0.5, device=CARD), torch.Generator(CARD)

    def work():
        return [
            F.dropout(x, 0.3),
            torch.randn(9, device=CARD, generator=own),
            torch.randint(1000, (9,), device=CARD),
            torch.bernoulli(x),
            torch.poisson(x),
            torch.multinomial(x, 2),
        ]

    def rounds(step):
        torch.manual_seed(5)
        own.manual_seed(6)
        return [[*step(), torch.rand(2, device=CARD)] for _ in range(3)]

    def replay():
        graph.replay()
        return [each.clone() for each in results]

    state = gpu.get_rng_state()
    graph, results = captured(work)
    assert_same(gpu.get_rng_state(), state)
    replays = gpu.replays()
    drawn = rounds(replay)
    assert gpu.replays() - replays == 3
    assert_same(drawn, rounds(work))
    assert not drawn[0][0].equal(drawn[1][0])


def test_generators_share_a_state(on_card):
    default = gpu.default_generators[0]
    before, other = default.graphsafe_get_state(), default.clone_state()

    def work():
        first = torch.rand(4, device=CARD)
        default.graphsafe_set_state(other)
        second = torch.rand(4, device=CARD)
        default.graphsafe_set_state(before)
        return first, second

    graph, (first, second) = captured(work)
    graph.replay()
    assert_same(first, second)
    assert default.get_offset() == other.get_offset() == 4


class Block(torch.nn.Module):
    def __init__(self, checkpointed=False):
        super().__init__()
        self.linear, self.checkpointed = torch.nn.Linear(8, 24), checkpointed

    def attend(self, x):
        q, k, v = F.dropout(self.linear(x), 0.2)[None, None].chunk(3, -1)
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.3)[0, 0]

    def forward(self, x):
        return (
            checkpoint(self.attend, x, use_reentrant=False) if self.checkpointed else self.attend(x)
        )


@pytest.mark.parametrize(
    ("checkpointed", "options"),
    [(False, {"foreach": True}), (True, {"fused": True})],
    ids=["foreach", "fused and checkpointed"],
)
def test_a_whole_training_step_is_replayed(on_card, checkpointed, options):
    model = torch.nn.Sequential(torch.nn.Embedding(10, 8), Block(checkpointed)).to(CARD)
    batches = torch.randint(8, (4, 2, 5), device=CARD)
    batches[2, 1, 0] = -100

    def train(model, graphed):
        optimiser = torch.optim.AdamW(model.parameters(), 0.05, capturable=True, **options)
        batch = batches[0].clone()

        def step():
            optimiser.zero_grad()
            loss = F.cross_entropy(model(batch[0]), batch[1])
            loss.backward()
            optimiser.step()
            return loss.detach()

        torch.manual_seed(1)
        step()
        graph, loss = captured(step) if graphed else (None, None)
        losses = []
        for each in batches[1:]:
            batch.copy_(each)
            graph.replay() if graphed else (loss := step())
            losses.append(loss.clone())
        return losses, model.state_dict()

    torch.testing.assert_close(train(copy.deepcopy(model), True), train(model, False))


def test_graphed_callables_give_the_gradients_of_eager_mode(on_card):
    eager = [Block().to(CARD), Block().to(CARD)]
    inputs = torch.randn(2, 5, 8, device=CARD)
    samples = tuple((torch.zeros(5, 8, device=CARD, requires_grad=True),) for _ in eager)
    graphed = gpu.make_graphed_callables(tuple(copy.deepcopy(eager)), samples, num_warmup_iters=1)

    def gradients(first, second):
        torch.manual_seed(2)
        found = []
        for x in inputs:
            loss = second(first(x.detach().requires_grad_())).square().sum()
            weights = [first.linear.weight, second.linear.weight]
            found.append([each.clone() for each in torch.autograd.grad(loss, weights)])
        return found

    replays = gpu.replays()
    assert_same(gradients(*graphed), gradients(*eager))
    assert gpu.replays() - replays == 8


def test_operators_that_wait_only_in_eager_mode_are_captured(on_card):
    def work(x, source):
        scattered = x.detach().masked_scatter(x > 0, source)
        gradient = torch.autograd.grad(x.max() + 3 * x.min(), x)
        return scattered, gradient, torch.triu_indices(3, 4, 1, device=x.device)

    x, source = torch.zeros(2, 3, device=CARD, requires_grad=True), torch.randn(4, device=CARD)
    graph, results = captured(lambda: work(x, source))
    x.detach().copy_(torch.tensor([[2, 0, 2], [-1, 1, 0]]))
    graph.replay()
    assert_same(results, work(x.cpu(), source.cpu()))
    x.detach().fill_(1)
    graph.replay()
    with pytest.raises(RuntimeError, match="source < number of ones"):
        gpu.synchronize()
    assert_same(results[0], x)


# Each takes a table of 4 x 2 and two indices.
INDEXING = {
    "embedding": lambda t, i: F.embedding(i, t),
    "subscript": lambda t, i: t[i],
    "gather": lambda t, i: t.gather(0, i[None]),
    "index_copy_": lambda t, i: t.index_copy_(0, i, t[:2] + 1),
    "index_put_": lambda t, i: t.index_put_((i,), t[:2] + 1),
    "scatter_add_": lambda t, i: t.scatter_add_(0, i[None], t[:1] + 1),
    "nll_loss": lambda t, i: F.nll_loss(t.T, i),
    "embedding_bag": lambda t, i: F.embedding_bag(i[None], t),
}


@pytest.mark.parametrize("name", INDEXING)
def test_a_bad_index_writes_nothing_and_raises_at_the_next_wait(on_card, name):
    whole = torch.zeros(12, 2, device=CARD)
    indices = torch.tensor([5, 5], device=CARD)
    graph, result = captured(lambda: INDEXING[name](whole[4:8], indices))
    graph.replay()
    graph.replay()
    with pytest.raises(RuntimeError, match=r"earlier call has failed.* 5 is out of bounds"):
        whole.cpu()
    assert not whole.any()

    table = torch.randn(4, 2)
    whole[4:8] = table
    indices.copy_(torch.tensor([3, 1]))
    graph.replay()
    torch.testing.assert_close(result.cpu(), INDEXING[name](table, indices.cpu()))


# The table needs a gradient, which is computed from the same bad indices.
DIFFERENTIABLE_INDEXING = {
    name: call for name, call in INDEXING.items() if not name.endswith("_")
} | {
    "take": lambda t, i: t.take(i),
    "put": lambda t, i: t.put(i, t[0], accumulate=True),
    "index_add": lambda t, i: t.index_add(0, i, t[:2]),
    "index_fill": lambda t, i: t.index_fill(0, i, 1),
    "index_reduce": lambda t, i: t.index_reduce(0, i, t[:2], "mean"),
    "index_put": lambda t, i: t.index_put((i,), t[:2], accumulate=True),
    "scatter_reduce": lambda t, i: t.scatter_reduce(0, i[None], t[:1], "amax"),
    "frequency": lambda t, i: F.embedding(i, t, scale_grad_by_freq=True),
    "largest of a bag": lambda t, i: F.embedding_bag(i[None], t, mode="max"),
    "weighted bag": lambda t, i: F.embedding_bag(i[None], t, mode="sum", per_sample_weights=t[:1]),
    "cross_entropy": lambda t, i: F.cross_entropy(t.T, i, label_smoothing=0.1),
    "multi_margin_loss": lambda t, i: F.multi_margin_loss(t.T, i),
    "max_unpool": lambda t, i: F.max_unpool1d(t[None, :1], i[None, None], 2),
}


@pytest.mark.full
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", DIFFERENTIABLE_INDEXING)
def test_a_bad_index_is_harmless_in_a_backward_pass(on_card, name, deterministic):
    """The emulator ends the context at an access that leaves its allocation."""

    def work(table, indices):
        result = DIFFERENTIABLE_INDEXING[name](table, indices)
        return result, torch.autograd.grad(result.sum(), table)

    table = torch.rand(4, 2, requires_grad=True)
    own = table.detach().to(CARD).requires_grad_()
    indices = torch.tensor([3, 1], device=CARD)
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    try:
        graph, results = captured(lambda: work(own, indices))
    finally:
        torch.use_deterministic_algorithms(False)
    for bad in (1000, -1000, 2**32 + 1, -(2**63), 2):
        indices[0] = bad
        graph.replay()
        if bad != 2:
            with pytest.raises(RuntimeError, match="earlier call has failed"):
                gpu.synchronize()
    torch.testing.assert_close(results, work(table, indices.cpu()), check_device=False)


WAITS = {
    "device": lambda: gpu.synchronize(),
    "stream": lambda: gpu.current_stream().synchronize(),
    "event": lambda: gpu.current_stream().record_event().synchronize(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_every_wait_raises_a_failed_check_though_its_graph_is_gone(on_card, wait):
    x = torch.full((2,), 0.5, device=CARD)
    graph, _ = captured(lambda: (torch._assert_async(x[0], "none"), F.binary_cross_entropy(x, x)))
    for value, words in ((0, "none"), (2, "between 0 and 1")):
        x.fill_(value)
        graph.replay()
        if value:
            graph.reset()
        with pytest.raises(RuntimeError, match=words):
            WAITS[wait]()
        WAITS[wait]()
