"""bitsandbytes on the card, against itself on the CPU. test_low_bit.py gives it to pytest."""

import copy
import io

import bitsandbytes as bnb
import bitsandbytes.functional as F
import pytest
import torch
from measuring import DEVICE, assert_near, measured

# Both sides round the result, and the CPU rounds each weight too.
TOLERANCES = {torch.float32: 2e-6, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def on_card(layer):
    return copy.deepcopy(layer).to(DEVICE)


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "block", "storage"),
    [
        ("nf4", torch.bfloat16, (24, 128), 64, torch.uint8),
        ("fp4", torch.float16, (16, 96), 32, torch.bfloat16),
        ("nf4", torch.float32, (7, 45), 128, torch.float32),
    ],
)
def test_four_bit_codes_are_the_cpus(kind, dtype, shape, block, storage):
    weights = torch.randn(shape).to(dtype)
    weights[0] = 0
    options = {"quant_type": kind, "blocksize": block, "quant_storage": storage}
    codes, state = F.quantize_4bit(weights.to(DEVICE), **options)
    cpu_codes, cpu_state = F.quantize_4bit(weights, **options)
    assert (codes.shape, codes.dtype) == (cpu_codes.shape, storage)
    assert torch.equal(codes.cpu().view(torch.uint8), cpu_codes.view(torch.uint8))
    assert torch.equal(state.absmax.cpu(), cpu_state.absmax)
    with measured() as cost:
        restored = F.dequantize_4bit(codes, state)
    assert cost.launches == 1
    torch.testing.assert_close(restored.cpu(), F.dequantize_4bit(cpu_codes, cpu_state))
    assert torch.equal(F.dequantize_4bit(codes, state, out=torch.empty_like(restored)), restored)


def test_eight_bit_blocks_take_the_nearest_level():
    x = torch.randn(3, 333)
    codes, state = F.quantize_blockwise(x.to(DEVICE), blocksize=256)
    scales = state.absmax.cpu().repeat_interleave(256)[: x.numel()].view(x.shape)
    assert torch.equal(state.absmax.cpu(), F.quantize_blockwise(x, blocksize=256)[1].absmax)
    levels = state.code.cpu()
    assert torch.equal(codes.cpu().long(), ((x / scales)[..., None] - levels).abs().argmin(-1))
    assert torch.equal(
        F.dequantize_blockwise(codes, state).cpu(), levels[codes.cpu().long()] * scales
    )


def with_gradients(layer, x):
    x = x.to(layer.weight.device, copy=True).requires_grad_()
    y = layer(x)
    ramp = (torch.arange(y.numel()).view(y.shape) % 7 - 3).to(y)
    return y.detach(), *torch.autograd.grad(y, [x, layer.bias], ramp)


@pytest.mark.parametrize(
    ("kind", "nested", "dtype", "tokens", "inputs"),
    [
        ("nf4", True, torch.float32, (2, 20), 128),
        ("nf4", True, torch.bfloat16, (1, 1), 128),
        ("fp4", False, torch.float16, (5,), 96),
        ("fp4", True, torch.bfloat16, (36,), 64),
        ("nf4", True, torch.float32, (3,), 50),
    ],
)
def test_four_bit_layers_and_their_gradients(kind, nested, dtype, tokens, inputs):
    layer = bnb.nn.Linear4bit(inputs, 72, True, dtype, nested, kind).to("cpu")
    x = torch.randn(*tokens, inputs).to(dtype)
    for actual, expected in zip(
        with_gradients(on_card(layer), x), with_gradients(layer, x), strict=True
    ):
        assert_near(actual, expected, TOLERANCES[dtype])


def test_gemv_takes_its_levels_from_the_state():
    codes, state = F.quantize_4bit(torch.randn(24, 64, device=DEVICE), quant_type="fp4")
    x = torch.randn(1, 64, device=DEVICE)
    expected = x.cpu() @ F.dequantize_4bit(codes, state).cpu().T
    assert_near(F.gemv_4bit(x, codes.t(), state=state), expected, 2e-6)


def test_a_gradient_of_a_gradient_is_left_to_bitsandbytes():
    layer = bnb.nn.Linear4bit(64, 32, quant_type="nf4").to("cpu")

    def curvature(layer):
        x = torch.linspace(-1, 1, 64)[None].to(layer.weight.device).requires_grad_()
        (slope,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)[0]

    assert_near(curvature(on_card(layer)), curvature(layer), 4e-6)


@pytest.mark.parametrize("bits", [4, 8])
def test_no_dequantised_copy_is_made_forward_or_backward(bits):
    if bits == 4:
        layer = bnb.nn.Linear4bit(256, 256, False, quant_type="nf4").to(DEVICE)
    else:
        layer = bnb.nn.Linear8bitLt(256, 256, False, has_fp16_weights=False).to(DEVICE)
    x = torch.randn(1, 256, device=DEVICE, dtype=torch.float16, requires_grad=True)
    gradient = torch.ones_like(x)
    with measured() as forward:
        y = layer(x)
    with measured() as backward:
        y.backward(gradient)
    assert (forward.launches, backward.launches) == (1 if bits == 4 else 3, 2)
    assert max(forward.bytes, backward.bytes) < 256 * 256 / 8


