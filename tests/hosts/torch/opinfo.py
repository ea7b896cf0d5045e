"""Runs PyTorch's OpInfo database on the card and compares each result with the CPU's.

It needs the Python that has PyTorch, under `oldflame run`. Each entry ends as one of:

  native     right, with no fallback
  fallback   right, with some operator on the CPU
  refused    an error: under --strict, that of the fallback
  skipped    the CPU gives nothing to compare with
  wrong, crashed
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import re
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = "oldflame"
# (relative, absolute). The two devices sum in different orders, and the CPU rounds the halves more
# often than the card, so those are compared with a float32 run. So is complex64 with complex128.
TOLERANCES = {
    torch.float64: (1e-7, 1e-7),
    torch.float32: (1e-4, 1e-4),
    torch.float16: (1e-2, 1e-2),
    torch.bfloat16: (5e-2, 5e-2),
    torch.complex64: (1e-4, 1e-4),
    torch.complex128: (1e-7, 1e-7),
}
# Their values are random or undefined, so only shapes and types are compared.
UNDEFINED = re.compile(
    r"(new_)?empty.*|rand.*|normal.*|uniform|bernoulli|cauchy|exponential|geometric|log_normal"
    r"|multinomial|(svd|pca)_lowrank|resize_(as_)?|.*dropout.*|.*rrelu|.*fractional_max_pool.*"
)
# For halves their statistics are float32, as with CUDA.
WIDE_STATISTICS = re.compile(r"_?native_(layer|batch)_norm.*|_batch_norm_with_update")
# Which result holds indices. Of equal elements, which narrow types have, any may be chosen.
INDICES = {"argsort": 0, "msort": 1, "sort": 1, "topk": 1, "kthvalue": 1, "mode": 1}
# In float64 the CPU is off by 3e-7 from the true values, and so is no reference.
INEXACT_ON_CPU = {"special.bessel_j0 float64", "special.bessel_y1 float64"}


def name_of(op):
    return ".".join(filter(None, (op.name, op.variant_test_name)))


def moved(value, device):
    """With the same strides, offset and surrounding storage."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return device
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach()
    if value.layout != torch.strided or value.is_conj() or value.is_neg():
        return value.to(device, copy=True)
    size = value.untyped_storage().nbytes() // value.element_size()
    whole = value.as_strided((size,), (1,), 0).to(device, copy=True)
    return whole.as_strided(value.shape, value.stride(), value.storage_offset())


def ramp_like(result):
    device = result.device if torch.oldflame.is_current_stream_capturing() else "cpu"
    ramp = (torch.arange(result.numel(), device=device) % 7 / 4 - 0.5).view(result.shape)
    return (ramp * (1 - 0.5j) + 0.25j if result.is_complex() else ramp).to(result)


@contextlib.contextmanager
def replayed():
    """The random entries set a seed first, which no capture allows."""
    graph = torch.oldflame.CUDAGraph()
    with mock.patch("torch.manual_seed"), torch.oldflame.graph(graph):
        yield
    graph.replay()


def call(op, sample, device, backward, widen=False, replay=False):
    def prepare(value):
        own = moved(value, device)
        if isinstance(own, torch.Tensor) and (own.is_floating_point() or own.is_complex()):
            if widen:
                own = own.cdouble() if own.is_complex() else own.float()
            return own.requires_grad_(backward and value.requires_grad)
        return own

    first, rest, options = tree_map(prepare, (sample.input, sample.args, sample.kwargs))
    if op.name == "tensor_split" and isinstance(rest[0], torch.Tensor):
        rest = (rest[0].cpu(), *rest[1:])  # PyTorch wants them there
    if op.is_factory_function:
        options = {**options, "device": device}
    inputs = [x for x in tree_leaves((first, rest, options)) if getattr(x, "requires_grad", False)]
    with replayed() if replay else contextlib.nullcontext():
        results = tree_leaves(op(first, *rest, **options))
        tracked = [x for x in results if getattr(x, "requires_grad", False)]
        if op.name == "linalg.eig":
            tracked = tracked[:1]  # the vectors' phases are arbitrary, and have no gradient
        if tracked and inputs:
            ramps = [ramp_like(x) for x in tracked]
            results += torch.autograd.grad(tracked, inputs, ramps, allow_unused=True)
    return [x.detach().cpu() if isinstance(x, torch.Tensor) else x for x in results]


def drops_out(op, sample):
    if op.name == "nn.functional.multi_head_attention_forward":
        return sample.args[9] > 0 and sample.kwargs.get("training", True)
    return bool(sample.kwargs.get("dropout_p"))


def may_choose_among_equals(sample):
    return not sample.kwargs.get("stable") and sample.input.unique().numel() < sample.input.numel()


