"""What a graph's nodes stand for while it is being compiled."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from oldflame.torch.compilation.sizes import Size, Sizes, elements, hint


class Unfusable(Exception):
    """What was being tried cannot be done, and the graph is as it was."""


class Layout(NamedTuple):
    sizes: Sizes
    strides: Sizes

    def is_dense(self) -> bool:
        span = 1
        for stride, size in sorted(
            zip(map(hint, self.strides), map(hint, self.sizes), strict=True)
        ):
            if size != 1 and stride != span:
                return False
            span *= size
        return True


@dataclass(eq=False)
class Variable:
    """One of the compiled function. Only a tensor on a card, of a known shape, has a layout."""

    name: str
    example: Any = None
    layout: Layout | None = None
    # Whether the compiled function allocates it, and so knows that it has its layout.
    is_temporary: bool = False
    # The variables whose memory it may be a view of.
    bases: frozenset["Variable"] = field(default_factory=frozenset)

    def whole(self) -> "View":
        assert self.layout is not None
        return View(self, *self.layout, 0)

    def with_bases(self) -> frozenset["Variable"]:
        return self.bases | {self}

    def bytes(self) -> int:
        return elements(self.layout.sizes) * int(self.example.itemsize) if self.layout else 0


@dataclass(frozen=True)
class View:
    """A tensor, as elements of a variable. The offset counts from the variable's first."""

    variable: Variable
    sizes: Sizes
    strides: Sizes
    offset: Size

    @property
    def dtype(self) -> torch.dtype:
        return self.variable.example.dtype

    @property
    def layout(self) -> Layout:
        return Layout(self.sizes, self.strides)

    @property
    def rank(self) -> int:
        return len(self.sizes)


def variables_in(value: Any) -> list[Variable]:
    """Of an operator's arguments."""
    if isinstance(value, View):
        return [value.variable]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [variable for part in value for variable in variables_in(part)]
    return [value] if isinstance(value, Variable) else []


# Steps that write one of these keep their order.
GENERATOR = Variable("generator")
EFFECTS = Variable("effects")