def test_a_layer_that_has_run_saves_what_the_cpu_would():
    layer = bnb.nn.Linear4bit(64, 32, compress_statistics=False, quant_type="nf4")
    ours = on_card(layer)
    with_gradients(ours, torch.randn(40, 64))
    file = io.BytesIO()
    torch.save(ours.state_dict(), file)
    file.seek(0)
    saved = torch.load(file, map_location="cpu")
    torch.testing.assert_close(saved, layer.to("cpu").state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("tokens", "threshold"), [(1, 6.0), (9, 6.0), (9, 0.0)])
def test_llm_int8_with_outliers(tokens, threshold):
    x = torch.randn(tokens, 96).half()
    x[0, 5], x[-1, 70] = 9, -40
    actual = F.int8_vectorwise_quant(x.to(DEVICE), threshold)
    torch.testing.assert_close(actual, F.int8_vectorwise_quant(x, threshold), check_device=False)
    assert threshold == 0 or actual[2].tolist() == [5, 70]

    layer = bnb.nn.Linear8bitLt(96, 40, has_fp16_weights=False, threshold=threshold).eval()
    ours, x = on_card(layer), x[None]
    for actual, expected in zip(
        with_gradients(ours, x), with_gradients(layer.to("cpu"), x), strict=True
    ):
        assert_near(actual, expected, TOLERANCES[torch.float16])


def test_llm_int8_quantises_by_rows_and_columns_for_its_weights_gradient():
    """The CPU lacks this operator, and the layer's own formula uses its results."""

    def by_rows(x):
        scales = x.float().abs().amax(1)
        return x.float() * 127 / scales[:, None], scales

    x, gradient = torch.randn(48, 64).half(), torch.randn(48, 32).half()
    rows, columns, row_scales, column_scales, _ = F.int8_double_quant(x.to(DEVICE))
    for codes, scales, exact in ((rows, row_scales, x), (columns.T, column_scales, x.T)):
        assert torch.equal(scales.cpu(), by_rows(exact)[1])
        assert (codes.cpu() - by_rows(exact)[0]).abs().max() <= 0.5001

    layer = bnb.nn.Linear8bitLt(64, 32, has_fp16_weights=True).half().to(DEVICE)
    layer(x.to(DEVICE)).backward(gradient.to(DEVICE))
    codes, _, _, scales, _ = F.int8_double_quant(gradient.to(DEVICE))
    left, right = codes.cpu() * scales.cpu(), columns.cpu() * column_scales.cpu()
    assert_near(layer.weight.grad.float(), left.T @ right / 127**2, 2**-10)


def stepped(make, device, steps):
    numbers = torch.Generator().manual_seed(1)
    start = torch.randn(4, 5, 4, 4, generator=numbers).to(memory_format=torch.channels_last)
    parameter = start.to(device, copy=True).requires_grad_()
    optimiser = make([parameter])
    for _ in range(steps):
        gradient = torch.rand(start.shape, generator=numbers) + 0.5
        parameter.grad = (gradient * start.sign()).to(device)
        optimiser.step()
    return parameter.detach().cpu() - start, optimiser.state[parameter]


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize("name", ["Adagrad", "Adam", "AdEMAMix", "Lion", "RMSprop", "SGD"])
def test_optimisers_take_the_cpus_steps(name, bits):
    def make(parameters):
        options = {"momentum": 0.9} if name == "SGD" else {}
        kind = getattr(bnb.optim, f"{name}{bits}bit")
        return kind(parameters, lr=0.1, weight_decay=0.1, min_8bit_size=64, **options)

    moved, state = stepped(make, DEVICE, 3)
    cpu_moved, cpu_state = stepped(make, "cpu", 3)
    assert state["state1"].dtype == (torch.uint8 if bits == 8 else torch.float32)
    if bits == 32:
        assert_near(moved, cpu_moved, 1e-5)
        assert_near(state["state1"], cpu_state["state1"], 1e-5)
    else:
        # The CPU finds levels through a table, and so takes a neighbouring one now and then.
        assert (state["state1"].cpu() != cpu_state["state1"]).float().mean() < 0.02
        assert (moved - cpu_moved).abs().median() < 1e-6
        assert_near(moved, cpu_moved, 1e-2)


def test_tensors_that_do_not_fit_are_refused():
    codes, state = F.quantize_4bit(torch.randn(8, 64, device=DEVICE))
    gemm, x = torch.ops.bitsandbytes.gemm_4bit, torch.randn(1, 64, device=DEVICE)
    with pytest.raises(RuntimeError, match=r"the codes, .*, must be 512 adjacent"):
        gemm(x, codes, (16, 64), state.absmax, 64, "nf4")
    with pytest.raises(RuntimeError, match=r"the scales, .*, must be 16 adjacent"):
        gemm(x, codes, (8, 64), state.absmax, 32, "nf4")
    with pytest.raises(RuntimeError, match="quant_type must be 'nf4' or 'fp4'"):
        gemm(x, codes, (8, 64), state.absmax, 64, "int4")
    with pytest.raises(RuntimeError, match="on the same device"):
        gemm(x, codes.cpu(), (8, 64), state.absmax, 64, "nf4")
