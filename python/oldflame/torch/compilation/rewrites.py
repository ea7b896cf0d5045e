"""Simplifications of a traced graph."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from oldflame.torch.compilation import nodes
from oldflame.torch.compilation.lowerings import LOWERINGS
from oldflame.torch.compilation.sizes import Sizes, row_major, size_of

aten = torch.ops.aten

_CHANGED_COPIES = (aten.copy.default, aten.slice_scatter.default, aten.select_scatter.default)


def _key(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return tuple(map(_key, argument))
    # repr() tells 1 from 1.0, and 0.0 from -0.0.
    return argument if isinstance(argument, Node) else repr(argument)


def _returned(graph: Graph) -> set[Node]:
    """They must keep memory of their own."""
    return {nodes.base_of(node) for node in graph.output_node().all_input_nodes}


def drop_needless_copies(graph: Graph) -> None:
    """Dropout that drops nothing is traced as a copy."""
    written = tree_leaves([nodes.updated_arguments(node) for node in graph.nodes])
    updated, returned = {nodes.base_of(each) for each in written if each}, _returned(graph)
    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        source = node.args[0]
        if node in returned or node in updated or nodes.base_of(source) in updated:
            continue
        if nodes.lie_alike(nodes.example_of(node), nodes.example_of(source)):
            node.replace_all_uses_with(source)
            graph.erase_node(node)


def close_gaps(graph: Graph) -> None:
    """A changed copy of a slice is traced with the strides that it had in the whole tensor."""
    for node in graph.nodes:
        if node.target in _CHANGED_COPIES and all(user.target in LOWERINGS for user in node.users):
            example = nodes.example_of(node)
            with example.fake_mode:
                node.meta["val"] = torch.empty_like(example)


def share_repeated_work(graph: Graph) -> None:
    """Such as the conversion of one attention mask in every layer."""
    returned = _returned(graph)
    known: dict[Any, Node] = {}
    for node in list(graph.nodes):
        if nodes.updated_arguments(node):
            known.clear()
        elif (node.target in LOWERINGS or nodes.is_view(node)) and not nodes.draws(node):
            if nodes.base_of(node) in returned:
                continue
            first = known.setdefault(
                (node.target, _key(list(nodes.arguments_of(node).values()))), node
            )
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _is_contiguous(example: Any, sizes: Sizes) -> bool:
    return tuple(map(size_of, example.shape)) == sizes and all(
        size == 1 or size_of(own) == wanted
        for size, own, wanted in zip(sizes, example.stride(), row_major(sizes), strict=True)
    )


def _repeated_heads(node: Node) -> Node | None:
    """The [batches, heads, repeats, tokens, size] of which the node is a copy with more heads."""
    copy = nodes.base_of(node)
    if copy.target is not aten.clone.default:
        return None
    source, copied, result = (nodes.example_of(each) for each in (copy.args[0], copy, node))
    sizes = tuple(size for size in map(size_of, source.shape) if size is not None)
    if len(sizes) != 5 or source.dim() != 5 or size_of(source.stride(2)) != 0:
        return None
    merged = (sizes[0], sizes[1] * sizes[2], *sizes[3:])
    return (
        copy.args[0] if _is_contiguous(copied, sizes) and _is_contiguous(result, merged) else None
    )


def share_key_heads(graph: Graph) -> None:
    """Our attention lets query heads share a key head, so the cache needs no copy for each."""
    attention = aten._scaled_dot_product_fused_attention_overrideable.default
    for node in graph.find_nodes(op="call_function", target=attention):
        sources = [source for each in node.args[1:3] if (source := _repeated_heads(each))]
        if (
            len(sources) != 2
            or len({size_of(nodes.example_of(each).size(2)) for each in sources}) != 1
        ):
            continue
        for place, source in enumerate(sources, 1):
            example = nodes.example_of(source)
            with graph.inserting_before(node), example.fake_mode:
                shared = graph.call_function(aten.select.int, (source, 2, 0))
                shared.meta["val"] = example.select(2, 0)
            unused = node.args[place]
            node.update_arg(place, shared)
            while unused is not source and not unused.users and nodes.is_operator(unused):
                unused, erased = unused.args[0], unused
                graph.erase_node(erased)
