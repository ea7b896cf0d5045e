"""Trains a small model of the usual layers on the CPU, and on "cuda" eagerly and compiled.

Its argument is the release of PyTorch that it expects.
"""

import copy
import functools
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

assert torch.__version__.partition("+")[0] == sys.argv[1], torch.__version__


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(1, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.words = nn.Embedding(5, 8)
        self.mix = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)
        self.classes = nn.Linear(8, 3)

    def forward(self, images, words):
        tokens = torch.cat([self.image(images).flatten(2).mT, self.words(words)], 1)
        return self.classes(self.mix(tokens).mean(1))


def train(model, images, words, labels, wrap=lambda model: model):
    forward = wrap(model)
    # With Adam's default epsilon, rounding decides the step of a gradient that should be zero.
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.02, eps=1e-3)
    losses = []
    for _ in range(3):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(forward(images, words), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    with torch.no_grad():
        model.eval()
        return model.state_dict() | {"scores": forward(images, words)}


torch.manual_seed(0)
model, batch = Model(), (torch.randn(4, 1, 6, 6), torch.randint(5, (4, 3)), torch.randint(3, (4,)))
expected, launches = train(copy.deepcopy(model), *batch), []
for wrap in (lambda model: model, torch.compile, functools.partial(torch.compile, dynamic=True)):
    torch.compiler.reset()
    before = torch.oldflame.launches()
    on_card = train(copy.deepcopy(model).cuda(), *(part.cuda() for part in batch), wrap)
    launches.append(torch.oldflame.launches() - before)
    assert {value.device.type for value in on_card.values()} == {"cuda"}
    torch.testing.assert_close(on_card, expected, check_device=False, atol=1e-4, rtol=1e-4)
assert max(launches[1:]) < launches[0], launches


def block(x):
    heads = nn.functional.dropout(x * 2, 0.25).unflatten(2, (2, 4)).transpose(1, 2)
    return nn.functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.25).sum()


def gradient_of(function):
    torch.manual_seed(1)
    x = torch.randn(2, 5, 8, device="cuda", requires_grad=True)
    return torch.autograd.grad(function(x), x)


recomputed = torch.compile(lambda x: checkpoint(block, x, use_reentrant=False), fullgraph=True)
for compiled in (recomputed, torch.compile(block, fullgraph=True, dynamic=True)):
    torch.testing.assert_close(gradient_of(compiled), gradient_of(block))
print("all is well")
