"""torchvision's own models."""

import pytest
import torch
from outside import cat_photograph, checkpoint
from PIL import Image
from safetensors.torch import load_file
from torchvision import models
from training import assert_trains_as_on_the_cpu

CLASSES = 10
TABBY_TO_EGYPTIAN_CAT = range(281, 286)


def batches(steps, size, side):
    return [
        (torch.randn(size, 3, side, side), torch.randint(CLASSES, (size,))) for _ in range(steps)
    ]


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.9, weight_decay=1e-4)


@pytest.mark.full
def test_resnet_18_trains(on_card):
    assert_trains_as_on_the_cpu(models.resnet18(num_classes=CLASSES), sgd, batches(3, 4, 48))


@pytest.mark.full
def test_mobilenet_v2_trains(on_card):
    model = models.mobilenet_v2(num_classes=CLASSES, dropout=0)
    assert_trains_as_on_the_cpu(model, sgd, batches(3, 4, 48))


def test_a_short_mobilenet_trains(on_card):
    stages = [[1, 16, 1, 1], [6, 24, 2, 2]]
    model = models.MobileNetV2(CLASSES, 0.5, stages, dropout=0)
    assert_trains_as_on_the_cpu(model, sgd, batches(2, 3, 16))


def test_a_vision_transformer_trains(on_card):
    model = models.VisionTransformer(16, 4, 2, 2, 32, 48, num_classes=CLASSES)
    model.heads.head.reset_parameters()  # it starts at zero, which would stop every gradient
    assert_trains_as_on_the_cpu(model, lambda p: torch.optim.AdamW(p, eps=1e-5), batches(3, 3, 16))


@pytest.mark.full
def test_pretrained_resnet_18_gives_the_cpus_top_five(on_card):
    model = models.resnet18().eval()
    folder = checkpoint("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(load_file(folder / "model.safetensors"))
    prepare = models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    photograph = prepare(Image.open(cat_photograph()).convert("RGB"))[None]
    with torch.no_grad():
        expected = model(photograph)[0].topk(5)
        actual = model.to("oldflame")(photograph.to("oldflame"))[0].topk(5)
    assert actual.indices.tolist() == expected.indices.tolist()
    assert actual.indices[0].item() in TABBY_TO_EGYPTIAN_CAT
    torch.testing.assert_close(actual.values.cpu(), expected.values, rtol=1e-4, atol=1e-4)
