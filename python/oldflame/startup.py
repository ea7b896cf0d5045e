"""What `oldflame run` needs done before a script imports anything.

Every Python under the command runs this, so it imports what a host needs only with that host.
"""

import functools
from types import ModuleType

from oldflame import import_hook, settings

GGML_BINDINGS = ("llama_cpp.llama_cpp", "llama_cpp.llama", "_pywhispercpp")


def _adapt_ggml_binding(module: ModuleType) -> None:
    from oldflame import ggml_bindings

    ggml_bindings.adapt(module)


def _adapt_onnxruntime(_: ModuleType) -> None:
    from oldflame import onnx_as_cuda

    onnx_as_cuda.install()


@functools.cache  # the launcher and the wheel may both call it
def start() -> None:
    adapters: dict[str, import_hook.Adapter] = dict.fromkeys(GGML_BINDINGS, _adapt_ggml_binding)
    if settings.is_on("OLDFLAME_AS_CUDA"):
        from oldflame import onnx_package
        from oldflame.torch import cuda_libraries, device_names

        device_names.preload()
        cuda_libraries.divert()
        onnx_package.offer_gpu_package()
        adapters["onnxruntime"] = _adapt_onnxruntime
    import_hook.watch(adapters)
