"""Walks the public names of `torch.cuda`, on two K80s. Each is tried here, or gives a remedy."""

import ctypes
import importlib
import inspect
import pkgutil
import re
import warnings
from pathlib import Path

import torch
from parts import raises, run_all
from torch import cuda
from torch.profiler import ProfilerActivity, profile

ASK_NVML = (
    cuda.clock_rate,
    cuda.device_memory_used,
    cuda.memory_usage,
    cuda.power_draw,
    cuda.temperature,
    cuda.utilization,
)


def describes_the_cards():
    cuda.init()
    assert (cuda.is_available(), cuda.is_initialized(), cuda.device_count()) == (True, True, 2)
    assert (cuda.get_device_name(1), cuda.get_device_capability(1)) == ("Tesla K80", (3, 7))
    card = cuda.get_device_properties(cuda.device(1))
    assert (card.multi_processor_count, card.L2_cache_size) == (13, 1536 << 10)
    assert (card.max_threads_per_multi_processor, card.pci_bus_id) == (2048, 2)
    assert bytes(card.uuid.bytes).hex() == str(card.uuid).replace("-", "")
    assert cuda.get_arch_list() == ["sm_37"]
    assert "code=sm_37" in cuda.get_gencode_flags()
    assert cuda.has_half
    assert cuda.is_bf16_supported()
    assert not any((cuda.has_magma, cuda.is_tf32_supported(), cuda.can_device_access_peer(0, 1)))
    cuda.set_sync_debug_mode("default")
    assert cuda.get_sync_debug_mode() == 0
    with raises(NotImplementedError, "Leave it at 'default'"):
        cuda.set_sync_debug_mode("error")


def asks_nvml():
    """The emulator has none, and the errors are those of PyTorch and NVIDIA's package."""
    for ask in (*ASK_NVML, cuda.list_gpu_processes):
        try:
            answer = ask(0)
        except Exception as error:
            answer = str(error)
        assert not isinstance(answer, str) or re.search("(?i)nvidia-ml-py|nvml|GPU:|driver", answer)


def chooses_a_card():
    cuda.set_device("cuda:1")
    x = torch.ones(1).cuda()
    cuda.set_device(0)
    with cuda.device_of(x):
        assert cuda.current_device() == 1
    assert cuda.current_device() == 0


def seeds():
    cuda.seed()
    cuda.seed_all()
    cuda.manual_seed_all(3)
    cuda.manual_seed(4)
    assert (cuda.initial_seed(), cuda.default_generators[1].initial_seed()) == (4, 3)
    one, every = cuda.get_rng_state(), cuda.get_rng_state_all()
    drawn = torch.rand(3, device="cuda")
    for restore in (lambda: cuda.set_rng_state(one), lambda: cuda.set_rng_state_all(every)):
        restore()
        assert torch.equal(torch.rand(3, device="cuda"), drawn)


def counts_memory():
    cuda.empty_cache()
    for reset in (cuda.reset_max_memory_allocated, cuda.reset_max_memory_cached):
        torch.empty(1 << 22, device="cuda")
        reset()
        assert cuda.max_memory_allocated() == cuda.memory_allocated()
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    cuda.reset_accumulated_memory_stats()
    before, free = cuda.memory_allocated(), cuda.mem_get_info()[0]
    address = cuda.caching_allocator_alloc(4 << 20, 0, cuda.current_stream().cuda_stream)
    assert cuda.memory_allocated() - before == free - cuda.mem_get_info()[0] == 4 << 20
    cuda.caching_allocator_delete(address)
    with raises(RuntimeError, "invalid device pointer"):
        cuda.caching_allocator_delete(address)
    assert cuda.memory_stats()["allocated_bytes.all.freed"] == 4 << 20
    assert cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"] == before
    assert cuda.memory_reserved() == cuda.memory_cached() == before + (4 << 20)
    assert cuda.max_memory_reserved() == cuda.max_memory_cached() == cuda.memory_reserved()
    assert "reserved: 4.0 MiB" in cuda.memory_summary()
    assert cuda.get_allocator_backend() == "native"
    for switch, harmless in (
        (cuda.caching_allocator_enable, True),
        (cuda.memory._record_memory_history, False),
    ):
        switch(harmless)
        with raises(NotImplementedError, r"empty_cache\(\)|memory_stats\(\)"):
            switch(not harmless)
    cuda.set_per_process_memory_fraction(0.001)
    assert cuda.get_per_process_memory_fraction() == 0.001
    with raises(cuda.OutOfMemoryError, "out of memory"):
        torch.empty(1 << 24, device="cuda")
    cuda.set_per_process_memory_fraction(1.0)


