"""scaled_dot_product_attention, and the modules that have fast paths for it."""

import copy

import pytest
import torch
import torch.nn.functional as F
from test_layers import DEVICE, HALVES, like_cpu
from torch import nn

pytestmark = pytest.mark.usefixtures("on_card")
attend = F.scaled_dot_product_attention


def heads(count, tokens, size, dtype=torch.float32):
    """As a model lays them out: heads inside tokens."""
    return torch.randn(2, tokens, count, size).to(dtype).transpose(1, 2)


@pytest.mark.parametrize(
    ("queries", "keys", "size", "causal"),
    [
        (70, 130, 40, False),
        (130, 135, 64, True),
        (67, 20, 80, True),
        (20, 33, 160, False),
        (1, 600, 64, False),
        (5, 9, 6, True),
    ],
)
def test_heads_of_any_size(queries, keys, size, causal):
    like_cpu(
        lambda q, k, v: attend(q, k, v, is_causal=causal),
        *(heads(1, tokens, size) for tokens in (queries, keys, keys)),
    )


@pytest.mark.parametrize("queries", [2, 20])
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_grouped_heads_with_a_mask_that_hides_whole_rows_and_tiles(dtype, queries):
    mask = torch.rand(2, 1, queries, 140) < 0.5
    mask[0, :, 1] = False
    mask[1, :, :, :70] = False
    like_cpu(
        lambda q, k, v, shown: attend(q, k, v, shown, enable_gqa=True),
        heads(4, queries, 8, dtype),
        heads(2, 140, 8, dtype),
        heads(2, 140, 12, dtype),
        mask,
    )


@pytest.mark.parametrize("queries", [2, 20])
def test_a_row_masked_by_the_lowest_float_attends_to_every_key(queries):
    q, k, v = heads(1, queries, 8), heads(1, 30, 8), heads(1, 30, 8)
    mask = torch.zeros(queries, 30)
    mask[1] = mask[:, 20:] = torch.finfo(mask.dtype).min
    actual = attend(*(x.to(DEVICE) for x in (q, k, v, mask)))
    torch.testing.assert_close(actual.cpu(), attend(q, k, v, mask))


def test_a_learned_mask_gets_its_gradient():
    like_cpu(attend, heads(2, 5, 8), heads(2, 7, 8), heads(2, 7, 8), torch.randn(2, 5, 7))


def test_float16_scores_may_pass_its_range():
    q, k, v = (heads(1, 20, 16, torch.float16) * scale for scale in (500, 500, 1))
    actual = attend(q.to(DEVICE), k.to(DEVICE), v.to(DEVICE)).cpu()
    torch.testing.assert_close(actual, attend(q.double(), k.double(), v.double()).half())


def test_the_scores_are_never_held():
    q, k, v = (torch.randn(1, 1, 256, 4).to(DEVICE).requires_grad_() for _ in range(3))
    of_out = torch.ones_like(q)
    torch.accelerator.reset_peak_memory_stats()
    memory, launches = torch.accelerator.memory_allocated(), torch.oldflame.launches()
    attend(q, k, v, is_causal=True).backward(of_out)
    assert torch.oldflame.launches() - launches == 3
    assert 0 < torch.accelerator.max_memory_allocated() - memory < 256 * 256


def test_dropout_follows_the_seed_and_the_gradient_drops_the_same_weights():
    q = torch.zeros(1, 1, 40, 8, device=DEVICE)
    v = torch.eye(40).to(DEVICE)[None, None].requires_grad_()
    torch.manual_seed(1)
    first, second = (attend(q, q, v, dropout_p=0.3) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(attend(q, q, v, dropout_p=0.3), first)
    assert not torch.equal(first, second)
    assert 0.25 < (first == 0).float().mean().item() < 0.35
    first.backward(v.detach())
    torch.testing.assert_close(v.grad.cpu(), first.detach().cpu().mT)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@torch.no_grad()
def test_the_fast_path_of_multi_head_attention(padded, need_weights):
    layer = nn.MultiheadAttention(16, 2, batch_first=True).eval()
    x = torch.randn(2, 6, 16)
    padding = torch.arange(6) >= torch.tensor([[6], [4]])

    def call(device):
        own = x.to(device)
        mask = padding.to(device) if padded else None
        return layer.to(device)(own, own, own, mask, need_weights)

    torch.testing.assert_close(call(DEVICE), call("cpu"), check_device=False)


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_the_fast_path_of_the_encoder(norm_first):
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, 0, "gelu", batch_first=True, norm_first=norm_first
    )
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=not norm_first).eval()
    x = torch.randn(2, 6, 16)
    padding = torch.arange(6) >= torch.tensor([[6], [4]])
    actual = copy.deepcopy(encoder).to(DEVICE)(x.to(DEVICE), None, padding.to(DEVICE)).cpu()
    torch.testing.assert_close(actual[~padding], encoder.train()(x, None, padding)[~padding])
