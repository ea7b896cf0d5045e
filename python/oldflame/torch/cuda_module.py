"""Makes each public name of `torch.cuda` serve our device, or raise an error with a remedy.

A name that is not listed here is refused, so that one from a newer PyTorch cannot reach CUDA's
own code or quietly do nothing.
"""

import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import threading
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch

from oldflame.torch import cudart, device, initialization, streams, tensor_types
from oldflame.torch.places import Place, current_device, set_device

# PyTorch's own serve: they call only the ones that we replace, or ask NVML.
KEPT = {
    *("CudaError", "DeferredCudaCallError", "check_error", "cudaStatus"),
    *("clock_rate", "device_memory_used", "list_gpu_processes", "memory_usage", "power_draw"),
    *("temperature", "utilization"),
    *("execute_on_streams", "get_gencode_flags", "max_memory_cached", "memory_cached"),
    *("reset_max_memory_allocated", "reset_max_memory_cached"),
}
KEPT_MODULES = {"amp", "comm", "nvtx", "profiler", "sparse"}
# By a word in the full name. The first that fits is given.
REMEDIES = {
    "graph": "Its graphs can only be captured and replayed.",
    "jiterator": "Write the function with PyTorch's own operators.",
    "nccl": "Use torch.distributed, or torch.cuda.comm within one process.",
    "tunable": "Run `oldflame tune` instead.",
    "gds": "Read the file into a tensor on the CPU, and copy that.",
    "green": "Share the card with `oldflame run --memory` instead.",
    "handle": "There is no cuBLAS or cuSOLVER. Use PyTorch's own operators.",
    "snapshot": "Use memory_stats(), or the profiler with profile_memory=True.",
    "alloc": "Leave the allocator as it is; empty_cache() gives its memory back.",
    "pool": "Leave the allocator as it is; empty_cache() gives its memory back.",
    "": "Turn off the option that needs it.",
}
# Documented, in spite of their names.
PRIVATE_REFUSED = ("_snapshot", "_dump_snapshot")


def _refusal(original: Any, name: str) -> Any:
    full_name = f"{getattr(original, '__module__', '')}.{name}".lower()
    remedy = next(remedy for word, remedy in REMEDIES.items() if word in full_name)

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(f"torch.cuda's {name} does not work on this card. {remedy}")

    if inspect.isclass(original):  # still fit for annotations and isinstance()
        # PyTorch's own code, such as Dynamo's, compares with its private members.
        private = (member for member in dir(original) if re.match("_[a-z]", member))
        members = {member: getattr(original, member) for member in private}
        return type(name, (), members | {"__new__": refuse, "__module__": original.__module__})
    return functools.wraps(original)(refuse)


def _set_sync_debug_mode(debug_mode: int | str) -> None:
    if debug_mode not in (0, "default"):
        raise NotImplementedError(
            f"the sync debug mode {debug_mode!r} does not work on this card. Leave it at 'default'."
        )


def _caching_allocator_enable(value: bool = True) -> None:
    if not value:
        raise NotImplementedError(f"the cache cannot be turned off. {REMEDIES['alloc']}")


def _record_memory_history(enabled: str | bool | None = "all", *_: Any, **options: Any) -> None:
    if enabled:
        raise NotImplementedError(f"this card keeps no memory history. {REMEDIES['snapshot']}")


def _cudart() -> ModuleType:
    initialization.init()
    return cudart


def _get_arch_list() -> list[str]:
    cards = range(device.device_count())
    capabilities = {torch.ops.oldflame.properties(index)[2] for index in cards}
    return [f"sm_{capability}" for capability in sorted(capabilities)]


def _can_device_access_peer(device: Place, peer_device: Place) -> bool:
    """No kernel of ours reads another card."""
    for place in (device, peer_device):
        torch.oldflame.get_device_properties(place)
    return False


def _exchange_device(index: int) -> int:
    before = current_device() if index >= 0 else -1
    set_device(index)
    return before


