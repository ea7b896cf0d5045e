"""One step of each model. The architectures are the libraries' own, and have no weights."""

from collections.abc import Callable
from typing import Any

import torch

CARD = torch.device("oldflame", 0)
LLAMA_LAYERS = 32

Step = Callable[[], object]
# torch.compile, or a function that changes nothing.
Compiler = Callable[[Any], Any]
# The figures of a workload are the sum of those of its steps, each taken so many times.
Workload = list[tuple[Step, int]]


def _without_weights(make: Callable[[], Any], dtype: torch.dtype) -> Any:
    with torch.device("meta"):
        return make().to(dtype).to_empty(device=CARD)


def resnet(compiler: Compiler) -> Workload:
    import torchvision

    model = _without_weights(torchvision.models.resnet50, torch.float32)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
    images = torch.empty(32, 3, 224, 224, device=CARD)
    labels = torch.zeros(32, dtype=torch.long, device=CARD)
    run = compiler(model)

    def step() -> None:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(run(images), labels).backward()
        optimiser.step()

    return [(step, 1)]


def unet(compiler: Compiler) -> Workload:
    """Stable Diffusion 1.5 at 512 x 512, with the two latents that guidance needs."""
    from diffusers import UNet2DConditionModel

    model = _without_weights(lambda: UNet2DConditionModel(64, cross_attention_dim=768), torch.half)
    latents = torch.empty(2, 4, 64, 64, dtype=torch.half, device=CARD)
    text = torch.empty(2, 77, 768, dtype=torch.half, device=CARD)
    time = torch.tensor(500, device=CARD)
    run = compiler(model.eval())
    return [(torch.no_grad()(lambda: run(latents, time, text, return_dict=False)), 1)]


def _llama_token(compiler: Compiler, layers: int) -> Step:
    import transformers

    config = transformers.LlamaConfig(num_hidden_layers=layers)  # whose defaults are Llama-2-7B's
    model = _without_weights(lambda: transformers.LlamaForCausalLM(config), torch.half).eval()
    cache = transformers.StaticCache(config, max_cache_len=256)
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, torch.half, CARD)
    token = torch.zeros(1, 1, dtype=torch.long, device=CARD)
    run = compiler(model)
    step: Step = torch.no_grad()(lambda: run(token, past_key_values=cache, use_cache=True))
    return step


def llama(compiler: Compiler) -> Workload:
    """Each further layer adds as much as the second does."""
    one, two = (_llama_token(compiler, layers) for layers in (1, 2))
    return [(one, 2 - LLAMA_LAYERS), (two, LLAMA_LAYERS - 1)]


WORKLOADS = {"resnet": resnet, "unet": unet, "llama": llama}
