"""The CUDA graphs of `torch.oldflame`."""

import functools
import itertools
import types
import weakref
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from oldflame.torch import NAME, memory, streams
from oldflame.torch.initialization import init
from oldflame.torch.places import current_device

PoolHandle = tuple[int, int]

_adapter = torch.ops.oldflame
_numbers = itertools.count(1)  # of graphs and of pools
_pytorch_make_graphed_callables = torch.cuda.graphs.make_graphed_callables


def is_current_stream_capturing() -> bool:
    return not torch.compiler.is_dynamo_compiling() and bool(_adapter.is_capturing())


def graph_pool_handle() -> PoolHandle:
    return 0, next(_numbers)


class Capture:
    """The adapter's graph, which starts by capturing the current stream and lives as long as this.

    With `freezes_uploads`, what is copied from the host is a constant of the graph.
    """

    def __init__(self, pool: PoolHandle, freezes_uploads: bool = False) -> None:
        self.number = next(_numbers)
        _adapter.graph_begin(self.number, pool[1], freezes_uploads)
        self.release = weakref.finalize(self, _adapter.graph_release, self.number)
        self.release.atexit = False

    def end(self) -> None:
        try:
            _adapter.graph_end(self.number)
        except BaseException:
            self.release()
            raise


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"{what} does not work on this card. Its graphs can only be captured and replayed."
    )


def _refuse_options(options: dict[str, Any]) -> None:
    """Newer releases of PyTorch have aids to debugging, which are off by default."""
    for name, value in options.items():
        if value:
            _refuse(f"the option {name}")


def _check_capturable(optimiser: torch.optim.Optimizer, *arguments: Any) -> None:
    """PyTorch checks this only for its own devices. Every replay would repeat one step's count."""
    groups = optimiser.param_groups
    if is_current_stream_capturing() and not all(each.get("capturable", True) for each in groups):
        raise RuntimeError(
            f"the step of this {type(optimiser).__name__} cannot be captured, since its "
            "param_groups' capturable is False. Make it with capturable=True."
        )


class CUDAGraph:
    """Work that is captured once, without being run, and then replayed."""

    def __init__(self, keep_graph: bool = False, num_rng_states: int = 0) -> None:
        """Neither matters: a graph is always complete, and takes any number of generators."""
        self._capture: Capture | None = None
        self._pool: PoolHandle | None = None
        # While it is capturing.
        self._stream: streams.Stream | None = None
        self._hook: Any = None

    def capture_begin(
        self, pool: PoolHandle | None = None, capture_error_mode: str = "global", **options: Any
    ) -> None:
        """No mode forbids anything to other threads, since nothing they do can disturb this."""
        _refuse_options(options)
        if capture_error_mode not in ("global", "thread_local", "relaxed"):
            raise RuntimeError(
                f"Unknown capture error mode {capture_error_mode!r}. Expected `global`, "
                "`thread_local`, or `relaxed`."
            )
        if self._capture is not None:
            raise RuntimeError(
                "this CUDAGraph already has a capture. Call reset(), or make another."
            )
        if pool is not None and not (isinstance(pool, tuple) and len(pool) == 2):
            raise TypeError("the pool must come from graph_pool_handle() or from a graph's pool()")
        init()
        self._pool = pool if pool and pool[1] else graph_pool_handle()
        self._capture = Capture(self._pool)
        self._stream = streams.current_stream()
        self._hook = register_optimizer_step_pre_hook(_check_capturable)

    def capture_end(self) -> None:
        if self._capture is None or self._stream is None:
            raise RuntimeError("capture_end() needs a capture_begin() before it")
        if self._stream != streams.current_stream(self._stream.device):
            raise RuntimeError("Capture must end on the same stream it began on.")
        capture = self._capture
        self._forget()
        capture.end()
        self._capture = capture

    def replay(self) -> None:
        _adapter.graph_replay(self._finished("replay").number)

    def instantiate(self) -> None:
        self._finished("instantiate")

    def pool(self) -> PoolHandle:
        self._finished("pool")
        assert self._pool is not None
        return self._pool

    def reset(self) -> None:
        if self._capture is not None:
            self._capture.release()
        self._forget()

    def register_generator_state(self, generator: torch.Generator) -> None:
        """A capture finds for itself the generators that it draws from."""

    def enable_debug_mode(self) -> NoReturn:
        _refuse("enable_debug_mode")

    def debug_dump(self, debug_path: str, **options: Any) -> NoReturn:
        _refuse("debug_dump")

    def raw_cuda_graph(self) -> NoReturn:
        _refuse("raw_cuda_graph")

    def raw_cuda_graph_exec(self) -> NoReturn:
        _refuse("raw_cuda_graph_exec")

    def _finished(self, method: str) -> Capture:
        if self._capture is None or self._stream is not None:
            raise RuntimeError(
                f"Called CUDAGraph.{method}() without a preceding successful capture."
            )
        return self._capture

    def _forget(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._capture = self._stream = self._hook = None


@functools.cache
def _capture_stream(card: int) -> streams.Stream:
    stream: streams.Stream = streams.Stream(card)
    return stream


class graph:
    """Captures the work of a `with` block into `cuda_graph`, on a side stream."""

    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: PoolHandle | None = None,
        stream: torch.Stream | None = None,
        capture_error_mode: str = "global",
        **options: Any,
    ) -> None:
        _refuse_options(options)
        self.cuda_graph = cuda_graph
        self.capture_stream = _capture_stream(current_device()) if stream is None else stream
        self._begin = functools.partial(cuda_graph.capture_begin, pool, capture_error_mode)
        self._on_stream = streams.stream(self.capture_stream)

    def __enter__(self) -> None:
        streams.synchronize()
        memory.empty_cache()
        self._on_stream.__enter__()
        try:
            self._begin()
        except BaseException:
            self._on_stream.__exit__()
            raise

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        """Work that an error has cut short is not kept."""
        try:
            self.cuda_graph.capture_end() if kind is None else self.cuda_graph.reset()
        finally:
            self._on_stream.__exit__()


class _TorchOnCard:
    """`torch`, as code written for CUDA needs it to be."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, NAME if name == "cuda" else name)

    @staticmethod
    def is_autocast_enabled() -> bool:
        return bool(torch.is_autocast_enabled(torch._C._get_privateuse1_backend_name()))


def make_graphed_callables(*arguments: Any, **options: Any) -> Any:
    """PyTorch's own function of this name, with our graphs in place of CUDA's."""
    theirs = _pytorch_make_graphed_callables
    names = theirs.__globals__ | {"torch": _TorchOnCard(), "graph_pool_handle": graph_pool_handle}
    ours = types.FunctionType(theirs.__code__, names, argdefs=theirs.__defaults__)
    ours.__kwdefaults__ = theirs.__kwdefaults__
    return ours(*arguments, **options)
