"""Gives our device to scripts that ask for CUDA. Every change here holds for all threads."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from oldflame import settings
from oldflame.torch import (
    NAME,
    autocast,
    data_parallel,
    device,
    device_names,
    initialization,
    memory,
    tensor_types,
)
from oldflame.torch.places import Place, device_at


def _renamed(words: Any) -> Any:
    """A device type, or a backend such as "nccl" or "cpu:gloo,cuda:nccl"."""
    if not isinstance(words, str):
        return words
    return re.sub(r"\bnccl\b", "gloo", re.sub(r"\bcuda\b", NAME, words.lower()))


def _renaming(function: Callable[..., Any], parameter: str) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        given = bound.arguments.get(parameter, signature.parameters[parameter].default)
        bound.arguments[parameter] = _renamed(given)
        return function(*bound.args, **bound.kwargs)

    return call


def _nothing(*arguments: Any, **options: Any) -> None:
    pass


def _refuse_graph(*arguments: Any, **options: Any) -> NoReturn:
    """A CUDA build would capture none of our kernels, and each replay would do nothing."""
    raise NotImplementedError(
        "CUDA graphs do not work on this card. Turn them off in the script's settings."
    )


def _set_sync_debug_mode(debug_mode: int | str) -> None:
    if debug_mode not in (0, "default"):
        raise NotImplementedError(
            f"the sync debug mode {debug_mode!r} does not work on this card. Leave it at 'default'."
        )


def _redirect_module() -> None:
    own = {name: value for name, value in vars(device).items() if callable(value)}
    own |= {
        "_get_device_index": torch._utils._get_device_index,
        "ipc_collect": _nothing,
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": _set_sync_debug_mode,
        "is_current_stream_capturing": lambda: False,
        "is_tf32_supported": lambda: False,
        "max_memory_cached": memory.max_memory_reserved,
        "memory_cached": memory.memory_reserved,
        "reset_max_memory_allocated": memory.reset_peak_memory_stats,
        "reset_max_memory_cached": memory.reset_peak_memory_stats,
    }
    cuda = torch.cuda
    for module in (cuda, cuda._utils, cuda.memory, cuda.random, cuda.streams):
        for name in own.keys() & vars(module).keys():
            setattr(module, name, own[name])
    initialization.publish_state(cuda)
    cuda.CUDAGraph.__new__ = _refuse_graph
    for name in ("mark", "range_push", "range_pop", "range_start", "range_end"):
        setattr(torch.cuda.nvtx, name, _nothing)
    torch.cuda.nvtx.range = lambda *arguments, **options: contextlib.nullcontext()


def _redirect_tensors() -> None:
    def cuda(self: Any, device: Place = None, non_blocking: bool = False, **options: Any) -> Any:
        return self.to(device_at(device), non_blocking=non_blocking, **options)

    torch.Tensor.cuda = cuda
    torch.Tensor.is_cuda = property(lambda self: self.device.type == NAME)
    tensor_types.install()


def _redirect_autocast() -> None:
    torch.autocast.__init__ = _renaming(torch.autocast.__init__, "device_type")
    torch.amp.GradScaler.__init__ = _renaming(torch.amp.GradScaler.__init__, "device")
    # These cast the inputs of custom functions and operators, if their device has the given name.
    for module in (torch.amp.autocast_mode, torch._library.custom_ops, torch.library):
        module._cast = _renaming(module._cast, "device_type")
    autocast.make_ours_the_default()
    if torch.__version__ < "2.13":
        autocast.take_over_custom_rules()


def _redirect_checkpoints() -> None:
    """They say "cuda" too, so that they load wherever the script runs next."""

    def tag(storage: Any) -> str | None:
        return f"cuda:{storage.device.index}" if storage.device.type == NAME else None

    # The lowest number is asked first, and PyTorch's own for "cuda" has 20.
    torch.serialization.register_package(19, tag, _nothing)


def _redirect_collectives() -> None:
    if not torch.distributed.is_available():
        return
    for name in ("init_process_group", "new_group"):
        renaming = _renaming(getattr(torch.distributed, name), "backend")
        setattr(torch.distributed, name, renaming)
        setattr(torch.distributed.distributed_c10d, name, renaming)


def install() -> None:
    device_names.redirect()
    if torch.device("cuda").type != NAME:
        settings.warn(
            "this script's requests for CUDA cannot be redirected, because Python skipped its "
            "start-up files. Run it under `oldflame run --as-cuda`, without -S, -E or -I."
        )
        return
    _redirect_module()
    _redirect_tensors()
    _redirect_autocast()
    _redirect_checkpoints()
    _redirect_collectives()
    data_parallel.install()
