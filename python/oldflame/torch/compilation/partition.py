"""Splitting a traced step into its two passes, each with the random numbers of eager mode."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from oldflame.torch.compilation import nodes
from oldflame.torch.places import is_ours

_is_impure = Node.is_impure


def generator_state(device: torch.device, _unique: str) -> torch.Tensor:
    return torch.oldflame.get_rng_state(device) if is_ours(device) else torch.get_rng_state()


def _restore(device: torch.device, state: torch.Tensor) -> None:
    if is_ours(device):
        torch.oldflame.set_rng_state(state, device)
    else:
        torch.set_rng_state(state)


def redraw(
    state: torch.Tensor, device: torch.device, op: Any, /, *arguments: Any, **options: Any
) -> Any:
    later = generator_state(device, "")
    _restore(device, state)
    try:
        return op(*arguments, **options)
    finally:
        _restore(device, later)


def _retarget(node: Node, target: Any, arguments: tuple[Any, ...]) -> None:
    """A graph files its nodes by their targets, so a node cannot simply take another."""
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, arguments, node.kwargs)
    node.replace_all_uses_with(new, propagate_meta=True)
    node.graph.erase_node(node)


def _wrap_recomputed_draws(graph: Graph) -> None:
    """This also hides them from PyTorch, whose own wrappers know only its own devices."""
    for node in list(graph.nodes):
        if not (nodes.may_draw(node) and must_recompute(node)):
            continue
        results = nodes.example_of(node)
        result = results if isinstance(results, torch.Tensor) else results[0]
        state = None
        if nodes.draws(node):
            with graph.inserting_before(node), result.fake_mode:
                state = graph.call_function(generator_state, (result.device, node.name))
                state.meta["val"] = torch.empty(16, dtype=torch.uint8, device="cpu")
                state.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        _retarget(node, redraw, (state, result.device, node.target, *node.args))


def _unwrap(graph: Graph, *, is_forward: bool) -> None:
    for node in graph.find_nodes(op="call_function", target=redraw):
        if is_forward or node.args[0] is None:
            _retarget(node, node.args[2], node.args[3:])


def keeping_draws() -> AbstractContextManager[Any]:
    """A draw whose result is not used is no dead code, since it moves the generator on."""

    def is_impure(node: Node, *arguments: Any, **options: Any) -> bool:
        return nodes.draws(node) or bool(_is_impure(node, *arguments, **options))

    return mock.patch.object(Node, "is_impure", is_impure)


def _unused_draws(graph: Graph, results: int) -> list[Node]:
    """Those of the forward pass that its results do not need."""
    needed = set(graph.output_node().args[0][:results])
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [
        node
        for node in graph.nodes
        if nodes.draws(node) and node not in needed
        if "backward" not in node.meta.get("partitioner_tag", "")
    ]


def _splice_outputs(graph: Graph, place: slice, new: Sequence[Node]) -> None:
    output = graph.output_node()
    values = list(output.args[0])
    values[place] = new
    output.args = (values,)
    if "desc" in output.meta:
        descriptions = output.meta["desc"] = list(output.meta["desc"])
        descriptions[place] = [None] * len(new)


def partition(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    kept = _unused_draws(joint.graph, results := num_fwd_outputs)
    _splice_outputs(joint.graph, slice(results, results), kept)
    _wrap_recomputed_draws(joint.graph)
    # Or each pass would keep the other's draws.
    with mock.patch.object(Node, "is_impure", _is_impure):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=results + len(kept), **options
        )
    _splice_outputs(forward.graph, slice(results, results + len(kept)), [])
    for module in (forward, backward):
        _unwrap(module.graph, is_forward=module is forward)
        module.recompile()
    return forward, backward