def counts_pinned_memory():
    torch.ones(1 << 20).pin_memory()
    cuda.reset_peak_host_memory_stats()
    cuda.reset_accumulated_host_memory_stats()
    before = cuda.host_memory_stats()["active_bytes.current"]
    torch.ones(1 << 18).pin_memory()
    counts = cuda.host_memory_stats_as_nested_dict()["active_bytes"]
    assert (counts["peak"] - before, counts["freed"]) == (1 << 20, 1 << 20)


def pins_memory_in_place():
    runtime, x = cuda.cudart(), torch.arange(5000.0)
    cuda.check_error(runtime.cudaHostRegister(x.data_ptr(), x.nbytes, 1))
    assert x.is_pinned()
    with raises(cuda.CudaError, "already registered"):
        cuda.check_error(runtime.cudaHostRegister(x[9:].data_ptr(), 8, 0))
    sent = x.to("cuda", non_blocking=True)
    assert runtime.cudaHostUnregister(x.data_ptr()) == cuda.cudaStatus.SUCCESS
    assert not x.zero_().is_pinned()
    assert sent[-1].item() == 4999, "the copy ends before the memory is released"
    assert runtime.cudaHostUnregister(x.data_ptr()) != 0


def orders_streams():
    side, first, last = cuda.Stream(priority=-1), *(cuda.Event(enable_timing=True) for _ in "ab")
    assert (side.priority, side.priority_range(), first.cuda_event) == (0, (0, 0), 0)
    with cuda.StreamContext(side):
        first.record()
        x = torch.ones(99, device="cuda") * 2
        assert side.record_event(last) is last
    assert not last.query()
    cuda.current_stream().wait_event(last)
    assert x.sum().item() == 198
    assert first.elapsed_time(last) > 0
    cuda.set_stream(side)
    assert cuda.current_stream() == side != cuda.default_stream()
    assert not cuda.is_current_stream_capturing()
    cuda.set_stream(cuda.default_stream())
    cuda.synchronize()
    with raises(NotImplementedError, "Call synchronize"):
        cuda.Event(interprocess=True)
    if hasattr(cuda, "execute_on_streams"):
        assert cuda.execute_on_streams([side], torch.sum, [x])[0].item() == 198


def the_driver():
    maps = Path("/proc/self/maps").read_text()
    return ctypes.CDLL(re.search(r"/.*liboldflame-emulator\.so", maps)[0])


def gives_the_drivers_handles():
    driver, context, side = the_driver(), ctypes.c_void_p(), cuda.Stream()
    with cuda.stream(side):
        x = torch.ones(4, dtype=torch.uint8, device="cuda")
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemsetD8Async(ctypes.c_uint64(x.data_ptr()), 7, ctypes.c_size_t(2), side) == 0
    assert driver.cuEventSynchronize(done := side.record_event()) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert done.query()
    assert x.tolist() == [7, 7, 1, 1]
    assert cuda.ExternalStream(side.cuda_stream) == side
    assert cuda.get_stream_from_external(0) == cuda.default_stream()
    with raises(NotImplementedError, "Give that library"):
        cuda.ExternalStream(4096)


class Foreign:
    """Another library's array, over the memory of a tensor."""

    def __init__(self, tensor):
        self.capsule = tensor.__dlpack__(stream=1)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.stream = stream
        return self.capsule


def exchanges_by_dlpack():
    x = torch.arange(6.0, device="cuda").view(2, 3).t()
    assert x.__dlpack_device__() == (2, 0)
    foreign = Foreign(x)
    assert cuda.current_stream().query(), "no other library's stream waits for ours"
    pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_of.restype = ctypes.POINTER(ctypes.c_int64)
    fields = pointer_of(ctypes.py_object(foreign.capsule), b"dltensor")
    assert (fields[0], fields[1]) == (x.data_ptr(), 2), "the address, and CUDA's card 0"
    torch.from_dlpack(foreign).add_(1)
    assert foreign.stream == cuda.current_stream().cuda_stream
    assert x.tolist() == [[1, 4], [2, 5], [3, 6]]
    side = cuda.Stream()
    x.mul_(2)
    newest = {"max_version": (1, 0)} if torch.__version__ >= "2.9" else {}
    capsule = x.__dlpack__(stream=side.cuda_stream, **newest)
    with cuda.stream(side):
        assert torch.from_dlpack(capsule).sum().item() == 42
    assert torch.from_dlpack(x).data_ptr() == x.data_ptr()
    assert x.neg_().__cuda_array_interface__["data"] == (x.data_ptr(), False)
    assert cuda.current_stream().query()


