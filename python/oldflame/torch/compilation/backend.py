"""The compiler that Dynamo calls for a graph that uses a card."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch.fx import GraphModule

from oldflame.torch.compilation import in_place, nodes, resizing, rewrites
from oldflame.torch.compilation.decompositions import DECOMPOSITIONS
from oldflame.torch.compilation.fusion import fuse
from oldflame.torch.compilation.lowering import lower
from oldflame.torch.compilation.lowerings import LOWERINGS
from oldflame.torch.compilation.options import Options
from oldflame.torch.compilation.partition import keeping_draws, partition
from oldflame.torch.compilation.source import python_function
from oldflame.torch.replay import Kind, replayed

# They give a tensor other memory, where a view that is made later would not look.
_REBINDING = ("aten.set_.", "aten.resize_.", "inductor.resize_storage_bytes_.")


def _outputs_that_view_inputs(traits: Any) -> list[int]:
    first = len(traits.tokens) + traits.num_mutated_inp_runtime_indices
    return [
        place
        for place, output in enumerate(traits.output_info, first)
        if output.output_type.name in ("is_input", "alias_of_input")
    ]


def _compile(kind: Kind, options: Options, traced: GraphModule, _inputs: Any) -> Callable[..., Any]:
    if any(str(node.target).startswith(_REBINDING) for node in traced.graph.nodes):
        return torch._functorch.aot_autograd.make_boxed_func(traced.forward)  # type: ignore[no-any-return]
    # AOTAutograd may come back to its own graph.
    graph = copy.deepcopy(traced.graph)
    traits = torch._guards.TracingContext.get().fw_metadata if kind != "backward" else None
    if traits:
        in_place.return_views_of_inputs(graph, _outputs_that_view_inputs(traits))
    rewrites.drop_needless_copies(graph)
    if kind == "inference":
        rewrites.share_key_heads(graph)
        rewrites.share_repeated_work(graph)
    in_place.update_inputs_in_place(graph)
    rewrites.close_gaps(graph)
    function = lower(graph, traced, LOWERINGS if options.fusion else {})
    if options.fusion:
        fuse(function, epilogues=options.epilogues)
    compiled = python_function(function, gives_gradients=kind == "backward")
    if not options.replay or not all(map(nodes.may_be_captured, graph.nodes)):
        return compiled
    static, visible = (traits.static_input_indices, traits.num_forward) if traits else ((), None)
    return replayed(compiled, static, function.mutated_inputs(), kind, visible)


def compile_graph(graph: GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    compiler = aot_autograd(
        inference_compiler=functools.partial(_compile, "inference", options),
        fw_compiler=functools.partial(_compile, "forward", options),
        bw_compiler=functools.partial(_compile, "backward", options),
        partition_fn=partition,
        decompositions=DECOMPOSITIONS if options.fusion else {},
        keep_inference_input_mutations=True,
    )
    # No saved tensor is overwritten, so there is no reason to forbid retain_graph.
    with config.patch(donated_buffer=False), resizing.kept_whole(), keeping_draws():
        return compiler(graph, inputs)