def compare(op, sample, actual, expected, wide, dtype):
    assert len(actual) == len(expected)
    relative, absolute = TOLERANCES.get(dtype, TOLERANCES[torch.float32])
    for place, (ours, theirs, precise) in enumerate(zip(actual, expected, wide, strict=True)):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs or (ours != ours and theirs != theirs), f"{ours} != {theirs}"
            continue
        if ours.dtype == torch.float32 and WIDE_STATISTICS.fullmatch(op.name):
            ours = ours.to(theirs.dtype)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), "other shape or type"
        if UNDEFINED.fullmatch(op.name) or drops_out(op, sample):
            continue
        chosen = place >= INDICES.get(op.name, len(actual)) and dtype != torch.float32
        if chosen and may_choose_among_equals(sample):
            continue  # the gradient follows the choice
        inexact = theirs.is_floating_point() or theirs.is_complex()
        limits = {"rtol": relative, "atol": absolute} if inexact else {}
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **limits)
        except AssertionError:
            if precise is theirs:
                raise
            torch.testing.assert_close(ours, precise.to(ours.dtype), equal_nan=True, **limits)


def check(op, dtype, most_samples, backward, replay=False):
    """The verdict, and what explains it."""
    if f"{op.name} {str(dtype).removeprefix('torch.')}" in INEXACT_ON_CPU:
        return "skipped", "the CPU is inexact"
    torch.manual_seed(0)
    backward = backward and op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=backward))
    step = -(-len(samples) // most_samples) if most_samples and samples else 1
    before = torch.oldflame.fallbacks()
    compared = 0
    for index, sample in list(enumerate(samples))[::step]:
        try:
            wide = expected = call(op, sample, "cpu", backward)
            if dtype in (torch.float16, torch.bfloat16, torch.complex64):
                wide = call(op, sample, "cpu", backward, widen=True)
        except Exception:
            continue
        where = f"sample {index}, {sample.summary()[:300]}"
        try:
            actual = call(op, sample, DEVICE, backward, replay=replay)
        except Exception as error:
            return "refused", f"{str(error).strip().splitlines()[0][:200]} ({where})"
        try:
            compare(op, sample, actual, expected, wide, dtype)
        except AssertionError as error:
            return "wrong", f"{' '.join(str(error).split())[:300]} ({where})"
        compared += 1
    used = [name for name, count in torch.oldflame.fallbacks().items() if count != before.get(name)]
    return ("skipped" if not compared else "fallback" if used else "native"), ", ".join(used)


def jobs_of(arguments):
    # It takes seconds to import, and starts the driver.
    from torch.testing._internal.common_methods_invocations import op_db

    return [
        (f"{name_of(op)} {name}", op, getattr(torch, name))
        for op in op_db
        for name in arguments.types.split(",")
        if re.fullmatch(arguments.only, name_of(op))
        and getattr(torch, name) in op.supported_dtypes("cpu")
    ]


def work(arguments, first, pipe):
    """Names each entry before it runs, so that a crash can be laid to it."""
    for name, op, dtype in jobs_of(arguments)[first:]:
        pipe.send(name)
        before = torch.oldflame.launches()
        verdict, explanation = check(
            op, dtype, arguments.samples, arguments.backward, arguments.replay
        )
        if "CUDA_ERROR" in explanation:  # the context is lost
            pipe.send(("crashed", explanation, 0))
            return
        pipe.send((verdict, explanation, torch.oldflame.launches() - before))
    pipe.send(None)


def sweep(arguments):
    """Yields (name, verdict, explanation, launches). A new worker goes on after a crash."""
    done = 0
    while True:
        reading, writing = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(
            target=work, args=(arguments, done, writing)
        )
        worker.start()
        writing.close()
        first, running = done, None
        try:
            while running := reading.recv():
                done += 1
                yield running, *reading.recv()
                running = None
            return
        except EOFError:
            assert done > first, "the worker did not start"
            if running:
                yield running, "crashed", "", 0
        finally:
            worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=".*", help="a pattern for whole names")
    parser.add_argument("--types", default="float32", help="as in float32,int64")
    parser.add_argument("--samples", type=int, default=0, help="at most so many of each entry")
    parser.add_argument("--backward", action="store_true", help="compare gradients too")
    parser.add_argument("--replay", action="store_true", help="capture each call, and replay it")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    results = {}
    for name, verdict, explanation, launches in sweep(arguments):
        results[name] = {"verdict": verdict, "explanation": explanation, "launches": launches}
        if verdict != "native":
            print(f"{verdict}: {name}: {explanation}", flush=True)
    counts = collections.Counter(result["verdict"] for result in results.values())
    print(dict(counts))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    sys.exit(1 if counts["wrong"] or counts["crashed"] else 0)


if __name__ == "__main__":
    main()
