"""Trains beside a copy on the CPU until it is ended, and prints a dot for each step."""

import copy
import sys

import torch

cap = int(sys.argv[1])
assert torch.oldflame.mem_get_info()[1] == cap
hoard = []
try:
    while True:
        hoard.append(torch.empty(8 << 20, dtype=torch.uint8, device="oldflame"))
except torch.OutOfMemoryError as error:
    message = str(error)
assert "--memory" in message
assert 0 < len(hoard) * (8 << 20) < cap
hoard.pop()

torch.manual_seed(0)
layers = torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
reference = torch.nn.Sequential(*layers)
models = {"cpu": reference, "oldflame": copy.deepcopy(reference).to("oldflame")}
optimisers = {name: torch.optim.SGD(model.parameters(), 0.01) for name, model in models.items()}
while True:
    x = torch.randn(8, 16)
    losses = []
    for name, model in models.items():
        optimisers[name].zero_grad()
        loss = torch.nn.functional.mse_loss(model(x.to(name)), x[:, :1].to(name))
        loss.backward()
        optimisers[name].step()
        losses.append(loss.cpu())
    torch.testing.assert_close(*losses)
    print(end=".", flush=True)
