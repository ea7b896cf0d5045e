"""A script written for CUDA, which knows nothing of Oldflame. It fails if anything is amiss."""

import io
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.cuda import is_available
from torch.utils.checkpoint import checkpoint

assert is_available()
assert torch.cuda.device_count() == 2
assert "K80" in torch.cuda.get_device_name(0)
assert torch.cuda.get_device_properties("cuda:1").total_memory > 1 << 30
torch.backends.cudnn.benchmark = True


def makes_tensors():
    made = [
        torch.ones(3).cuda(),
        torch.ones(3, device="cuda"),
        torch.ones(3).to("cuda:0", non_blocking=True),
        torch.tensor([1.0, 1, 1], device=torch.device("cuda", 0)),
        torch.ones(3).to(0),
        torch.cuda.FloatTensor([1, 1, 1]),
        torch.ones(3).long().type(torch.cuda.FloatTensor),
    ]
    with torch.device("cuda"):
        made.append(torch.ones(3))
    assert all(tensor.is_cuda and tensor.device == torch.device("cuda:0") for tensor in made)
    assert not torch.ones(1).is_cuda
    with torch.cuda.device(1):
        assert torch.ones(1).cuda().device == torch.device("cuda:1")
    assert torch.stack(made).sum().item() == 24


def repeats_random_numbers():
    torch.cuda.manual_seed_all(5)
    first = torch.randn(9, device="cuda")
    own = torch.Generator(device="cuda").manual_seed(5)
    assert torch.equal(first, torch.randn(9, device="cuda", generator=own))


def trains_in_mixed_precision():
    inputs = torch.randn(16, 4, device="cuda")
    for autocast, scaler in (
        (torch.autocast("cuda"), torch.amp.GradScaler("cuda")),
        (torch.cuda.amp.autocast(), torch.cuda.amp.GradScaler()),
    ):
        model = nn.Linear(4, 1).cuda()
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        losses = []
        for _ in range(12):
            with autocast:
                assert torch.is_autocast_enabled()
                outputs = model(inputs)
                loss = nn.functional.mse_loss(outputs, inputs.sum(1, keepdim=True))
            assert outputs.dtype == torch.float16
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            losses.append(loss.item())
        assert 1 < scaler.get_scale() < 65536, "the first steps overflow"
        assert losses[-1] < losses[0]


def switches_autocast_by_hand():
    x = torch.ones(2, 2, device="cuda")
    torch.set_autocast_enabled(True)
    assert (x @ x).dtype == torch.float16
    torch.set_autocast_gpu_dtype(torch.bfloat16)
    assert (x @ x).dtype == torch.get_autocast_gpu_dtype() == torch.bfloat16
    torch.set_autocast_gpu_dtype(torch.float16)
    torch.set_autocast_enabled(False)
    assert (x @ x).dtype == torch.float32


@torch.library.custom_op("script::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_autocast("cuda", torch.float32)


def casts_for_a_custom_operator():
    with torch.autocast("cuda"):
        assert twice(torch.full((1,), 6e4, device="cuda").half()).item() == 12e4


def recomputes_the_same_dropout():
    assert torch.cuda._initialized, "reversible layers ask this before they save the generator"
    for reentrant in (False, True):
        x = torch.ones(1, 99, device="cuda", requires_grad=True)
        with torch.autocast("cuda"):
            block = lambda x: nn.functional.dropout(x @ torch.eye(99).cuda())  # noqa: E731
            y = checkpoint(block, x, use_reentrant=reentrant)
        y.sum().backward()
        assert y.dtype == torch.float16
        assert torch.equal(x.grad, y.float())


def refuses_what_would_do_nothing():
    for call in (torch.cuda.MemPool, lambda: torch.cuda.set_sync_debug_mode("error")):
        try:
            call()
        except NotImplementedError:
            continue
        raise AssertionError(f"{call} was accepted")


def times_a_stream():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.nvtx.range("work"):
        start.record()
        held = torch.zeros(1 << 16, device="cuda")
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 0
    assert torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() >= held.nbytes
    torch.cuda.empty_cache()


def saves_and_loads():
    file = io.BytesIO()
    torch.save(torch.arange(3).cuda(1), file)
    assert b"cuda:1" in file.getvalue()
    for location, device in ((None, "cuda:1"), ("cuda", "cuda:0"), ({"cuda:1": "cpu"}, "cpu")):
        file.seek(0)
        loaded = torch.load(file, map_location=location)
        assert (loaded.device, loaded.tolist()) == (torch.device(device), [0, 1, 2])


def uses_data_parallel():
    model, inputs = nn.Linear(3, 2), torch.randn(6, 3)
    (expected,) = torch.autograd.grad(model(inputs).square().sum(), model.weight)
    nn.DataParallel(model).cuda()(inputs).square().sum().backward()
    torch.testing.assert_close(model.weight.grad.cpu(), expected)


def compiles():
    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU()).cuda()
    inputs = torch.randn(6, 3).cuda()
    torch.testing.assert_close(torch.compile(model)(inputs), model(inputs))

    @torch.compile(fullgraph=True)
    def mixed(x):
        with torch.autocast("cuda"):
            return model(x) + torch.is_autocast_enabled()

    with torch.autocast("cuda"):
        expected = model(inputs) + 1
    torch.testing.assert_close(mixed(inputs), expected)


torch.manual_seed(0)
compiles()
with ThreadPoolExecutor(1) as thread:
    for part in (
        makes_tensors,
        repeats_random_numbers,
        trains_in_mixed_precision,
        switches_autocast_by_hand,
        casts_for_a_custom_operator,
        recomputes_the_same_dropout,
        refuses_what_would_do_nothing,
        times_a_stream,
        saves_and_loads,
        uses_data_parallel,
    ):
        part()
        thread.submit(part).result()
print("all is well")
