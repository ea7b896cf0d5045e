"""Gradient checkpointing must recompute with the same random numbers and the same casts."""

import functools
import os

import pytest
import torch
import transformers
from torch.utils import checkpoint

CARD = "cuda" if os.environ.get("OLDFLAME_AS_CUDA") else "oldflame"
pytestmark = pytest.mark.usefixtures("on_card")


@pytest.mark.parametrize("half", [None, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("reentrant", [False, True])
def test_gpt_2_with_dropout_gets_the_gradients_that_it_gets_without(reentrant, half):
    config = transformers.GPT2Config(
        vocab_size=32, n_positions=8, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    assert min(config.attn_pdrop, config.resid_pdrop) > 0
    model = transformers.GPT2LMHeadModel(config).to(f"{CARD}:1").train()
    tokens = torch.randperm(32)[:16].view(2, 8).to(model.device)
    calls = []
    model.transformer.h[0].ln_1.register_forward_pre_hook(lambda *_: calls.append(1))

    def step():
        torch.manual_seed(1)
        model.zero_grad()
        with torch.autocast(CARD, half, enabled=half is not None):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        later = torch.rand(4, device=model.device)
        return [loss, later, *(parameter.grad for parameter in model.parameters())]

    expected = step()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    torch.testing.assert_close(step(), expected, rtol=0, atol=0)
    assert len(calls) == 3, "the second step runs each block twice"


def recompute_everything(*arguments, **options):
    return checkpoint.CheckpointPolicy.MUST_RECOMPUTE


SELECTIVE = functools.partial(checkpoint.create_selective_checkpoint_contexts, recompute_everything)


@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": SELECTIVE},
    ],
    ids=["reentrant", "plain", "selective"],
)
def test_the_mask_is_the_same_in_both_passes(wrap, options):
    torch.compiler.reset()
    x = torch.ones(200, device=CARD, requires_grad=True)
    y = wrap(lambda x: checkpoint.checkpoint(torch.nn.functional.dropout, x, **options))(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 200
    assert torch.equal(x.grad, y)
