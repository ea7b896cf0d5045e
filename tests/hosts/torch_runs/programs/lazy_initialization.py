"""Which calls initialise the device, as read from the source of `torch.cuda`. Each gets a fork."""

import multiprocessing
import os
import sys

import torch

kind = sys.argv[1]
module = getattr(torch, kind)
STATE = torch.tensor([5, 8]).view(torch.uint8)

LEAVE_IT = {
    "is_available": module.is_available,
    "device_count": module.device_count,
    "torch.manual_seed": lambda: torch.manual_seed(1),
    "manual_seed": lambda: module.manual_seed(1),
    "seed": module.seed,
    "seed_all": module.seed_all,
    "set_rng_state": lambda: module.set_rng_state(STATE),
    "set_rng_state_all": lambda: module.set_rng_state_all([STATE, STATE]),
    "empty_cache": module.empty_cache,
    "memory_stats": module.memory_stats,
    "memory_allocated": module.memory_allocated,
    "max_memory_reserved": module.max_memory_reserved,
    "accelerator.memory_allocated": lambda: (
        module.is_available() and torch.accelerator.memory_allocated()
    ),
    "a negative device": lambda: module.device(-1).__enter__(),
    "a gradient on the CPU": lambda: torch.ones(1, requires_grad=True).sum().backward(),
}
INITIALISE_IT = {
    "init": module.init,
    "current_device": module.current_device,
    "set_device": lambda: module.set_device(1),
    "device": lambda: module.device(1).__enter__(),
    "get_device_name": lambda: module.get_device_name(0),
    "get_rng_state": lambda: module.get_rng_state(0),
    "initial_seed": module.initial_seed,
    "synchronize": lambda: module.synchronize(0),
    "current_stream": lambda: module.current_stream(0),
    "Stream": lambda: module.Stream(0),
    "mem_get_info": lambda: module.mem_get_info(0),
    "empty": lambda: torch.empty(1, device=kind),
    "to": lambda: torch.ones(1).to(kind),
}


def check(call, initialises):
    queued = []
    module._lazy_call(lambda: queued.append(module.current_device()))
    call()
    assert module.is_initialized() is module._initialized is initialises
    assert len(module.default_generators) == (2 if initialises else 0)
    assert ("reserved_bytes.all.current" in module.memory_stats()) == initialises
    assert queued == ([0] if initialises else [])


def keeps_what_was_set_before():
    module.manual_seed_all(3)
    module.manual_seed(4)
    assert [module.get_rng_state(i).view(torch.int64)[0] for i in range(2)] == [4, 3]


def takes_the_fraction_from_the_environment():
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64, per_process_memory_fraction:0.25"
    assert module.get_per_process_memory_fraction(1) == 0.25


def passes(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode == 0


calls = LEAVE_IT | INITIALISE_IT
wrong = [name for name, call in calls.items() if not passes(check, call, name in INITIALISE_IT)]
assert not wrong, wrong
assert passes(keeps_what_was_set_before)
assert passes(takes_the_fraction_from_the_environment)
assert torch.ones(2, device=kind).sum().item() == 2
print("all is well")
