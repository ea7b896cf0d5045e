"""`torch.oldflame`, which has the names of `torch.cuda`."""

import functools
import uuid
from dataclasses import dataclass

import torch

from oldflame import settings, survey
from oldflame.torch import graphs, initialization, memory, random  # noqa: F401
from oldflame.torch.graphs import (  # noqa: F401
    CUDAGraph,
    graph,
    graph_pool_handle,
    is_current_stream_capturing,
    make_graphed_callables,
)
from oldflame.torch.initialization import init, is_initialized  # noqa: F401
from oldflame.torch.memory import (  # noqa: F401
    caching_allocator_alloc,
    caching_allocator_delete,
    empty_cache,
    get_allocator_backend,
    get_per_process_memory_fraction,
    host_memory_stats,
    host_memory_stats_as_nested_dict,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_host_memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_host_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from oldflame.torch.places import Place, current_device, index_of, is_ours, set_device
from oldflame.torch.processes import ipc_collect  # noqa: F401
from oldflame.torch.random import (  # noqa: F401
    _get_generator,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from oldflame.torch.streams import (  # noqa: F401
    Event,
    ExternalStream,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    get_stream_from_external,
    set_stream,
    stream,
    synchronize,
)

_adapter = torch.ops.oldflame
_is_in_bad_fork = initialization.is_in_bad_fork
_lazy_call = initialization.lazy_call
_lazy_init = init


class Uuid(str):
    """As CUDA's, it prints without the "GPU-" that nvidia-smi puts in front."""

    @property
    def bytes(self) -> list[int]:
        return list(uuid.UUID(self).bytes)


@dataclass(frozen=True)
class Properties:
    name: str
    uuid: Uuid
    major: int
    minor: int
    multi_processor_count: int
    total_memory: int
    L2_cache_size: int
    clock_rate: int  # in kHz, as is the memory's
    is_multi_gpu_board: int
    max_threads_per_block: int
    max_threads_per_multi_processor: int
    memory_bus_width: int
    memory_clock_rate: int
    pci_bus_id: int
    pci_device_id: int
    pci_domain_id: int
    regs_per_multiprocessor: int
    shared_memory_per_block: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    warp_size: int = 32
    is_integrated: int = 0

    @property
    def gcnArchName(self) -> str:
        return self.name


def device_count() -> int:
    """As with CUDA, it does not start the driver, so a launcher may count cards and then fork."""
    # Forced kernels may not suit every card, which only the runtime knows.
    if _adapter.driver_started() or settings.text_of("OLDFLAME_KERNELS"):
        return int(_adapter.device_count())
    return survey.count_cards() or int(_adapter.device_count())


def is_available() -> bool:
    if settings.is_on("PYTORCH_NVML_BASED_CUDA_CHECK"):
        return device_count() > 0
    return int(_adapter.device_count()) > 0


@functools.cache
def _properties_of(index: int) -> Properties:
    name, identity, capability, multiprocessors, size = _adapter.properties(index)
    major, minor = divmod(capability, 10)
    identity = Uuid(identity.removeprefix("GPU-"))
    return Properties(name, identity, major, minor, multiprocessors, size, **_adapter.limits(index))


def get_device_properties(device: Place = None) -> Properties:
    init()
    return _properties_of(index_of(device))


def get_device_name(device: Place = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Place = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Every card stores it, and computes in float32."""
    return True


def launches() -> int:
    """The kernels that this process has run."""
    return int(_adapter.launches())


def replays() -> int:
    """The CUDA graphs that this process has launched."""
    return int(_adapter.replays())


def fallbacks() -> dict[str, int]:
    """How often this process has left each operator to the CPU."""
    return dict(_adapter.fallbacks())


class device:
    """Makes a card the current one for the length of a `with` block."""

    def __init__(self, place: Place) -> None:
        is_none = place is None or (isinstance(place, int) and place < 0)
        self.idx = -1 if is_none else index_of(place)
        self._before: list[int] = []

    def __enter__(self) -> None:
        self._before.append(current_device() if self.idx >= 0 else -1)
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self._before.pop())


class device_of(device):
    """The card of a tensor or a storage, if it is on one."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if is_ours(obj.device) else None)
