"""A convolution and a transformer layer, forward and backward, on the card and on the CPU."""

import copy

import torch

from oldflame.report import write_finding, write_worst
from oldflame.torch import NAME, adapter

WIDTH, CLASSES, BATCH = 64, 10, 4


def make_model() -> torch.nn.Module:
    # No ReLU: at its corner, a rounding error would change a gradient outright.
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False),
        torch.nn.BatchNorm2d(16),
        torch.nn.SiLU(),
        torch.nn.Flatten(2),
        torch.nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, "gelu", batch_first=True),
        torch.nn.Flatten(),
        torch.nn.Linear(16 * WIDTH, CLASSES),
    )


def results_on(device: str, model: torch.nn.Module, images: torch.Tensor) -> list[torch.Tensor]:
    """The logits, the loss and every gradient."""
    model = copy.deepcopy(model).to(device)
    logits = model(images.to(device))
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(BATCH).to(device))
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return [result.detach().cpu().double() for result in (logits, loss, *gradients)]


def main() -> None:
    try:
        adapter.find()
    except adapter.AdapterError as error:
        write_finding(skipped=str(error))
        return
    torch.manual_seed(1)
    model, images = make_model(), torch.randn(BATCH, 3, 16, 16)
    pairs = zip(results_on(NAME, model, images), results_on("cpu", model, images), strict=True)
    write_worst([float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs])


if __name__ == "__main__":
    main()
