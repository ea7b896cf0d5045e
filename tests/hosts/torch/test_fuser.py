"""The fuser's two operators, on which the backend of torch.compile stands."""

import pytest
import torch

DEVICE = "oldflame"


def launch(text, tensors, shape, scalars=(), *message):
    program = torch.ops.oldflame.fuser_program(text)
    before = torch.ops.oldflame.launches()
    torch.ops.oldflame.fuser_run(program, tensors, [len(shape), *shape], list(scalars), *message)
    return torch.ops.oldflame.launches() - before


def test_a_program_takes_views_and_scalars_in_one_launch():
    text = """section 1
        x = load F32 0
        w = load F16 1
        s = scalar F32 0
        y = MulScaled F32 x w s
        total = sum F32 y
        store F32 2 y
        store F32 3 total"""
    x, w = torch.arange(60.0).view(5, 4, 3), torch.arange(5.0).half()
    y, total = torch.empty(3, 4, 5, device=DEVICE), torch.empty(3, 4, 1, device=DEVICE)
    assert launch(text, [x.to(DEVICE).permute(2, 1, 0), w.to(DEVICE), y, total], y.shape, [2]) == 1
    expected = x.permute(2, 1, 0) * w * 2
    assert torch.equal(y.cpu(), expected)
    assert torch.equal(total.cpu(), expected.sum(-1, keepdim=True))


@pytest.mark.parametrize("length", [7, 64])
def test_masks_are_those_of_successive_eager_dropouts(length):
    text = "section 0\na = keep Bool 0 0.3\nb = keep Bool 1 0.6\nstore Bool 0 a\nstore Bool 1 b"
    x = torch.ones(9, length, device=DEVICE)
    torch.manual_seed(3)
    eager = [torch.native_dropout(x, chance, True)[1] for chance in (0.3, 0.6, 0.5)]
    torch.manual_seed(3)
    masks = [torch.empty_like(x, dtype=torch.bool) for _ in range(2)]
    assert launch(text, masks, x.shape) == 1
    masks.append(torch.native_dropout(x, 0.5, True)[1])
    assert torch.equal(torch.stack(masks).cpu(), torch.stack(eager).cpu())


def test_each_replay_of_a_graph_draws_the_next_eager_mask():
    x, graph = torch.ones(5, 12, device=DEVICE), torch.oldflame.CUDAGraph()
    mask = torch.empty_like(x, dtype=torch.bool)
    with torch.oldflame.graph(graph):
        launch("section 0\na = keep Bool 0 0.4\nstore Bool 0 a", [mask], x.shape)
    torch.manual_seed(5)
    eager = [torch.native_dropout(x, 0.4, True)[1].cpu() for _ in range(2)]
    assert not torch.equal(*eager)
    torch.manual_seed(5)
    for expected in eager:
        graph.replay()
        assert torch.equal(mask.cpu(), expected)


def test_a_bad_index_writes_nothing_and_raises_at_the_next_wait():
    text = "section 0\ni = load I64 0\nx = constant F32 1\nscatter F32 1 0 x i"
    indices, out = torch.tensor([2, 3], device=DEVICE), torch.zeros(4, device=DEVICE)
    assert launch(text, [indices, out[:3]], [2], [], "Place {} is past the cache.") == 1
    with pytest.raises(RuntimeError, match="Place 3 is past the cache"):
        out.cpu()
    assert out.tolist() == [0, 0, 1, 0]


def test_wrong_calls_say_what_is_wrong():
    text, out = "section 0\nx = iota I64 0\nstore I64 0 x", torch.empty(4, device=DEVICE)
    with pytest.raises(ValueError, match=r"line 2.*has no 'Guess'"):
        launch("section 0\nx = Guess F32 y", [out], [4])
    with pytest.raises(ValueError, match="be I64"):
        launch(text, [out], [4])
    with pytest.raises(ValueError, match="suit the shape"):
        launch(text, [out.long()], [5])
    with pytest.raises(RuntimeError, match="on a card"):
        launch(text, [out.long().cpu()], [4])
    with pytest.raises(RuntimeError, match="no fused program -1"):
        torch.ops.oldflame.fuser_run(-1, [out], [1, 4], [])
