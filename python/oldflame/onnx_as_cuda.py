"""For `run --as-cuda`: scripts that ask ONNX Runtime for CUDA get Oldflame's provider."""

from __future__ import annotations

import functools
import sys
from typing import Any

import onnxruntime

from oldflame import onnx, onnx_package, onnx_tensors, settings, survey
from oldflame.patching import replaces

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


def _without_gpu_providers(providers: Any, provider_options: Any) -> tuple[Any, Any]:
    """After the CPU they get no node, but the GPU package would still try to load them."""
    if not isinstance(providers, list | tuple):
        return providers, provider_options
    names = [entry[0] if isinstance(entry, tuple) else entry for entry in providers]
    kept = [place for place, name in enumerate(names) if name not in (CUDA, TENSORRT)]
    if provider_options and len(provider_options) == len(providers):
        provider_options = [provider_options[place] for place in kept]
    return [providers[place] for place in kept], provider_options


def _merged_options(providers: list[tuple[str, Any]]) -> dict[str, str]:
    """The first provider that gives an option decides it."""
    merged = {"device_id": "0"}
    for name, options in reversed(providers):
        for key, value in options.items():
            _check_option(name, key, value)
            merged[key] = str(int(value) if isinstance(value, bool) else value)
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
    @replaces(onnxruntime, "get_available_providers")
    def _(original: Any) -> list[str]:
        ours = [CUDA] if _has_cards() else []
        return ours + [name for name in original() if name not in ours]

    @replaces(onnxruntime, "get_device")
    def _(original: Any) -> Any:
        return "GPU" if _has_cards() else original()

    # Both the constructor and set_providers() come here.
    @replaces(onnxruntime.InferenceSession, "_create_inference_session")
    def _(original: Any, self: Any, providers: Any, options: Any, *more: Any, **named: Any) -> None:
        wanted = _gpu_providers(providers, options)
        if not wanted:
            original(self, *_without_gpu_providers(providers, options), *more, **named)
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

    if hasattr(onnxruntime, "preload_dlls"):
        # It would load NVIDIA's libraries, and complain of each that is missing.
        replaces(onnxruntime, "preload_dlls")(lambda *_, **__: None)


def _withdraw_cuda(refusal: str) -> None:
    """Programs that can choose then take the CPU, and the others are told why they fail."""
    settings.warn(refusal)

    @replaces(onnxruntime, "get_available_providers")
    def _(original: Any) -> list[str]:
        return [name for name in original() if name not in (CUDA, TENSORRT)]

    replaces(onnxruntime, "get_device")(lambda _: "CPU")

    @replaces(onnxruntime.InferenceSession, "_create_inference_session")
    def _(original: Any, self: Any, providers: Any, options: Any, *more: Any, **named: Any) -> None:
        if _gpu_providers(providers, options):
            self.disable_fallback()
            raise RuntimeError(refusal)
        original(self, providers, options, *more, **named)


@functools.cache
def install() -> None:
    if refusal := onnx_package.refusal(onnxruntime.__version__):
        _withdraw_cuda(refusal)
        return
    _patch_sessions()
    onnx.take_over_arena_shrinkage()
    onnx_tensors.install()
