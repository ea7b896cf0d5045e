"""Counts a small training step as `make cost` does, and then runs it with nothing in between.

It prints the first as the eager mode's figures, and the second as the compiled mode's.
"""

import torch
from torch import nn

from tools.torch_models import calls

model = nn.Sequential(
    *(part for _ in range(3) for part in (nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU()))
).to(calls.CARD)
images = torch.randn(2, 8, 24, 24, device=calls.CARD)
optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def step():
    optimiser.zero_grad()
    model(images).square().mean().backward()
    optimiser.step()


calls.tell(mode="eager", calls=calls.Calls().count(step))
calls.profiled(step)
calls.tell(call=-1, card=0)
calls.tell(mode="compiled", calls={-1: 1})
