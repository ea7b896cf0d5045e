"""Prints how far a small Stable Diffusion's image on the card is from the CPU's, for each type."""

import copy
import json
import sys

import diffusers
import torch
import transformers


def pipeline():
    blocks = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
        attention_head_dim=2,
        **blocks,
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        **blocks,
    )
    words = ["<|startoftext|>", "<|endoftext|>", *"acft", *(f"{letter}</w>" for letter in "acft")]
    tokenizer = transformers.CLIPTokenizer(
        vocab={word: index for index, word in enumerate(words)}, merges=[], model_max_length=12
    )
    text = transformers.CLIPTextConfig(
        vocab_size=len(words),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=1,
    )
    scheduler = diffusers.PNDMScheduler(
        beta_start=0.00085, beta_end=0.012, skip_prk_steps=True, steps_offset=1
    )
    encoder = transformers.CLIPTextModel(text).eval()
    return diffusers.StableDiffusionPipeline(
        vae, encoder, tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )


def draw(pipe):
    noise = torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(1))
    noise = noise.to(pipe.device, pipe.unet.dtype)
    return pipe("a fat cat", num_inference_steps=2, latents=noise, output_type="pt").images.cpu()


torch.manual_seed(0)
original = pipeline()
expected = draw(original)
report = {"spread": expected.std().item()}
for name in sys.argv[1:]:
    image = draw(copy.deepcopy(original).to("oldflame", getattr(torch, name)))
    report[name] = (image - expected).abs().max().item()
print(json.dumps(report))
