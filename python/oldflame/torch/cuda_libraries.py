"""Keeps libraries from running CUDA code of their own, which was built for newer cards.

It runs as Python starts, and so imports nothing heavy.
"""

import sys
from types import ModuleType
from typing import Any

from oldflame import import_hook, imports

# Programs look for these, and do without them.
HIDDEN = (
    "causal_conv1d",
    "comfy_kitchen.backends.cuda._C",
    "fla",
    "flash_attn",
    "flash_attn_2_cuda",
    "flash_attn_3",
    "flash_attn_interface",
    "flashinfer",
    "liger_kernel",
    "mamba_ssm",
    "sageattention",
    "sageattn3",
    "tilelang",
    "transformer_engine",
    "triton",
    "xformers",
)
REASON = (
    "under `oldflame run --as-cuda` it is hidden, because it brings CUDA code of its own. "
    "Turn off the option that needs it."
)


def _keep_bitsandbytes_off_cuda(specs: Any) -> None:
    """It then loads its library for the CPU, and leaves the card's operators to our adapter."""
    specs.get_cuda_specs = lambda: None
    kernels = "bitsandbytes.backends.cuda.ops"
    sys.modules[kernels] = ModuleType(kernels)


def _keep_optimizers_unpaged(optimizer: Any) -> None:
    """Paging needs managed memory. It warns, and keeps the state on the card."""
    optimizer._PAGED_DEVICE_TYPES = ()
    optimizer.sync_gpu = lambda parameter: None  # it would wait after each one, for the paging


def _keep_aimdo_unloaded(control: Any) -> None:
    """It would hook the driver and map the weights itself. ComfyUI has its own offloading."""
    control.init = lambda *arguments, **options: False


def divert() -> None:
    imports.hide(HIDDEN, REASON)
    import_hook.watch(
        {
            "bitsandbytes.cuda_specs": _keep_bitsandbytes_off_cuda,
            "bitsandbytes.optim.optimizer": _keep_optimizers_unpaged,
            "comfy_aimdo.control": _keep_aimdo_unloaded,
        }
    )
