"""Forks before and after the driver has started, as launchers and DataLoaders do."""

import multiprocessing

import pytest
import torch

FORK = multiprocessing.get_context("fork")


def in_child(work):
    child = FORK.Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0


def compute():
    assert torch.arange(4.0, device="cuda").sum().item() == 6


def fail_to_compute():
    torch.cuda.empty_cache()
    torch.cuda.manual_seed(1)  # as many a worker_init_fn does
    assert not torch.cuda.is_initialized()
    assert torch.cuda.memory_allocated() == 0
    with pytest.raises(RuntimeError, match="'spawn'"):
        compute()


torch.manual_seed(0)
torch.cuda.manual_seed(0)
assert torch.cuda.device_count() == 2
in_child(compute)

total = torch.zeros(2, device="cuda")
in_child(fail_to_compute)
data = torch.arange(16.0).view(8, 2)
for batch in torch.utils.data.DataLoader(
    data, batch_size=2, num_workers=2, pin_memory=True, multiprocessing_context=FORK
):
    assert batch.is_pinned()
    total += batch.to("cuda", non_blocking=True).sum(0)
assert total.tolist() == [56, 64]

uploaded = torch.tensor([1.0, 2.0]).to("cuda")
with torch.cuda.stream(torch.cuda.Stream()):
    assert (uploaded * 2).tolist() == [2, 4], "the first side stream overtook a blocking upload"
print("all is well")
