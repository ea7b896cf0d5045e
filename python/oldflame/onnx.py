"""ONNX Runtime sessions on Oldflame's cards."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy
import onnxruntime

from oldflame import libraries, onnx_package

PROVIDER = "OldflameExecutionProvider"
VENDOR_ID = 0x10DE

_DEVICE_KEY = f"ep.{PROVIDER.lower()}.device_id"
_entries_for_all: dict[str, str] = {}  # of the session options
_registering = threading.Lock()


def _show_added_initializers() -> None:
    """ONNX Runtime shows a provider the model's own weights, so the plug-in is told of others."""
    add = onnxruntime.SessionOptions.add_initializer
    kept: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()

    @functools.wraps(add)
    def add_initializer(options: Any, name: str, value: Any) -> None:
        add(options, name, value)
        if value.device_name() == "cpu":
            kept.setdefault(options, []).append(value)
            entry = f"{value.data_ptr()} {value.element_type()} {list(value.shape())}"
            options.add_session_config_entry(f"oldflame.initializer.{name}", entry)

    onnxruntime.SessionOptions.add_initializer = add_initializer


@functools.cache
def take_over_arena_shrinkage() -> None:
    """ONNX Runtime would reject a card in that option, as a plug-in's allocator is no arena."""
    add = onnxruntime.RunOptions.add_run_config_entry

    @functools.wraps(add)
    def add_run_config_entry(options: Any, key: str, value: str) -> None:
        if key == "memory.enable_memory_arena_shrinkage":
            devices = value.split(";")
            others = [device for device in devices if device.partition(":")[0] != "gpu"]
            add(options, "oldflame.enable_memory_arena_shrinkage", str(int(others != devices)))
            value = ";".join(others)
        add(options, key, value)

    onnxruntime.RunOptions.add_run_config_entry = add_run_config_entry


def _note_seeds() -> None:
    """A provider cannot ask for ONNX Runtime's seed, so `add_to` passes it on."""
    original = onnxruntime.set_seed

    @functools.wraps(original)
    def set_seed(seed: int) -> None:
        original(seed)
        _entries_for_all["oldflame.seed"] = str(int(seed) % 2**64)

    onnxruntime.set_seed = set_seed


_show_added_initializers()
_note_seeds()
# In a build with a GPU provider of its own, the option may be meant for that.
if onnxruntime.capi._pybind_state.get_device() == "CPU":
    take_over_arena_shrinkage()


def library_path() -> Path:
    """The plug-in, for `onnxruntime.register_execution_provider_library`."""
    return libraries.folder() / "libonnxruntime-oldflame.so"


def _registered() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


@functools.cache
def _register() -> None:
    if refusal := onnx_package.refusal(onnxruntime.__version__):
        raise RuntimeError(refusal)
    if not _registered():
        onnxruntime.register_execution_provider_library(PROVIDER, str(library_path()))


def devices() -> list[Any]:
    """An `OrtEpDevice` for each card. The first call registers the plug-in."""
    with _registering:
        _register()
    return sorted(_registered(), key=lambda device: int(device.ep_metadata["device_id"]))


def require_card(device: int) -> Any:
    """Its `OrtEpDevice`. The error says why if there is no such card."""
    cards = devices()
    if not cards:
        raise RuntimeError(
            "Oldflame found no card; the reason is on standard error. To try it without one, set "
            "OLDFLAME_EMULATE=k80."
        )
    if not isinstance(device, int) or not 0 <= device < len(cards):
        raise ValueError(f"device is {device!r}, but must be from 0 to {len(cards) - 1}")
    return cards[device]


def add_to(options: Any, device: int = 0) -> None:
    """Makes sessions with these `SessionOptions` run on a card, unless they get `providers`."""
    card = require_card(device)
    for key, value in _entries_for_all.items():
        options.add_session_config_entry(key, value)
    try:
        chosen = options.get_session_config_entry(_DEVICE_KEY)
    except RuntimeError:
        options.add_provider_for_devices([card], {"device_id": str(device)})
        if onnxruntime.__version__.startswith("1.23."):
            # It crashes when a tensor from a session's own allocator outlives the session.
            options.add_session_config_entry("session.use_env_allocators", "1")
        return
    if chosen != str(device):
        raise ValueError(
            f"these SessionOptions belong to card {chosen}, and ONNX Runtime cannot move them to "
            f"card {device}. Make new SessionOptions for each card."
        )


def session(
    model: str | bytes | os.PathLike[str], sess_options: Any = None, *, device: int = 0, **more: Any
) -> Any:
    """An `InferenceSession` on card `device`. It never moves to the CPU after an error.

    `sess_options` gains the provider. Other arguments are those of `InferenceSession`.
    """
    if more.get("providers") or more.get("provider_options"):
        raise ValueError("session() sets the providers itself. Choose a card with device=N.")
    options = sess_options or onnxruntime.SessionOptions()
    add_to(options, device)
    return onnxruntime.InferenceSession(model, options, **{"enable_fallback": False, **more})


def memory_of(device: int = 0) -> Any:
    """The `OrtDevice` that stands for a card's memory."""
    require_card(device)
    return onnxruntime.OrtDevice.make("gpu", device, VENDOR_ID)


def to_card(array: Any, device: int = 0) -> Any:
    """An `OrtValue` on a card, with a copy of a NumPy array."""
    require_card(device)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
        array.shape, array.dtype, "gpu", device, VENDOR_ID
    )
    source = onnxruntime.OrtValue.ortvalue_from_numpy(numpy.require(array, requirements="C"))
    onnxruntime.copy_tensors([source], [value])
    return value


def bind_output(binding: Any, name: str, device: int = 0) -> None:
    """Leaves an output, of whatever shape, on a card."""
    binding._iobinding.bind_output(name, memory_of(device)._get_c_device())
