"""The value of an element, as a function of its indices. An expression is a fuser instruction."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import torch

from oldflame.torch.compilation.sizes import Size, Sizes, Symbolic
from oldflame.torch.compilation.values import Unfusable, Variable

TYPE_NAMES = {
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float64: "F64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "Bool",
}
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
ARITHMETICS = (torch.int64, torch.float32, torch.float64)
REDUCTIONS = ("sum", "max", "min")


class Index(NamedTuple):
    """The offset, and each of a loop's indices times its stride."""

    offset: Size
    strides: Sizes

    def axes(self) -> list[int]:
        return [axis for axis, stride in enumerate(self.strides) if stride != 0]


class Window(NamedTuple):
    """Outside it nothing is read, and the value means nothing."""

    axis: int
    start: Size
    extent: Size


class Lookup(NamedTuple):
    """A further axis of a tensor, along which the expression's last operand is the index."""

    extent: Size
    stride: Size


class Access(NamedTuple):
    """Without a variable, the index is itself what is wanted."""

    variable: Variable | None
    index: Index  # type: ignore[assignment]  # it hides a tuple's method
    window: Window | None = None
    lookup: Lookup | None = None


class Expression:
    """Equal expressions are one object. Make them with `expression`."""

    __slots__ = ("__weakref__", "access", "detail", "dtype", "op", "operands")

    op: str
    dtype: torch.dtype
    operands: tuple["Expression", ...]
    access: Access | None
    detail: Any

    def changed(self, operands: Iterable["Expression"], access: Access | None) -> "Expression":
        return expression(self.op, self.dtype, *operands, access=access, detail=self.detail)

    @property
    def variable(self) -> Variable | None:
        return self.access.variable if self.access else None

    @property
    def number(self) -> float | None:
        """Of a constant."""
        return float(self.detail) if self.op == "constant" else None

    def __add__(self, other: "Operand") -> "Expression":
        return apply("Add", self, other)

    def __sub__(self, other: "Operand") -> "Expression":
        return apply("Sub", self, other)

    def __mul__(self, other: "Operand") -> "Expression":
        return apply("Mul", self, other)

    def __truediv__(self, other: "Operand") -> "Expression":
        return apply("Div", self, other)

    def __neg__(self) -> "Expression":
        return apply("Neg", self)


Operand: TypeAlias = Expression | Symbolic | float

_made: "weakref.WeakValueDictionary[Any, Expression]" = weakref.WeakValueDictionary()


def expression(
    op: str,
    dtype: torch.dtype,
    *operands: Expression,
    access: Access | None = None,
    detail: Any = None,
) -> Expression:
    if dtype not in TYPE_NAMES:
        raise Unfusable
    # The key names the operands by address, or the table would keep them alive.
    key = (op, dtype, *map(id, operands), access, detail)
    if (made := _made.get(key)) is None:
        made = _made[key] = Expression()
        made.op, made.dtype, made.operands = op, dtype, operands
        made.access, made.detail = access, detail
    return made


def arithmetic_of(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in FLOATS else dtype if dtype == torch.float64 else torch.int64


def number(value: Any, dtype: torch.dtype) -> Expression:
    """From the host, with all the digits of the type's arithmetic."""
    arithmetic = arithmetic_of(dtype)
    if isinstance(value, Symbolic | Variable):
        return expression("scalar", arithmetic, detail=value)
    if not isinstance(value, int | float):
        raise Unfusable
    if dtype == torch.bool:
        value = bool(value)
    if not dtype.is_floating_point and not -(2**63) <= value < 2**63:
        raise Unfusable
    text = repr(float(value) if dtype.is_floating_point else int(value))
    return expression("constant", arithmetic, detail=text)


def apply(function: str, *operands: Operand) -> Expression:
    """A function of kernels/elementwise/functions.hpp, in the operands' widest arithmetic."""
    arithmetic = max(
        (arithmetic_of(each.dtype) for each in operands if isinstance(each, Expression)),
        key=ARITHMETICS.index,
    )
    values = (
        each if isinstance(each, Expression) else number(each, arithmetic) for each in operands
    )
    return expression(function, arithmetic, *values)


def cast(value: Expression, dtype: torch.dtype) -> Expression:
    """The value as a tensor of that type would hold it."""
    if value.dtype == dtype or (dtype in ARITHMETICS and arithmetic_of(value.dtype) == dtype):
        return value
    return expression("cast", dtype, value)


def where(condition: Expression, chosen: Operand, otherwise: Operand) -> Expression:
    return apply("Where", condition, chosen, otherwise)


def reduce(kind: str, value: Expression) -> Expression:
    """Over the loop's row."""
    return expression(kind, arithmetic_of(value.dtype), value)


def in_order(roots: Iterable[Expression]) -> list[Expression]:
    """All that the roots are made of, with each after its operands."""
    found: dict[Expression, None] = {}

    def visit(each: Expression) -> None:
        if each not in found:
            for operand in each.operands:
                visit(operand)
            found[each] = None

    for root in roots:
        visit(root)
    return list(found)


def rewritten(
    roots: Iterable[Expression], rule: Callable[[Expression, list[Expression]], Expression]
) -> tuple[Expression, ...]:
    """The rule gets each expression with its rewritten operands."""
    roots = tuple(roots)
    new: dict[Expression, Expression] = {}
    for each in in_order(roots):
        new[each] = rule(each, [new[operand] for operand in each.operands])
    return tuple(new[root] for root in roots)


def substituted(
    roots: Iterable[Expression], values: dict[Expression, Expression]
) -> tuple[Expression, ...]:
    return rewritten(roots, lambda old, parts: values.get(old) or old.changed(parts, old.access))
