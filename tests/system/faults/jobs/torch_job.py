"""Training steps on two cards, with pinned memory and a side stream. See trial.py."""

import torch
import torch.nn.functional as F
from trial import run_each, step, tell_holdings, tell_result

SHAPES = [(4, 2, 3, 3), (4,), (4,), (10, 16), (10, 8)]
torch.manual_seed(0)
WEIGHTS = [torch.randn(shape) for shape in SHAPES]
IMAGES = torch.randn(2, 2, 4, 4)
LABELS = torch.tensor([3, 7])


def upload():
    return [weight.to("oldflame").requires_grad_() for weight in WEIGHTS]


def train(weights):
    torch.accelerator.synchronize()  # so that a second try can have the first one's pinned memory
    filters, scale, shift, matrix, table = weights
    images, labels = IMAGES.pin_memory().to("oldflame", non_blocking=True), LABELS.to("oldflame")
    x = F.batch_norm(F.conv2d(images, filters, padding=1), None, None, scale, shift, training=True)
    x = F.max_pool2d(x.relu(), 2).flatten(1)
    words = F.embedding(labels, table)[None, None]
    loss = F.cross_entropy(F.linear(x, matrix), labels)
    loss = loss + F.scaled_dot_product_attention(words, words, words).mean()
    updated = torch._foreach_add(weights, torch.autograd.grad(loss, weights), alpha=-0.1)
    tell_result("loss", loss.detach().cpu())
    tell_result("weights", torch.cat([weight.detach().flatten() for weight in updated]).cpu())


def cross_over(side):
    values = WEIGHTS[3].to("oldflame")
    side.wait_stream(torch.accelerator.current_stream())
    with side:
        ordered = values.sort().values
        values.record_stream(side)
    side.record_event().synchronize()
    tell_result("sorted", (ordered.to("oldflame:1") + 1).cpu())


def job():
    if weights := step(upload, RuntimeError):
        step(lambda: train(weights), RuntimeError)
        if side := step(lambda: torch.Stream("oldflame"), RuntimeError):
            step(lambda: cross_over(side), RuntimeError)
    weights = None
    step(torch.accelerator.empty_cache, RuntimeError)
    tell_holdings()


run_each(job)
