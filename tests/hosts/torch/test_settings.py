"""PyTorch's switches hold on the card as they do with CUDA."""

import pytest
import torch
import torchvision
from torch import nn

CARD = "oldflame"
pytestmark = pytest.mark.usefixtures("on_card")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "dtype", [torch.half, torch.int32, torch.bool, torch.complex128, torch.uint64], ids=str
)
def test_determinism_fills_new_memory(deterministic, dtype):
    def made(device):
        options = {"dtype": dtype, "device": device}
        return [
            torch.empty(5, **options),
            torch.empty_strided((2, 2), (1, 3), **options),
            torch.ones(2, dtype=dtype).to(device).resize_(6),
        ]

    torch.testing.assert_close(made(CARD), made("cpu"), equal_nan=True, check_device=False)


def test_a_memory_fraction_bounds_the_tensors_and_the_cache_of_one_card():
    torch.oldflame.empty_cache()
    total = torch.oldflame.get_device_properties(1).total_memory
    limit = torch.oldflame.memory_reserved(1) + (10 << 20)
    torch.oldflame.set_per_process_memory_fraction(limit / total, 1)
    try:
        assert torch.oldflame.get_per_process_memory_fraction(1) == limit / total
        for mib in (8, 6, 4):
            torch.empty(mib << 20, dtype=torch.uint8, device="oldflame:1")
            assert torch.oldflame.memory_reserved(1) <= limit
        with pytest.raises(torch.OutOfMemoryError, match=r"12\.0 MiB more .* memory fraction"):
            torch.empty(12 << 20, dtype=torch.uint8, device="oldflame:1")
        torch.empty(12 << 20, dtype=torch.uint8, device="oldflame:0")
        assert torch.ones(3, device="oldflame:1").sum().item() == 3
    finally:
        torch.oldflame.set_per_process_memory_fraction(1.0, 1)
    with pytest.raises(ValueError, match="from 0 to 1"):
        torch.oldflame.set_per_process_memory_fraction(1.5)


def test_autocast_has_a_rule_wherever_cuda_has_one():
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    cast = [
        name for name in torch._C._dispatch_get_all_op_names() if has_rule(name, "AutocastCUDA")
    ]
    lacking = [name for name in cast if not has_rule(name, "AutocastPrivateUse1")]
    assert [name for name in lacking if "cudnn" not in name] == []
    image, boxes = torch.ones(1, 1, 4, 4).half().to(CARD), torch.tensor([[0.0, 0, 0, 2, 2]])
    with torch.autocast(CARD):
        assert torchvision.ops.roi_align(image, boxes.to(CARD), 1).dtype == torch.half


def test_autocast_does_not_round_one_half_type_to_the_other():
    x = torch.tensor([1 + 2**-10]).half().to(CARD)
    with torch.autocast(CARD, torch.bfloat16):
        assert torch.dot(x, torch.ones_like(x)).item() == 1 + 2**-10


def test_autocast_leaves_the_steps_of_a_kernel_alone():
    scores, labels = torch.randn(2, 3).half().to(CARD), torch.tensor([1, 2]).to(CARD)
    with torch.autocast(CARD):
        gradient = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            scores, scores.t().contiguous().t(), labels - 1, labels - 1, labels - 1, 0
        )
    assert gradient.dtype == torch.half


@torch.no_grad()
def test_a_transformer_layer_follows_autocast_in_evaluation():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True).to(CARD)
    x = torch.randn(2, 3, 8).half().to(CARD)
    with torch.autocast(CARD):
        torch.testing.assert_close(layer.eval()(x), layer.train()(x), rtol=0, atol=0)
    scripted = torch.jit.script(layer.eval())
    torch.testing.assert_close(scripted(x.float()), layer(x.float()))
