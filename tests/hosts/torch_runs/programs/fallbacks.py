"""Calls that are right only if they go to the CPU, and so cannot run under --strict."""

import torch
import torchvision.ops
from torch.testing import assert_close

CARD = "oldflame"

x = torch.tensor([0.3, -0.9], dtype=torch.float64)
for degree, fallbacks in ((65536, 0), (65537, 1)):
    ours = torch.special.chebyshev_polynomial_t(x.to(CARD), torch.tensor(degree, device=CARD))
    assert_close(ours.cpu(), torch.special.chebyshev_polynomial_t(x, degree))
    assert sum(torch.oldflame.fallbacks().values()) == fallbacks

image, weight = torch.randn(1, 4, 6, 6).half(), torch.randn(2, 4, 1, 1)
boxes, offsets = torch.tensor([[0.0, 0, 0, 4, 4]]), torch.rand(1, 2, 6, 6)
calls = [(torchvision.ops.deform_conv2d, [offsets, weight], {})]
for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"):
    calls.append((getattr(torchvision.ops, name), [boxes], {"output_size": 2}))
for function, others, options in calls:
    with torch.autocast(CARD):
        ours = function(image.to(CARD), *(each.to(CARD) for each in others), **options)
    assert_close(ours.cpu(), function(image.float(), *others, **options).half())
print("all is well")
