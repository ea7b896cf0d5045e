"""Quantised layers under torch.compile. test_low_bit.py gives it to pytest."""

import bitsandbytes as bnb
import pytest
import torch
from measuring import DEVICE, assert_near, measured
from torchao import quantization


def nf4():
    return bnb.nn.Linear4bit(256, 256, quant_type="nf4", compute_dtype=torch.float32).to(DEVICE)


def int8():
    layer = torch.nn.Linear(256, 256, device=DEVICE)
    quantization.quantize_(layer, quantization.Int8WeightOnlyConfig())
    return layer


def with_gradient(layer, x):
    y = layer(x.requires_grad_())
    return y.detach(), *torch.autograd.grad(y, x, y.detach())


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
@pytest.mark.parametrize("make", [nf4, int8])
def test_a_compiled_layer_gives_eager_results_with_no_dequantised_copy(make, mode):
    torch.manual_seed(0)
    torch.compiler.reset()
    layer = make()
    compiled = torch.compile(lambda x: layer(x).tanh(), fullgraph=True, mode=mode)
    for _ in range(4):
        x = torch.randn(2, 256, device=DEVICE)
        with measured() as cost:
            actual = with_gradient(compiled, x)
        assert cost.bytes < 256 * 256
        for one, expected in zip(actual, with_gradient(lambda x: layer(x).tanh(), x), strict=True):
            assert_near(one, expected.cpu(), 2e-6)
