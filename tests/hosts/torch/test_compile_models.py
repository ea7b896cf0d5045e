"""Models that others wrote, compiled, against the CPU."""

import copy

import diffusers
import peft
import pytest
import torch
import torchvision
import transformers
from training import relative_error

CARD = "oldflame"
pytestmark = [pytest.mark.full, pytest.mark.usefixtures("on_card")]
TEXT = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def resnet(memory_format=torch.contiguous_format):
    block = torchvision.models.resnet.Bottleneck
    shortcut = torch.nn.Sequential(
        torch.nn.Conv2d(8, 16, 1, 2, bias=False), torch.nn.BatchNorm2d(16)
    )
    stem = torchvision.ops.Conv2dNormActivation(3, 8), torch.nn.MaxPool2d(3, 2, 1)
    model = torch.nn.Sequential(
        *stem, block(8, 4, 2, shortcut), block(16, 4), torch.nn.AdaptiveAvgPool2d(1)
    )
    return model.to(memory_format=memory_format), [
        torch.randn(3, 3, 12, 12).to(memory_format=memory_format)
    ]


def unet():
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        mid_block_type=None,
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=2,
        cross_attention_dim=8,
    )
    return model, [torch.randn(2, 4, 4, 4), torch.tensor([3, 9]), torch.randn(2, 3, 8)]


def padded_text():
    tokens = torch.tensor([[4, 9, 31, 2, 17], [8, 8, 40, 0, 0]])
    return [tokens, (tokens != 0).long()]


def bert():
    config = transformers.BertConfig(
        **TEXT, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    return transformers.BertForMaskedLM(config), padded_text()


def lora():
    model = transformers.Qwen3ForCausalLM(
        transformers.Qwen3Config(**TEXT, num_key_value_heads=1, head_dim=8, use_cache=False)
    )
    model.gradient_checkpointing_enable({"use_reentrant": False})
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config), padded_text()


MODELS = {
    "resnet": resnet,
    "resnet, channels last": lambda: resnet(torch.channels_last),
    "unet": unet,
    "bert": bert,
    "lora": lora,
}


def outcome(model, inputs, device, wrap):
    """Of a training step and then of inference, with their launches."""
    model = copy.deepcopy(model).to(device).train()
    forward, inputs = wrap(model), [each.to(device) for each in inputs]

    def scores():
        result = forward(*inputs)
        return result if isinstance(result, torch.Tensor) else result[0]

    before = torch.oldflame.launches()
    trained = scores()
    trained.sin().sum().backward()
    between = torch.oldflame.launches()
    model.eval()
    with torch.no_grad():
        inferred = scores()
    gradients = [each.grad for each in model.parameters() if each.requires_grad]
    results = [[trained], gradients, [inferred, *model.buffers()]]
    return results, (between - before, torch.oldflame.launches() - between)


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_and_infers_as_on_the_cpu_with_fewer_launches(name):
    torch.compiler.reset()
    model, inputs = MODELS[name]()
    expected, _ = outcome(model, inputs, "cpu", lambda each: each)
    _, eager = outcome(model, inputs, CARD, lambda each: each)
    actual, compiled = outcome(model, inputs, CARD, torch.compile)
    print(f"{name}: {eager} launches eagerly, {compiled} compiled")
    for ours, right in zip(actual, expected, strict=True):
        assert relative_error(ours, right) < 1e-4
    assert compiled[0] < eager[0]
    assert compiled[1] < eager[1]
