"""The steps of a compiled function. Any order that keeps their conflicts in order is right."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from oldflame.torch.compilation.expressions import REDUCTIONS, Expression, in_order
from oldflame.torch.compilation.sizes import Sizes, elements
from oldflame.torch.compilation.values import GENERATOR, Variable, variables_in


def _with_bases(variables: Iterable[Variable]) -> frozenset[Variable]:
    return frozenset(base for variable in variables for base in variable.with_bases())


@dataclass(eq=False)
class Call:
    """An operator that runs as it does eagerly, or any other function."""

    function: Callable[..., Any]
    arguments: list[Any]
    options: dict[str, Any] = field(default_factory=dict)
    # A list is for a function that returns a sequence.
    results: Variable | list[Variable] | None = None
    updated: list[Variable] = field(default_factory=list)

    @cached_property
    def reads(self) -> frozenset[Variable]:
        return _with_bases(variables_in([self.arguments, self.options]))

    @cached_property
    def writes(self) -> frozenset[Variable]:
        return _with_bases(self.updated) | set(variables_in(self.results))


@dataclass(eq=False)
class Loop:
    """Stores that are made for each element of a shape: a section of a fuser program."""

    sizes: Sizes
    stores: tuple[Expression, ...]
    # The axes of a row, if anything is reduced along the rows or summed across them.
    row: frozenset[int] | None = None
    # What does the same, as long as the loop is that of a single operator.
    eager: Call | None = None

    @cached_property
    def expressions(self) -> list[Expression]:
        """The stores come last, so that all loads see what was there before the loop."""
        values = in_order(operand for store in self.stores for operand in store.operands)
        return [*values, *self.stores]

    @cached_property
    def loads(self) -> list[Expression]:
        return [each for each in self.expressions if each.op == "load"]

    @cached_property
    def reads(self) -> frozenset[Variable]:
        scalars = [each.detail for each in self.expressions if each.op == "scalar"]
        return _with_bases(variables_in([[load.variable for load in self.loads], scalars]))

    @cached_property
    def writes(self) -> frozenset[Variable]:
        stored = variables_in([store.variable for store in self.stores])
        return _with_bases([*stored, GENERATOR] if self.has("keep") else stored)

    def has(self, *ops: str) -> bool:
        return any(each.op in ops for each in self.expressions)

    @property
    def reduces_rows(self) -> bool:
        return self.has(*REDUCTIONS)

    @property
    def device(self) -> Any:
        return variables_in(self.stores[0].variable)[0].example.device

    def elements_of(self, each: Expression) -> int:
        """How many a load or a store reaches."""
        assert each.access is not None
        sizes = list(self.sizes)
        if window := each.access.window:
            sizes[window.axis] = window.extent
        if each.access.lookup:
            return elements(sizes)
        return elements(sizes[axis] for axis in each.access.index.axes())

    @cached_property
    def traffic(self) -> int:
        """In bytes."""
        return sum(
            self.elements_of(each) * each.dtype.itemsize for each in [*self.loads, *self.stores]
        )


@dataclass(eq=False)
class Launch:
    """Loops that do not conflict, side by side."""

    loops: list[Loop]

    @cached_property
    def reads(self) -> frozenset[Variable]:
        return frozenset().union(*(loop.reads for loop in self.loops))

    @cached_property
    def writes(self) -> frozenset[Variable]:
        return frozenset().union(*(loop.writes for loop in self.loops))


Step: TypeAlias = Call | Loop | Launch


def conflict(a: Step, b: Step) -> bool:
    return not (
        a.writes.isdisjoint(b.reads)
        and a.writes.isdisjoint(b.writes)
        and a.reads.isdisjoint(b.writes)
    )


@dataclass
class Function:
    """A whole graph."""

    inputs: list[Variable] = field(default_factory=list)
    # The Python that reads each symbol of the sizes from the inputs.
    symbols: dict[str, str] = field(default_factory=dict)
    constants: dict[Variable, Any] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)

    def mutated_inputs(self) -> list[int]:
        written = frozenset().union(*(step.writes for step in self.steps))
        return [place for place, variable in enumerate(self.inputs) if variable in written]
