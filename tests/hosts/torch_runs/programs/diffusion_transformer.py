"""A diffusion transformer in bfloat16, whose activations are too large for float16."""

import copy
import ctypes
import json
from pathlib import Path

import diffusers
import torch

torch.manual_seed(0)
torch.set_grad_enabled(False)
original = diffusers.DiTTransformer2DModel(
    num_attention_heads=6, attention_head_dim=64, num_layers=1, sample_size=32, patch_size=2
).eval()
(block,) = original.transformer_blocks
block.attn1.to_v.weight *= 2**19
block.ff.net[0].proj.weight *= 3  # which reaches far into the GELU's tail
block.ff.net[2].weight *= 2**18
original.bfloat16()
latents, steps, labels = torch.randn(4, 4, 32, 32).bfloat16(), torch.arange(4), torch.arange(4)


def denoise(device, dtype, watch=lambda model: None):
    model = copy.deepcopy(original).to(device, dtype)
    watch(model)
    return (
        model(latents.to(device, dtype), steps.to(device), labels.to(device)).sample.cpu().float()
    )


def watch_products(model):
    """Records the range of each large product, and the PTX instructions of a multiply-add."""
    paths = Path("/proc/self/maps").read_text().splitlines()
    path = next(line for line in paths if "oldflame-emulator" in line).split(maxsplit=5)[5]
    emulator, counts = ctypes.CDLL(path), (ctypes.c_int64 * 8)()

    def before(*_):
        torch.oldflame.synchronize()
        emulator.oldflameEmulatorStartCounting(ctypes.c_uint64(0), ctypes.c_size_t(0))

    def after(layer, inputs, output):
        torch.oldflame.synchronize()
        emulator.oldflameEmulatorStopCounting(counts)
        taken = inputs[0].cpu().float().abs()
        products[layers[layer]] = {
            "greatest_input": taken.max().item(),
            "least_input": taken[taken > 0].min().item(),
            "greatest_output": output.cpu().abs().max().item(),
            "instructions": 32 * counts[1] / (output.numel() * layer.in_features),
        }

    (own,) = model.transformer_blocks
    layers = {own.attn1.to_out[0]: "attention", own.ff.net[0].proj: "up", own.ff.net[2]: "down"}
    for layer in layers:
        layer.register_forward_pre_hook(before)
        layer.register_forward_hook(after)


products = {}
exact = denoise("cpu", torch.float32)
results = {
    "cpu": denoise("cpu", torch.bfloat16),
    "card": denoise("oldflame", torch.bfloat16, watch_products),
}
errors = {name: ((result - exact).norm() / exact.norm()).item() for name, result in results.items()}
print(json.dumps({"errors": errors, "products": products}))