def profiles_the_card():
    x = torch.ones(64, 64, device="cuda")
    for activities in (None, [ProfilerActivity.CUDA]):
        with profile(activities=activities, profile_memory=True) as profiler:
            x @ x
        rows = {row.key: row for row in profiler.key_averages()}
        assert rows["aten::mm"].self_device_time_total > 0
        assert rows["aten::mm"].device_memory_usage >= x.nbytes
        assert "Self CUDA" in profiler.key_averages().table(sort_by="cuda_time_total")
    with profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=1)) as profiler:
        for step, row in enumerate(torch.utils.data.DataLoader(torch.ones(3, 2), num_workers=1)):
            if step:
                profiler.step()
            row.cuda().requires_grad_().tanh().sum().backward()
    times = {row.key: row.device_time_total for row in profiler.key_averages()}
    assert times["aten::tanh_backward"] > 0
    with torch.autograd.profiler.profile(use_device="cuda") as profiler:
        x.cpu().sin()
        x.cos()
    times = {row.key: row.device_time_total for row in profiler.key_averages()}
    assert times["aten::cos"] > times["aten::sin"] == 0
    for switch in (cuda.profiler.start, cuda.profiler.stop, cuda.profiler.profile().__enter__):
        with raises(NotImplementedError, "Use torch.profiler"):
            switch()


def annotates():
    with cuda.nvtx.range("{}", "outer"):
        cuda.nvtx.mark("here")
        assert cuda.nvtx.range_push("inner") == cuda.nvtx.range_pop()
    cuda.nvtx.range_end(cuda.nvtx.range_start("work"))


def copies_between_cards():
    from torch.cuda import comm

    x = torch.arange(4.0, device="cuda")
    copies, parts = comm.broadcast(x, [0, 1]), comm.scatter(x, [0, 1])
    assert [t.device.index for t in (*copies, *parts)] == [0, 1, 0, 1]
    assert comm.reduce_add(copies).tolist() == [0, 2, 4, 6]
    lists = comm.broadcast_coalesced([x, x], [0, 1])
    assert comm.reduce_add_coalesced(lists)[1].tolist() == [0, 2, 4, 6]
    comm.scatter(-x, out=parts)
    comm.broadcast(comm.gather(parts, out=x), out=copies[1:])
    assert comm.gather(copies).tolist() == [0, -1, -2, -3] * 2


def makes_typed_tensors():
    for name in cuda.__all__:
        if name.endswith(("Tensor", "Storage")):
            made = getattr(cuda, name)([1, 0])
            assert isinstance(made, getattr(cuda, name)), name
            assert (made.is_cuda, made.tolist()) == (True, [1, 0])


def casts_for_a_function():
    class Twice(torch.autograd.Function):
        @staticmethod
        @cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(ctx, x):
            return x * 2

        @staticmethod
        @cuda.amp.custom_bwd
        def backward(ctx, gradient):
            return gradient * 2

    x = torch.full((1,), 6e4, device="cuda").half().requires_grad_()
    with cuda.amp.autocast():
        y = Twice.apply(x)
    cuda.amp.GradScaler(init_scale=4).scale(y).backward()
    assert (y.item(), x.grad.item()) == (12e4, 8)
    assert not cuda.amp.amp_definitely_not_available()


def public_names():
    found = (each.name for each in pkgutil.iter_modules(cuda.__path__))
    names = [f"torch.cuda.{name}" for name in found if not name.startswith("_")]
    for module in map(importlib.import_module, ["torch.cuda", *names]):
        for name, value in vars(module).items():
            is_own = getattr(value, "__module__", None) == module.__name__ and name[0] != "_"
            if is_own or name in getattr(module, "__all__", ()):
                yield module.__name__, name, value


def refuses_the_rest():
    source = Path(__file__).read_text()
    spelled = re.findall(r"\b((?:cuda|comm)(?:\.\w+)+)", source)
    tried = {name.rpartition(".")[2] for name in spelled} | {"cudaStatus"}
    tried.add("ipc_collect")  # by child_processes.py
    tried |= {"CUDAGraph", "graph", "graph_pool_handle", "make_graphed_callables"}  # cuda_graphs.py
    refused, wrong = set(), []
    for module, name, value in public_names():
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        is_tried = name in tried and not module.endswith("nccl")
        if is_tried or is_error or not callable(value) or name.endswith(("Tensor", "Storage")):
            continue
        try:
            if value() is not False or not re.search("^is_|_is_enabled$|_available$", name):
                wrong.append(f"{module}.{name} was accepted")
        except Exception as error:
            refused.add(name)
            if not re.search(r"does not work on this card\. \w.*\.$", str(error)):
                wrong.append(f"{module}.{name}: {error!r}")
    assert not wrong, wrong
    assert {"MemPool", "current_blas_handle", "all_reduce"} <= refused


warnings.simplefilter("ignore", FutureWarning)
warnings.filterwarnings("ignore", "TypedStorage is deprecated")
run_all(
    describes_the_cards,
    asks_nvml,
    chooses_a_card,
    seeds,
    counts_memory,
    counts_pinned_memory,
    pins_memory_in_place,
    orders_streams,
    gives_the_drivers_handles,
    exchanges_by_dlpack,
    profiles_the_card,
    annotates,
    copies_between_cards,
    makes_typed_tensors,
    casts_for_a_function,
    refuses_the_rest,
)
