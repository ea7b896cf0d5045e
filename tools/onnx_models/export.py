"""Writes a pretrained model as an ONNX file. It runs on PyTorch's Python: export.py NAME PATH."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

OPSET = 17


@dataclass
class Export:
    model: Any
    inputs: dict[str, Any]
    outputs: list[str]
    call: Callable[..., Any]
    free_axes: dict[str, dict[int, str]] = field(default_factory=dict)


def classifier(repository: str) -> Export:
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    inputs = {"pixels": torch.zeros(2, 3, 224, 224)}
    return Export(model, inputs, ["logits"], lambda x: model(x).logits, {"pixels": {0: "batch"}})


def gpt2() -> Export:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    caches = [f"{layer}.{side}" for layer in range(12) for side in ("key", "value")]

    def call(tokens: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        out = model(tokens, past_key_values=cache, attention_mask=mask, position_ids=positions)
        layers = out.past_key_values.layers
        return out.logits, *(side for layer in layers for side in (layer.keys, layer.values))

    inputs = {
        "tokens": torch.ones(1, 2, dtype=torch.long),
        "mask": torch.ones(1, 5, dtype=torch.long),
        "positions": torch.tensor([[3, 4]]),
        **{f"past.{name}": torch.zeros(1, 12, 3, 64) for name in caches},
    }
    free = {"tokens": {1: "new"}, "mask": {1: "all"}, "positions": {1: "new"}}
    free |= {f"past.{name}": {2: "old"} for name in caches}
    return Export(model, inputs, ["logits", *(f"present.{name}" for name in caches)], call, free)


def whisper() -> Export:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")

    def call(features: Any, tokens: Any) -> Any:
        mask = torch.ones_like(tokens)
        return model(features, None, tokens, mask, use_cache=False).logits

    inputs = {"features": torch.zeros(1, 80, 3000), "tokens": torch.ones(1, 3, dtype=torch.long)}
    return Export(model, inputs, ["logits"], call, {"tokens": {1: "tokens"}})


def detr() -> Export:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def call(pixels: Any) -> tuple[Any, Any]:
        out = model(pixels)
        return out.logits, out.pred_boxes

    free = {"pixels": {2: "height", 3: "width"}}
    return Export(model, {"pixels": torch.zeros(1, 3, 96, 128)}, ["logits", "boxes"], call, free)


def unet() -> Export:
    """Stable Diffusion's architecture in small, with random weights, in float16."""
    import diffusers

    torch.manual_seed(0)
    model = diffusers.UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(32, 64),
        layers_per_block=1,
        cross_attention_dim=32,
    ).half()
    inputs = {
        "latents": torch.zeros(1, 4, 16, 16).half(),
        "time": torch.tensor([10]),
        "text": torch.zeros(1, 7, 32).half(),
    }
    return Export(model, inputs, ["noise"], lambda *given: model(*given).sample)


EXPORTS: dict[str, Callable[[], Export]] = {
    "resnet-50": lambda: classifier("microsoft/resnet-50"),
    "vit": lambda: classifier("google/vit-base-patch16-224"),
    "gpt2": gpt2,
    "whisper-tiny": whisper,
    "detr": detr,
    "unet-f16": unet,
}


def main() -> None:
    name, path = sys.argv[1:]
    export = EXPORTS[name]()
    module = torch.nn.ModuleList([export.model]).eval()
    module.forward = export.call
    with torch.no_grad():
        torch.onnx.export(
            module,
            tuple(export.inputs.values()),
            path,
            input_names=list(export.inputs),
            output_names=export.outputs,
            dynamic_axes=export.free_axes,
            opset_version=OPSET,
            dynamo=False,
        )


if __name__ == "__main__":
    main()
