"""`torch.compile`. Triton writes no code for our cards, so our compiler stands in for Inductor.

AOTAutograd's graphs become steps (`lowering`), which are joined (`fusion`) and written as a Python
function (`source`) that calls eager operators and the fuser's kernels (`programs`).
"""

import functools
from typing import Any

import torch

from oldflame.torch.places import is_ours


def _uses_card(graph: Any) -> bool:
    modules = (each for each in graph.modules() if isinstance(each, torch.fx.GraphModule))
    examples = [node.meta.get("example_value") for each in modules for node in each.graph.nodes]
    values = torch.utils._pytree.tree_leaves(examples)
    return any(isinstance(value, torch.Tensor) and is_ours(value.device) for value in values)


@functools.cache
def _has_cpp_compiler() -> bool:
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler:
        return False
    return True


def _is_for_inductor(graph: Any) -> bool:
    """A graph break can leave a model on the card with a graph that uses only the CPU."""
    return not _uses_card(graph) and (not torch.oldflame.is_initialized() or _has_cpp_compiler())


def _compile(graph: Any, inputs: Any, settings: dict[str, Any]) -> Any:
    # These import Dynamo, which takes seconds.
    from oldflame.torch.compilation.backend import compile_graph
    from oldflame.torch.compilation.options import options_from

    return compile_graph(graph, inputs, options_from(settings))


def _take_inductors_place() -> None:
    compiler = torch._TorchCompileInductorWrapper
    for_other_devices = compiler.__call__

    def call(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if _is_for_inductor(graph):
            return for_other_devices(self, graph, inputs, **options)
        return _compile(graph, inputs, self.config | (options.get("config_patches") or {}))

    compiler.__call__ = call


def _take_cudagraphs_place() -> None:
    """PyTorch's backend of that name works inside CUDA's own allocator."""
    compiler = torch._TorchCompileWrapper
    for_others = compiler.__call__

    def call(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if self.compiler_name != "cudagraphs" or self.kwargs or not _uses_card(graph):
            return for_others(self, graph, inputs, **options)
        return _compile(graph, inputs, {"triton.cudagraphs": True})

    compiler.__call__ = call


def _trace_channels_last() -> None:
    """A traced convolution must have the layout that the adapter gives its result."""
    for_other_devices = torch._C._conv_determine_backend_memory_format

    def memory_format(image: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        if not is_ours(image.device):
            return for_other_devices(image, weight, backend)
        own, other = map(torch._prims_common.suggest_memory_format, (image, weight))
        return other if own == torch.contiguous_format else own

    torch._C._conv_determine_backend_memory_format = memory_format


def register() -> None:
    _take_inductors_place()
    _take_cudagraphs_place()
    _trace_channels_last()
