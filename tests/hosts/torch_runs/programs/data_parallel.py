"""One of torchrun's processes: its gradients must be those of one process with the whole batch."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch import nn

kind, backend = sys.argv[1:]
device = torch.device(kind, int(os.environ["LOCAL_RANK"]))
module = getattr(torch, kind)
assert module.is_available()
module.manual_seed(0)
dist.init_process_group(backend)
dist.barrier()
dist.init_device_mesh(kind, (dist.get_world_size(),))
assert module.current_device() == device.index, "DeviceMesh gives each rank its own card"
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(rank)  # DistributedDataParallel must hand out the first process's weights
alone = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 3))
model = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)).to(device)
parallel = nn.parallel.DistributedDataParallel(model, device_ids=[device.index])
alone.load_state_dict(model.state_dict())
optimisers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, alone)]

torch.manual_seed(99)
for _ in range(3):
    images, labels = torch.randn(4 * ranks, 2, 5, 5), torch.randint(3, (4 * ranks,))
    share = slice(rank, None, ranks)
    scores = parallel(images[share].to(device))
    nn.functional.cross_entropy(scores, labels[share].to(device)).backward()
    nn.functional.cross_entropy(alone(images), labels).backward()
    for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), expected.grad)
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()
torch.testing.assert_close(model.state_dict(), alone.state_dict(), check_device=False)

gathered = [torch.empty(2, device=device) for _ in range(ranks)]
dist.all_gather(gathered, torch.full((2,), rank + 1.0, device=device))
assert torch.cat(gathered).tolist() == [1, 1, 2, 2]

# With NCCL, either of these is enough to finish every collective that began before.
for finish in (lambda last: last.wait(), lambda last: module.synchronize()):
    sums = [torch.full((3,), rank + 1.0, device=device) for _ in range(3)]
    finish([dist.all_reduce(each, async_op=True) for each in sums][-1])
    assert torch.cat(sums).tolist() == [3] * 9
passed = torch.full((2,), rank + 1.0, device=device)
(dist.recv if rank else dist.send)(passed, 1 - rank)
module.synchronize()
assert passed.tolist() == [1, 1]

names = [None] * ranks
dist.all_gather_object(names, f"rank {rank}")
assert names == ["rank 0", "rank 1"]
dist.barrier()
dist.destroy_process_group()
print(f"rank {rank} agrees")
