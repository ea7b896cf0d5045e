"""Splitting a traced step into its two passes, with the same random numbers in a recomputation."""

from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from oldflame.torch.compilation import nodes
from oldflame.torch.places import is_ours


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


def partition(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    _wrap_recomputed_draws(joint.graph)
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    for module in (forward, backward):
        _unwrap(module.graph, is_forward=module is forward)
        module.recompile()
    return forward, backward
