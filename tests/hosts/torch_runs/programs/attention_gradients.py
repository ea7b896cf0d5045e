"""Prints how far attention's gradients are from float64's, and what they cost.

The argument is float16 or bfloat16. An error is in that type's steps at the largest element.
"""

import ctypes
import json
import sys

import torch
import torch.nn.functional as F
from oldflame import libraries

DEVICE = "oldflame"
TYPE, EXACT = getattr(torch, sys.argv[1]), torch.float64
BEYOND_HALVES = (2**20, 2**-20, 2**24, 2**18)
EMULATOR = ctypes.CDLL(str(libraries.folder() / "liboldflame-emulator.so"))


def heads(count, tokens, size, scale=1.0, batches=1):
    """As a model lays them out: heads inside tokens."""
    return (torch.randn(batches, tokens, count, size) * scale).to(TYPE).transpose(1, 2)


def gradients(attend, tensors, device, dtype):
    *inputs, of_out = (x.to(device, dtype) for x in tensors)
    inputs = [x.detach().requires_grad_() for x in inputs]
    return [x.cpu() for x in torch.autograd.grad(attend(*inputs), inputs, of_out)]


def worst_of(actual, expected):
    info = torch.finfo(TYPE)
    steps = [info.eps * max(exact.abs().max().item(), info.tiny) for exact in expected]
    errors = [(ours - exact).abs().max() for ours, exact in zip(actual, expected, strict=True)]
    return (torch.stack(errors) / torch.tensor(steps)).max().item()


def error(*tensors, mask=None, **options):
    def attend(q, k, v):
        own = mask if mask is None or mask.dtype == torch.bool else mask.to(q.dtype)
        own = own if own is None else own.to(q.device)
        return F.scaled_dot_product_attention(q, k, v, own, **options)

    actual = gradients(attend, tensors, DEVICE, TYPE)
    return worst_of(actual, gradients(attend, tensors, "cpu", EXACT))


def plain(queries, keys, size, scales=(1, 1, 1, 1)):
    counts = (queries, keys, keys, queries)
    return [heads(1, count, size, scale) for count, scale in zip(counts, scales, strict=True)]


def grouped(size):
    shapes = ((4, 37, size), (2, 100, size), (2, 100, 24), (4, 37, 24))
    return [heads(*shape, batches=2) for shape in shapes]


def error_with_dropout(size):
    """With equal scores and the identity as values, the output shows which weights are kept."""
    queries, keys = 70, 72
    tensors = [heads(2, count, size) for count in (queries, keys, keys, queries)]

    def attend(q, k, v):
        torch.manual_seed(3)
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)

    q, k = (torch.zeros_like(x).to(DEVICE) for x in tensors[:2])
    kept = attend(q, k, torch.eye(keys).to(TYPE).expand(1, 2, -1, -1).to(DEVICE)).cpu() != 0
    assert 0.7 < kept.float().mean() < 0.8

    def on_cpu(q, k, v):
        return (torch.softmax(q @ k.mT * size**-0.5, -1) * kept / 0.75) @ v

    actual = gradients(attend, tensors, DEVICE, TYPE)
    return worst_of(actual, gradients(on_cpu, tensors, "cpu", EXACT))


def cost(tensors):
    """The instructions of the backward pass, over those that it takes in float32."""

    def instructions(dtype):
        *inputs, of_out = (x.detach().to(DEVICE, dtype) for x in tensors)
        out = F.scaled_dot_product_attention(*(x.requires_grad_() for x in inputs))
        torch.oldflame.synchronize()
        counts = (ctypes.c_int64 * 8)()
        EMULATOR.oldflameEmulatorStartCounting(ctypes.c_uint64(0), ctypes.c_size_t(0))
        torch.autograd.grad(out, inputs, of_out)
        torch.oldflame.synchronize()
        EMULATOR.oldflameEmulatorStopCounting(counts)
        return counts[1]

    return instructions(TYPE) / instructions(torch.float32)


def errors_beyond_halves():
    """Each case is right only if its small values are kept."""

    def apart(tensors, part):
        attend = F.scaled_dot_product_attention
        both = gradients(attend, tensors, DEVICE, TYPE), gradients(attend, tensors, "cpu", EXACT)
        return worst_of(*([part(x) for x in each] for each in both))

    by_head = [heads(3, 40, 64) for _ in range(4)]
    by_head[2] *= torch.tensor([2.0**30, 2.0**-30, 2.0**60]).view(-1, 1, 1)
    rows, columns, massive = (plain(40, 40, 64) for _ in range(3))
    rows[3][:, :, 20:] *= 2**-33
    columns[0][..., 32:] *= 2**-33
    columns[1][..., :32] *= 2**-33
    columns[1] *= 2**33
    massive[2][0, 0, 0, 3] = 1e6
    massive[3][..., 3] = 0
    dq_of_small_rows = gradients(F.scaled_dot_product_attention, rows, DEVICE, TYPE)[0][:, :, 20:]
    exact = gradients(F.scaled_dot_product_attention, rows, "cpu", EXACT)[0][:, :, 20:]
    return {
        "beyond 65,504": error(*plain(70, 67, 128, BEYOND_HALVES)),
        "far below 1": error(*plain(40, 40, 64, (2**-30, 2**30, 2**-35, 2**-35))),
        **{f"head {i}": apart(by_head, lambda x, i=i: x[:, i]) for i in range(3)},
        "small rows": worst_of([dq_of_small_rows], [exact]),
        "small columns": apart(columns, lambda x: x[..., 32:]),
        "one massive value": error(*massive),
    }


def main():
    torch.manual_seed(0)
    shown = torch.rand(2, 1, 37, 100) < 0.5
    shown[0, :, 1] = shown[1, :, :, :70] = False
    bias = torch.randn(4, 1, 100).to(TYPE)
    growing = plain(96, 40, 64)
    growing[3] *= 2 ** torch.linspace(-20, 12, 96).view(-1, 1)
    errors = {
        "40": error(*plain(130, 77, 40)),
        "64, causal": error(*plain(165, 165, 64), is_causal=True),
        "80, causal, more keys": error(*plain(40, 140, 80), is_causal=True),
        "128": error(*plain(70, 67, 128)),
        "grouped, hidden rows and tiles": error(*grouped(64), mask=shown, enable_gqa=True),
        "grouped, bias": error(*grouped(96), mask=bias, enable_gqa=True),
        "dropout, 64": error_with_dropout(64),
        "dropout, 128": error_with_dropout(128),
        # In these two, the scores' gradients are about 2^20 and 2^-27.
        "large": error(*plain(40, 40, 64, (2**-10, 2**-10, 2**9, 2**13))),
        "tiny": error(*plain(40, 40, 64, (2**-10, 2**10, 2**-5, 2**-20))),
        "growing": error(*growing),
    }
    costs = [cost(plain(128, 128, 64))]
    if torch.bfloat16 == TYPE:
        errors |= errors_beyond_halves()
        stray = plain(128, 128, 64, BEYOND_HALVES)
        stray[3][0, 0, 5, 7] = 2**-40
        costs.append(cost(stray))
    overflowed = plain(40, 40, 64)
    overflowed[3][0, 0, 5, 7] = torch.inf
    attend = F.scaled_dot_product_attention
    spoilt = gradients(attend, overflowed, DEVICE, TYPE)
    first, second = (gradients(attend, growing, DEVICE, TYPE) for _ in range(2))
    results = {
        "errors": errors,
        "overflow shows": not any(x.isfinite().all() for x in spoilt),
        "repeats": all(map(torch.equal, first, second)),
        "costs": costs,
    }
    print(json.dumps(results))


main()
