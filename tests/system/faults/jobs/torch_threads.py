"""Threads train on two cards at once: half on the default streams, and half on their own."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F

THREADS = 8
STEPS = 4
torch.manual_seed(0)
INPUTS = torch.randn(THREADS, 6, 16)
WEIGHTS = torch.randn(THREADS, 16, 16) / 4


def train(thread, device):
    weights = WEIGHTS[thread].to(device).clone().requires_grad_()
    for _ in range(STEPS):
        x = INPUTS[thread] if device == "cpu" else INPUTS[thread].pin_memory()
        y = F.layer_norm(x.to(device, non_blocking=True) @ weights, (16,)).relu()
        (gradient,) = torch.autograd.grad(y.softmax(1).square().sum(), weights)
        with torch.no_grad():
            weights -= 0.1 * gradient
    return weights.detach()


def work(thread):
    device, other = f"oldflame:{thread % 2}", f"oldflame:{1 - thread % 2}"
    with torch.Stream(device) if thread >= THREADS // 2 else contextlib.nullcontext():
        result = train(thread, device).to(other).cpu()
        assert 0 <= torch.rand(8, device=device).max().item() < 1
    torch.accelerator.empty_cache()
    return result


with ThreadPoolExecutor(THREADS) as pool:
    results = list(pool.map(work, range(THREADS)))
for thread, result in enumerate(results):
    torch.testing.assert_close(result, train(thread, "cpu"))
