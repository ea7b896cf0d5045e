"""Large 16-bit products that pick out values far below their column's greatest."""

import json

import torch

SIDE = 768
torch.manual_seed(0)
identity = torch.eye(SIDE).bfloat16().to("oldflame")


def product(small):
    """Whether the identity keeps every value, and the launches that it took."""
    matrix = torch.randn(SIDE, SIDE).bfloat16()
    matrix[5, 7] = small
    there = matrix.to("oldflame")
    before = torch.oldflame.launches()
    result = identity @ there
    return {
        "exact": torch.equal(result.cpu(), matrix),
        "launches": torch.oldflame.launches() - before,
    }


results = {"near": product(1.3 * 2**-28), "far": product(1.3 * 2**-36)}
torch.backends.cuda.matmul.allow_fp16_accumulation = True
results["allowed"] = product(1.0)
print(json.dumps(results))
