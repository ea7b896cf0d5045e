"""What a lowering builds its loop with, and the table of lowerings."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from oldflame.torch.compilation.axes import along
from oldflame.torch.compilation.expressions import (
    TYPE_NAMES,
    Access,
    Expression,
    Index,
    cast,
    expression,
    number,
)
from oldflame.torch.compilation.sizes import Size, Sizes
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable, Variable, View

# It takes a view for each result, or None for one that is not used, and then all the arguments of
# the operator's schema. It raises Unfusable for a call that must run eagerly.
Rule = TypeVar("Rule", bound=Callable[..., Loop])


class Lowering(NamedTuple):
    rule: Callable[..., Loop]
    # Whether arguments may be numbers in variables, such as the CPU's tensors of no dimensions.
    takes_numbers: bool
    # Whether the eager operator takes more launches than its loop, or waits for the card.
    beats_eager: bool


LOWERINGS: dict[Any, Lowering] = {}


def overloads(names: str) -> list[Any]:
    """Those of "add.Tensor relu" that this release of PyTorch has."""
    parts = (name.partition(".") for name in names.split())
    found = (
        getattr(getattr(torch.ops.aten, op, None), form or "default", None) for op, _, form in parts
    )
    return [each for each in found if each is not None]


def lowers(
    names: str, *, takes_numbers: bool = False, beats_eager: bool = False
) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op in overloads(names):
            LOWERINGS[op] = Lowering(rule, takes_numbers, beats_eager)
        return rule

    return register


class Body:
    def __init__(self, sizes: Sizes, row: Collection[int] | None = None) -> None:
        self.sizes, self.rank = sizes, len(sizes)
        self.row = None if row is None else frozenset(row)
        self._stores: list[Expression] = []

    def index(self, view: View, axes: Sequence[int | None] | None = None) -> Index:
        """`axes` has the loop's axis for each dimension. By default the view is broadcast."""
        axes = range(self.rank - view.rank, self.rank) if axes is None else axes
        dimensions = zip(axes, view.sizes, view.strides, strict=True)
        strides = {
            axis: stride for axis, size, stride in dimensions if size != 1 and axis is not None
        }
        return along(self.rank, strides, view.offset)

    def spread(self, view: View, axes: Collection[int]) -> list[int | None]:
        """The axes of a view that has these of the loop's, with any others of one element."""
        left = iter([axis for axis in sorted(axes) if self.sizes[axis] != 1])
        found = [None if size == 1 else next(left, None) for size in view.sizes]
        sizes = tuple(1 if axis is None else self.sizes[axis] for axis in found)
        if sizes != view.sizes or next(left, None) is not None:
            raise Unfusable
        return found

    def by_row(self, view: View) -> list[int | None]:
        """The axes of a view that has one element for each row."""
        return self.spread(view, set(range(self.rank)) - (self.row or set()))

    def load(self, view: View, axes: Sequence[int | None] | None = None) -> Expression:
        return expression("load", view.dtype, access=Access(view.variable, self.index(view, axes)))

    def value(self, argument: Any, dtype: torch.dtype) -> Expression:
        """A tensor or a number, as an element of that type."""
        if isinstance(argument, View):
            return cast(self.load(argument), dtype)
        if type(argument) is int and not (dtype.is_floating_point or dtype == torch.bool):
            limits = torch.iinfo(dtype) if dtype in TYPE_NAMES else None
            if limits is None or not limits.min <= argument <= limits.max:
                raise Unfusable  # Some eager operators wrap it, and others clamp it or raise.
        if isinstance(argument, Variable) and not dtype.is_floating_point:
            example = argument.example
            if isinstance(example, float | torch.SymFloat) or (
                isinstance(example, torch.Tensor) and example.is_floating_point()
            ):
                return cast(number(argument, torch.float64), dtype)
        return cast(number(argument, dtype), dtype)

    def iota(self, axis: int) -> Expression:
        strides: dict[int, Size] = {} if self.sizes[axis] == 1 else {axis % self.rank: 1}
        return expression("iota", torch.int64, access=Access(None, along(self.rank, strides)))

    def store(
        self, view: View | None, value: Expression, axes: Sequence[int | None] | None = None
    ) -> "Body":
        if view is not None:
            self.store_at(Access(view.variable, self.index(view, axes)), cast(value, view.dtype))
        return self

    def store_by_row(self, view: View | None, value: Expression) -> "Body":
        return self if view is None else self.store(view, value, self.by_row(view))

    def store_at(self, access: Access, *operands: Expression, op: str = "store") -> "Body":
        assert access.variable is not None
        self._stores.append(expression(op, access.variable.example.dtype, *operands, access=access))
        return self

    def sum_columns(self, view: View | None, value: Expression) -> "Body":
        """Stores the sum over all rows."""
        if view is not None:
            index = self.index(view, self.spread(view, self.row or ()))
            self.store_at(Access(view.variable, index), value, op="column_sum")
        return self

    def loop(self) -> Loop:
        if not self._stores:
            raise Unfusable
        return Loop(self.sizes, tuple(self._stores), self.row)
