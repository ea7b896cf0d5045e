"""Whether a value is worth computing more than once."""

from collections.abc import Iterable

from oldflame.torch.compilation.expressions import Expression
from oldflame.torch.compilation.sizes import Sizes, elements

# Estimated instructions for each element. A loop can hide about this many behind its traffic.
SPARE_INSTRUCTIONS = 16
# The launch takes longer than any work on so few elements.
FEW_ELEMENTS = 2**14

_FREE = ("constant", "scalar")
_SIMPLE = frozenset(
    [
        "load",
        "store",
        "cast",
        "iota",
        "Add",
        "Sub",
        "Mul",
        "AddScaled",
        "AddProduct",
        "MulScaled",
        "Square",
        "Cube",
        "Neg",
        "Abs",
        "Max",
        "Min",
        "Clamp",
        "Relu",
        "Threshold",
        "Where",
        "Equal",
        "NotEqual",
        "Less",
        "LessEqual",
        "Greater",
        "GreaterEqual",
        "And",
        "Or",
        "Xor",
    ]
)
_OTHERS = 10


def may_repeat(expressions: Iterable[Expression], sizes: Sizes) -> bool:
    """In a loop of those sizes."""
    cost = sum(1 if each.op in _SIMPLE else _OTHERS for each in expressions if each.op not in _FREE)
    return cost <= SPARE_INSTRUCTIONS or elements(sizes) <= FEW_ELEMENTS
