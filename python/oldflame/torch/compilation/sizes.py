"""Sizes and strides, which are formulas where shapes are dynamic.

Nothing here adds a guard. A question that the formulas leave open is answered with "no", and a
hint, which is the value in the traced call, may only choose between ways that are both right.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sympy
from torch.utils._sympy.printers import PythonPrinter


@dataclass(frozen=True)
class Symbolic:
    formula: Any
    hint: int = field(compare=False)

    def __add__(self, other: "Size") -> "Size":
        return _size(self.formula + _formula(other), self.hint + hint(other))

    def __mul__(self, other: "Size") -> "Size":
        return _size(self.formula * _formula(other), self.hint * hint(other))

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        """Python that computes it."""
        return f"({PythonPrinter().doprint(self.formula)})"


Size: TypeAlias = int | Symbolic
Sizes: TypeAlias = tuple[Size, ...]

_expand = functools.lru_cache(4096)(sympy.expand)


def _formula(size: Size) -> Any:
    return size.formula if isinstance(size, Symbolic) else sympy.Integer(size)


def _size(formula: Any, example: int) -> Size:
    formula = _expand(formula)
    return int(formula) if formula.is_Integer else Symbolic(formula, example)


def size_of(number: Any) -> Size | None:
    """Of an int or a SymInt. None if it depends on a tensor's values."""
    if isinstance(number, int):
        return number
    node = number.node
    return None if node.hint is None else _size(node.shape_env.simplify(node.expr), int(node.hint))


def hint(size: Size) -> int:
    return size.hint if isinstance(size, Symbolic) else size


def symbols(size: Size) -> set[str]:
    return set(map(str, size.formula.free_symbols)) if isinstance(size, Symbolic) else set()


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def elements(sizes: Iterable[Size]) -> int:
    """In the traced call."""
    return math.prod(map(hint, sizes))


def row_major(sizes: Sizes) -> Sizes:
    return tuple(product(sizes[axis + 1 :]) for axis in range(len(sizes)))


@functools.lru_cache(4096)
def _divided(a: Any, b: Any) -> Any:
    top, bottom = sympy.cancel(a / b).as_numer_denom()
    return top if bottom == 1 else None


def quotient(a: Size, b: Size) -> Size | None:
    """None unless b always divides a."""
    if hint(b) == 0 or hint(a) % hint(b) != 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    formula = _divided(_formula(a), _formula(b))
    return None if formula is None else _size(formula, hint(a) // hint(b))


@functools.lru_cache(4096)
def _never_negative(formula: Any) -> bool:
    return bool(formula.is_nonnegative or sympy.factor(formula).is_nonnegative)


def at_most(a: Size, b: Size) -> bool:
    """Whether a <= b always."""
    room = b - a
    return hint(room) >= 0 and (isinstance(room, int) or _never_negative(room.formula))
