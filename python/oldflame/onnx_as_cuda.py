"""For `run --as-cuda`: scripts that ask ONNX Runtime for CUDA get Oldflame's provider."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import onnxruntime

from oldflame import onnx, survey

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

_APPLIED = ("device_id", "gpu_mem_limit")
# These tune NVIDIA's libraries, allow less precision than we use, or ask for what we always do.
# A run waits for the whole card before it reads foreign memory, and has finished when it returns,
# so it is in order with any stream.
_MET = (
    "arena_extend_strategy",
    "cudnn_conv1d_pad_to_nc1d",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream",
    "enable_cuda_graph",
    "enable_skip_layer_norm_strict_mode",
    "fuse_conv_bias",
    "has_user_compute_stream",
    "prefer_nhwc",
    "sdpa_kernel",
    "tunable_op_enable",
    "tunable_op_max_tuning_duration_ms",
    "tunable_op_tuning_enable",
    "use_ep_level_unified_stream",
    "use_tf32",
    "user_compute_stream",
)
# We can meet these only when they are off.
_LACKED = (
    "gpu_external_alloc",
    "gpu_external_empty_cache",
    "gpu_external_free",
    "trt_dump_ep_context_model",
    "trt_extra_plugin_lib_paths",
)


def _wraps(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function with one that takes the original as its first argument."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            return replacement(original, *arguments, **options)

        is_static = isinstance(vars(owner).get(name), staticmethod | classmethod)
        setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)

    return install


def _check_option(provider: str, key: str, value: Any) -> None:
    if key in _LACKED:
        is_met = str(value).lower() in ("", "0", "false")
    else:
        is_met = key in _APPLIED + _MET or (provider == TENSORRT and key.startswith("trt_"))
    if not is_met:
        raise ValueError(f"Oldflame cannot honour the option {key!r} of {provider}. Remove it.")


def _gpu_providers(providers: Any, provider_options: Any) -> list[tuple[str, Any]]:
    """Those that come before the CPU, each with its options."""
    found = []
    for place, entry in enumerate([providers] if isinstance(providers, str) else providers or ()):
        name, options = entry if isinstance(entry, tuple) else (entry, {})
        if name == "CPUExecutionProvider":
            break
        if name in (CUDA, TENSORRT, onnx.PROVIDER):
            found.append((name, provider_options[place] if provider_options else options))
    return found


def _merged_options(providers: list[tuple[str, Any]]) -> dict[str, str]:
    """The first provider that gives an option decides it."""
    merged = {"device_id": "0"}
    for name, options in reversed(providers):
        for key, value in options.items():
            _check_option(name, key, value)
            merged[key] = str(value)
    return merged


def _set_memory_limit(options: Any, limit: str | None) -> None:
    """In options that may have served an earlier session, with another limit."""
    key = f"ep.{onnx.PROVIDER.lower()}.gpu_mem_limit"
    try:
        before = options.get_session_config_entry(key)
    except RuntimeError:
        before = None
    if limit != before:
        options.add_session_config_entry(key, str(sys.maxsize) if limit is None else limit)


def _has_cards() -> bool:
    """Without starting the driver, since a server may ask before it forks its workers."""
    return bool(survey.count_cards() or onnx.devices())


def _takes_provider_by_name(device: int) -> bool:
    """Newer releases do. A card that is not there is left for `add_to` to explain."""
    is_there = 0 <= device < len(onnx.devices())
    return is_there and onnx.PROVIDER in onnxruntime.capi._pybind_state.get_available_providers()


def _has_providers(options: Any) -> bool:
    return options is not None and bool(options.has_providers())


def _patch_sessions() -> None:
    @_wraps(onnxruntime, "get_available_providers")
    def _(original: Any) -> list[str]:
        ours = [CUDA] if _has_cards() else []
        return ours + [name for name in original() if name not in ours]

    @_wraps(onnxruntime, "get_device")
    def _(original: Any) -> Any:
        return "GPU" if _has_cards() else original()

    # Both the constructor and set_providers() come here.
    @_wraps(onnxruntime.InferenceSession, "_create_inference_session")
    def _(original: Any, self: Any, providers: Any, options: Any, *more: Any, **named: Any) -> None:
        wanted = _gpu_providers(providers, options)
        if not wanted:
            original(self, providers, options, *more, **named)
            return
        self.disable_fallback()
        asked = _merged_options(wanted)
        device = int(asked["device_id"])
        if _takes_provider_by_name(device) and not _has_providers(self._sess_options):
            # That leaves the script's options as they are, for its sessions on other cards.
            ours = {key: asked[key] for key in _APPLIED if key in asked}
            original(self, [onnx.PROVIDER], [ours], *more, **named)
        else:
            self._sess_options = self._sess_options or onnxruntime.SessionOptions()
            onnx.add_to(self._sess_options, device)
            _set_memory_limit(self._sess_options, asked.get("gpu_mem_limit"))
            original(self, None, None, *more, **named)
        self._providers = [CUDA if name == onnx.PROVIDER else name for name in self._providers]
        self._provider_options[CUDA] = asked

    @_wraps(onnxruntime.RunOptions, "add_run_config_entry")
    def _(original: Any, self: Any, key: str, value: str) -> None:
        """ONNX Runtime would reject a card in this list, as a plug-in's allocator is no arena."""
        if key == "memory.enable_memory_arena_shrinkage":
            devices = value.split(";")
            others = [device for device in devices if device.partition(":")[0] != "gpu"]
            original(self, "oldflame.enable_memory_arena_shrinkage", str(int(others != devices)))
            value = ";".join(others)
        original(self, key, value)


def _patch_tensors() -> None:
    """A build without CUDA gives the name "cuda" no vendor, and then finds no allocator."""

    @_wraps(onnxruntime.OrtDevice, "make")
    def _(original: Any, name: str, device_id: int, vendor_id: int = -1) -> Any:
        if name == "cuda":
            return onnx.memory_of(device_id)
        return original(name, device_id, vendor_id)

    @_wraps(onnxruntime.OrtValue, "ortvalue_from_numpy")
    def _(
        original: Any,
        numpy_obj: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        *more: Any,
        **named: Any,
    ) -> Any:
        if device_type == "cuda":
            return onnx.to_card(numpy_obj, device_id)
        return original(numpy_obj, device_type, device_id, *more, **named)

    for method in ("bind_input", "bind_output"):
        _patch_binding(method)


def _patch_binding(method: str) -> None:
    @_wraps(onnxruntime.IOBinding, method)
    def _(
        original: Any,
        self: Any,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if device_type != "cuda":
            original(self, name, device_type, device_id, element_type, shape, buffer_ptr)
            return
        tensor = () if buffer_ptr is None else (element_type, shape, buffer_ptr)
        getattr(self._iobinding, method)(name, onnx.memory_of(device_id)._get_c_device(), *tensor)


@functools.cache
def install() -> None:
    _patch_sessions()
    _patch_tensors()
