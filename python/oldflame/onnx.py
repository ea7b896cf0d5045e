"""ONNX Runtime sessions on Oldflame's cards."""

from __future__ import annotations

import functools
import os
import re
import threading
import weakref
from pathlib import Path
from typing import Any

import onnxruntime

from oldflame import libraries

PROVIDER = "OldflameExecutionProvider"
VENDOR_ID = 0x10DE

_OLDEST = (1, 24, 4)
_DEVICE_KEY = f"ep.{PROVIDER.lower()}.device_id"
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


_show_added_initializers()


def library_path() -> Path:
    """The plug-in, for `onnxruntime.register_execution_provider_library`."""
    return libraries.folder() / "libonnxruntime-oldflame.so"


def _registered() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


@functools.cache
def _register() -> None:
    if tuple(map(int, re.findall(r"\d+", onnxruntime.__version__))) < _OLDEST:
        raise RuntimeError(
            f"Oldflame needs onnxruntime 1.24.4 or newer, and this is {onnxruntime.__version__}. "
            "Run: pip install --upgrade onnxruntime"
        )
    if not _registered():
        onnxruntime.register_execution_provider_library(PROVIDER, str(library_path()))


def devices() -> list[Any]:
    """An `OrtEpDevice` for each card. The first call registers the plug-in."""
    with _registering:
        _register()
    return sorted(_registered(), key=lambda device: int(device.ep_metadata["device_id"]))


def add_to(options: Any, device: int = 0) -> None:
    """Makes sessions with these `SessionOptions` run on a card, unless they get `providers`."""
    cards = devices()
    if not cards:
        raise RuntimeError(
            "Oldflame found no card; the reason is on standard error. To try it without one, set "
            "OLDFLAME_EMULATE=k80."
        )
    if not isinstance(device, int) or not 0 <= device < len(cards):
        raise ValueError(f"device is {device!r}, but must be from 0 to {len(cards) - 1}")
    try:
        chosen = options.get_session_config_entry(_DEVICE_KEY)
    except RuntimeError:
        options.add_provider_for_devices([cards[device]], {"device_id": str(device)})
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
    devices()
    return onnxruntime.OrtDevice.make("gpu", device, VENDOR_ID)


def to_card(array: Any, device: int = 0) -> Any:
    """An `OrtValue` on a card, with a copy of a NumPy array."""
    devices()
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
        array.shape, array.dtype, "gpu", device, VENDOR_ID
    )
    source = onnxruntime.OrtValue.ortvalue_from_numpy(array.copy(order="C"))
    onnxruntime.copy_tensors([source], [value])
    return value


def bind_output(binding: Any, name: str, device: int = 0) -> None:
    """Leaves an output, of whatever shape, on a card."""
    binding._iobinding.bind_output(name, memory_of(device)._get_c_device())
