"""What the nodes of a traced graph do."""

import itertools
import operator
from typing import Any

import torch
from torch.fx import Node

from oldflame.torch.compilation.sizes import size_of

aten = torch.ops.aten

# Their schemas do not say that they return views.
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)


def is_operator(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def lie_alike(a: Any, b: Any) -> bool:
    """Of two nodes' examples."""

    def is_plain(tensor: Any) -> bool:
        strided = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
        return strided and not (tensor.is_conj() or tensor.is_neg() or tensor.is_nested)

    def layout(tensor: Any) -> list[Any]:
        dimensions = zip(map(size_of, tensor.shape), map(size_of, tensor.stride()), strict=True)
        pairs = ((size, 0 if size == 1 else stride) for size, stride in dimensions)
        return [size_of(tensor.storage_offset()), *itertools.chain(*pairs)]

    return (
        is_plain(a)
        and is_plain(b)
        and a.dtype == b.dtype
        and None not in layout(a)
        and layout(a) == layout(b)
    )


def arguments_of(node: Node) -> dict[str, Any]:
    """All that the operator's schema has, by name and in its order."""
    return {
        argument.name: node.args[place]
        if place < len(node.args)
        else node.kwargs.get(argument.name, argument.default_value)
        for place, argument in enumerate(node.target._schema.arguments)
    }


def updated_arguments(node: Node) -> list[Any]:
    if not (is_operator(node) and node.target._schema.is_mutable):
        return []
    given = arguments_of(node)
    return [
        given[argument.name]
        for argument in node.target._schema.arguments
        if argument.alias_info and argument.alias_info.is_write
    ]


def returns_its_argument(node: Node) -> bool:
    """As copy_ does."""
    return updated_arguments(node) == list(node.args[:1]) != [] and isinstance(
        example_of(node), torch.Tensor
    )


def is_view(node: Node) -> bool:
    """Of its first argument."""
    if not is_operator(node) or node.target._schema.is_mutable or not node.all_input_nodes:
        return False
    return bool(node.target.is_view or node.target.overloadpacket in _UNDECLARED_VIEWS)


def base_of(node: Node) -> Node:
    """The node whose memory this one's is."""
    while True:
        source = node.args[0] if node.target is operator.getitem else node
        if not (is_view(source) or returns_its_argument(source)):
            return node
        node = source.args[0]


def may_draw(node: Node) -> bool:
    """Whether its operator can take random numbers from a generator."""
    return is_operator(node) and torch.Tag.nondeterministic_seeded in node.target.tags


def draws(node: Node) -> bool:
    return may_draw(node) and arguments_of(node).get("dropout_p") != 0


def may_be_captured(node: Node) -> bool:
    return not (is_operator(node) and torch.Tag.cudagraph_unsafe in node.target.tags)


def has_effects(node: Node) -> bool:
    """Whether it may do more than its schema says, as assertions and collectives do."""
    if is_operator(node):
        return (
            node.target.namespace not in ("aten", "prims", "oldflame")
            or not node.target._schema.returns
        )
    return getattr(node.target, "__module__", None) not in ("_operator", "math")
