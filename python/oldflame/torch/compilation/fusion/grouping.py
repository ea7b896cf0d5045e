"""Multiplying a few tokens by several matrices in one launch."""

from contextlib import suppress

import torch

from oldflame.torch.compilation.fusion.epilogues import Product, product_of
from oldflame.torch.compilation.fusion.schedule import Schedule
from oldflame.torch.compilation.sizes import hint
from oldflame.torch.compilation.steps import Call
from oldflame.torch.compilation.values import Unfusable, View

# As in src/ops/gemm/grouped_gemm.hpp.
MOST_ROWS, MOST_MATRICES = 4, 3


def _is_linear_layer(found: Product) -> bool:
    a, b = found.operands
    plain_bias = found.bias is None or found.bias.rank == 1
    return (
        a.rank == 2
        and not found.sliding
        and hint(a.sizes[0]) <= MOST_ROWS
        and b.strides[0] == 1
        and plain_bias
    )


def _call(group: list[Product]) -> Call:
    outs, matrices = [each.out for each in group], [each.operands[1] for each in group]
    arguments = [outs, group[0].operands[0], matrices, [each.bias for each in group]]
    op = torch.ops.oldflame.grouped_products.default
    return Call(op, arguments, updated=[out.variable for out in outs])


def group_products(schedule: Schedule) -> None:
    latest: dict[View, tuple[Call, list[Product]]] = {}
    for call in list(schedule.steps):
        if (
            not isinstance(call, Call)
            or not (found := product_of(call))
            or not _is_linear_layer(found)
        ):
            continue
        shared = found.operands[0]
        earlier, group = latest.get(shared, (None, []))
        latest[shared] = call, [found]
        if earlier and len(group) < MOST_MATRICES and earlier.writes.isdisjoint(call.reads):
            with suppress(Unfusable):
                schedule.join(earlier, call, both := _call([*group, found]))
                latest[shared] = both, [*group, found]
