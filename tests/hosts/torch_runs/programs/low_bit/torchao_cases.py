"""torchao's quantised layers on the card. test_low_bit.py gives it to pytest."""

import copy

import pytest
import torch
from measuring import DEVICE, assert_near, measured
from torchao import quantization


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def quantised(layer, device, config):
    layer = copy.deepcopy(layer).to(device)
    quantization.quantize_(layer, config)
    return layer


@pytest.mark.parametrize("tokens", [1, 36])
def test_int4_weights(tokens):
    """The weights lie on the grid of each group, so that quantising loses nothing."""
    layer = torch.nn.Linear(256, 20, dtype=torch.bfloat16)
    codes = torch.randint(16, (20, 4, 64))
    codes[..., :2] = torch.tensor([0, 15])
    layer.weight.data.copy_(((codes - 5) / 2 ** torch.randint(5, 8, (20, 4, 1))).flatten(1))
    config = quantization.Int4WeightOnlyConfig(64, int4_packing_format="tile_packed_to_4d")
    ours, x = quantised(layer, DEVICE, config), torch.randn(tokens, 256).bfloat16()
    assert ours.weight.qdata.dtype == torch.int32
    with torch.no_grad():
        assert_near(ours(x.to(DEVICE)), layer(x), 2**-7)


def test_the_plain_int4_format_is_refused_with_a_remedy():
    layer = torch.nn.Linear(128, 8, dtype=torch.bfloat16)
    with pytest.raises(NotImplementedError, match="tile_packed_to_4d"):
        quantised(layer, DEVICE, quantization.Int4WeightOnlyConfig())


@pytest.mark.parametrize("tokens", [1, 36])
def test_int8_weights_are_never_widened(tokens):
    layer, config = torch.nn.Linear(256, 256), quantization.Int8WeightOnlyConfig()

    def with_gradient(layer, x):
        y = layer(x.requires_grad_())
        return y.detach(), *torch.autograd.grad(y, x, y.detach())

    ours, x = quantised(layer, DEVICE, config), torch.randn(tokens, 256)
    with measured() as cost:
        actual = with_gradient(ours, x.to(DEVICE))
    assert cost.bytes < 4 * 256 * 256
    for one, expected in zip(
        actual, with_gradient(quantised(layer, "cpu", config), x), strict=True
    ):
        assert_near(one, expected, 4e-6)


def test_int8_weights_and_activations():
    layer, config = torch.nn.Linear(64, 32), quantization.Int8DynamicActivationInt8WeightConfig()
    x = torch.randn(20, 64)
    with torch.no_grad():
        actual = quantised(layer, DEVICE, config)(x.to(DEVICE))
        assert_near(actual, quantised(layer, "cpu", config)(x), 2e-6)