def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    identity = {"stream_id": stream_id, "device_index": device_index, "device_type": device_type}
    streams.set_stream(streams.Stream(**identity))


def _denial() -> Callable[..., bool]:
    """A new function each time, since Dynamo tells them by their identity."""
    return lambda *arguments, **options: False


def _replacements() -> dict[str, Any]:
    own = {name: value for name, value in vars(device).items() if callable(value)}
    own = {name: value for name, value in own.items() if not name.endswith("Storage")}
    return own | {
        "_CudaDeviceProperties": device.Properties,
        "_exchange_device": _exchange_device,
        "_maybe_exchange_device": lambda index: _exchange_device(index),
        "_record_memory_history": _record_memory_history,
        "caching_allocator_enable": _caching_allocator_enable,
        "_set_stream_by_id": _set_stream_by_id,
        "can_device_access_peer": _can_device_access_peer,
        "cudart": _cudart,
        "get_arch_list": _get_arch_list,
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": _set_sync_debug_mode,
        "is_tf32_supported": _denial(),
    }


def _is_kept(name: str, value: Any) -> bool:
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    return name in KEPT or name.endswith(("Storage", "Tensor")) or is_error or not callable(value)


def _public_modules() -> list[ModuleType]:
    names = (found.name for found in pkgutil.iter_modules(torch.cuda.__path__))
    public = (name for name in names if not name.startswith("_") and name not in KEPT_MODULES)
    return [torch.cuda, *(importlib.import_module(f"torch.cuda.{name}") for name in public)]


def _public_names(module: ModuleType) -> list[str]:
    defined = (
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__
    )
    return list({*getattr(module, "__all__", ()), *defined})


def _redirect(module: ModuleType, own: dict[str, Any], refusals: dict[Any, Any]) -> None:
    members = vars(module)
    is_core = module.__name__.rpartition(".")[2] in (
        "cuda",
        "graphs",
        "memory",
        "random",
        "streams",
    )
    replaced = own.keys() & members.keys() if is_core else set()
    for name in {*_public_names(module), *PRIVATE_REFUSED} & members.keys() - replaced:
        original = members[name]
        if _is_kept(name, original):
            continue
        if name.startswith("is_") or name.endswith(("_is_enabled", "_available")):
            members[name] = _denial()
        else:
            members[name] = refusals.setdefault(original, _refusal(original, name))
    members.update({name: own[name] for name in replaced})


def _unwatched_nvtx() -> SimpleNamespace:
    """As NVTX is when no tool is attached. A CUDA build has the real one, which needs no card."""
    ranges = itertools.count(1)
    thread = threading.local()

    def step(change: int) -> int:
        before = getattr(thread, "depth", 0)
        thread.depth = max(before + change, 0)
        return min(before, before + change)

    return SimpleNamespace(
        rangePushA=lambda message: step(1),
        rangePop=lambda: step(-1),
        rangeStartA=lambda message: next(ranges),
        rangeEnd=lambda number: None,
        markA=lambda message: None,
    )


def install() -> None:
    cuda = torch.cuda
    own, refusals = _replacements(), dict[Any, Any]()
    for module in _public_modules():
        _redirect(module, own, refusals)
    vars(device).update(
        {name: vars(cuda)[name] for name in vars(device) if name.endswith("Storage")}
    )
    # PyTorch asks this of a plug-in's device, which now goes by this name.
    cuda.get_amp_supported_dtype = device.get_amp_supported_dtype
    initialization.publish_state(cuda)
    cuda._cudart = cudart
    cuda.profiler.cudart = _cudart
    cuda.has_magma = False
    if not hasattr(torch._C, "_nvtx"):
        cuda.nvtx._nvtx = _unwatched_nvtx()
    torch._C._cuda_getCurrentRawStream = lambda index: streams.current_stream(index).cuda_stream
    tensor_types.install()
