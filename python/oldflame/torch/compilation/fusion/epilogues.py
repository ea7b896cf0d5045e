"""Moving a bias, a residual and an activation into the product or convolution before them."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from oldflame.torch.compilation.axes import locate, mapped_index
from oldflame.torch.compilation.expressions import FLOATS, Access, Expression, Index
from oldflame.torch.compilation.fusion.schedule import Schedule
from oldflame.torch.compilation.sizes import elements, product
from oldflame.torch.compilation.steps import Call, Loop
from oldflame.torch.compilation.values import Unfusable, Variable, View

aten = torch.ops.aten

# The functions of kernels/elementwise/activation.hpp.
ACTIVATIONS = (
    "Clamp",
    "LeakyRelu",
    "Sigmoid",
    "Tanh",
    "Silu",
    "HardSigmoid",
    "HardSwish",
    "Gelu",
    "GeluTanh",
)


@dataclass(frozen=True)
class Product:
    """out = activation(the product of the operands + bias + residual)"""

    out: View
    operands: tuple[View, View]
    bias: View | None = None
    residual: View | None = None
    activation: tuple[str, float, float] = ("Copy", 0, 0)
    # A convolution's arguments, from its stride on.
    sliding: tuple[Any, ...] = ()

    def call(self) -> Call:
        op = (
            torch.ops.oldflame.fused_convolution
            if self.sliding
            else torch.ops.oldflame.fused_product
        )
        arguments = [
            self.out,
            *self.operands,
            self.bias,
            self.residual,
            *self.activation,
            *self.sliding,
        ]
        return Call(op.default, arguments, updated=[self.out.variable])


def product_of(call: Call) -> Product | None:
    if not (isinstance(call.results, Variable) and call.results.layout) or call.options:
        return None
    out, arguments = call.results.whole(), call.arguments
    if call.function in (aten.mm.default, aten.bmm.default):
        found = Product(out, (arguments[0], arguments[1]))
    elif call.function in (aten.addmm.default, aten.baddbmm.default):
        found = Product(out, (arguments[1], arguments[2]), arguments[0])
    elif call.function is aten.convolution.default:
        x, weight, bias, stride, padding, dilation, transposed, _, groups = arguments
        axes = out.rank - 2
        each = (
            list(sizes) * axes if len(sizes) == 1 else sizes
            for sizes in (stride, padding, dilation)
        )
        found = Product(out, (x, weight), bias, sliding=(*each, transposed, groups))
    else:
        return None
    tensors = [out, *found.operands, *([found.bias] if found.bias else [])]
    plain = all(
        isinstance(tensor, View)
        and tensor.dtype == out.dtype
        and tensor.variable.example.device == out.variable.example.device
        and elements(tensor.sizes) > 0
        for tensor in tensors
    )
    return found if plain and out.dtype in FLOATS and out.layout.is_dense() else None


def _uncast(value: Expression) -> Expression:
    """Without a cast that only rounds to a result's type, or widens."""
    return value.operands[0] if value.op == "cast" and value.dtype in FLOATS else value


def _activation(value: Expression) -> tuple[str, float, float]:
    function = value.op
    given = [_uncast(operand).number for operand in value.operands[1:]]
    numbers = [number for number in given if number is not None]
    if function == "Relu":
        function, given, numbers = "Clamp", [0, math.inf], [0, math.inf]
    if (
        function not in ACTIVATIONS
        or given != numbers
        or (function == "Clamp" and not numbers[0] <= numbers[1])
    ):
        raise Unfusable
    first, second = [*numbers, 0, 0][:2]
    return function, float(first), float(second)


def _extended(found: Product, loop: Loop) -> Product:
    """With the work of the one loop that reads its result."""
    out, [store, *others] = found.out, loop.stores
    assert store.access is not None
    target, value = store.access.variable, _uncast(store.operands[0])
    own = [each for each in value.operands if each.op == "load" and each.variable is out.variable]
    if (
        others
        or not (target and target.is_temporary and store.op == "store" and store.dtype in FLOATS)
        or found.activation[0] != "Copy"
        or value.dtype != torch.float32
        or len(own) != 1
        or own[0].access != Access(out.variable, store.access.index)
        or product(loop.sizes) != product(out.sizes)
        or loop.elements_of(store) != elements(out.sizes)
    ):
        raise Unfusable
    found = replace(found, out=replace(out, variable=target))
    if value.op != "Add":
        if value.operands[0] is not own[0]:
            raise Unfusable
        return replace(found, activation=_activation(value))

    [term] = [each for each in value.operands if each is not own[0]]
    access = term.access
    if (
        term.op != "load"
        or term.dtype not in FLOATS
        or not (access and access.variable)
        or access.window
        or access.lookup
    ):
        raise Unfusable
    strides = tuple(0 if size == 1 else stride for size, stride in zip(*out.layout, strict=True))
    mapping = locate(Access(None, Index(0, strides)), out.sizes, store.access.index, loop.sizes)
    offset, strides = mapped_index(access.index, mapping, out.rank)
    added = View(access.variable, out.sizes, strides, offset)
    if found.residual is None:
        return replace(found, residual=added)
    if found.bias is None and not found.sliding:
        return replace(found, bias=added)
    raise Unfusable


def fuse_epilogues(schedule: Schedule) -> None:
    # From the last, so that a sum of two products goes into the later one.
    for call in reversed(list(schedule.steps)):
        if not isinstance(call, Call) or (found := product_of(call)) is None:
            continue
        with suppress(Unfusable):
            while True:
                result = found.out.variable
                readers = [step for step in schedule.readers[result] if step is not call]
                if (
                    result in schedule.outputs
                    or len(readers) != 1
                    or len(schedule.writers[result]) != 1
                ):
                    break
                if not isinstance(loop := readers[0], Loop):
                    break
                found = _extended(found, loop)
                schedule.join(call, loop, fused := found.call())
                call = fused
