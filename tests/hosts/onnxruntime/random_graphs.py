"""Compares seeded random graphs with the CPU provider, over shapes that change, empty and return.

Usage, under `oldflame run`: python -m tests.hosts.onnxruntime.random_graphs FIRST_SEED END_SEED
"""

import collections
import json
import sys

import numpy as np
import onnxruntime

from tests.hosts.onnxruntime.graph_builder import Builder
from tests.hosts.onnxruntime.random_layers import LAYERS
from tests.support.onnx_graphs import model, on_card, on_cpu

# Of the largest value in a run's outputs, or of 1. The CPU keeps chains of float16 nodes in FP32.
TOLERANCES = {"float32": 1e-4, "float16": 2e-2}
# The second of a pair is recorded or replayed, and the last run replays the first.
ORDER_OF_SIZES = (0, 0, 1, 2, 1, 1, 3, 0)


def build(seed):
    graph = Builder(seed)
    graph.add_input(graph.any_shape())
    count = graph.pick(range(2, 9))
    while len(graph.lines) < count:
        layer, least_rank, most_rank, needs = graph.pick(LAYERS)
        x = graph.recent_value()
        if least_rank <= len(x.shape) <= most_rank and needs(graph, x):
            layer(graph, x)
    return graph


def assert_agree(names, actual, expected, tolerance):
    finite = [np.abs(array[np.isfinite(array)]).max(initial=1) for array in expected]
    for name, ours, theirs in zip(names, actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (name, ours, theirs.shape)
        slack = tolerance * float(max(finite))
        np.testing.assert_allclose(ours.astype(float), theirs, 0, slack, err_msg=name)


def compare(graph, counts):
    names = graph.outputs()
    sizes = [{"b": graph.pick((1, 2, 3)), "n": graph.pick((1, 2, 5, 9, 17))} for _ in range(4)]
    if graph.may_be_empty:
        sizes[2][graph.pick("bn")] = 0
    text = "\n".join(graph.lines)
    proto = model(text, graph.feeds(sizes[0]), " ".join(names), graph.constants, 19)
    cpu, card = on_cpu(proto), on_card(proto)
    for which in ORDER_OF_SIZES:
        feeds = graph.feeds(sizes[which])
        is_empty = any(array.size == 0 for array in feeds.values())
        try:
            expected = cpu.run(None, feeds)
        except Exception:
            if is_empty:
                continue  # many of the CPU's operators refuse empty tensors
            raise
        try:
            assert_agree(names, card.run(None, feeds), expected, TOLERANCES[graph.dtype.name])
        except Exception as error:
            error.add_note(f"with the inputs { ({k: v.shape for k, v in feeds.items()}) }")
            raise
        counts["runs"] += 1
        counts["empty runs"] += is_empty


def main():
    onnxruntime.set_default_logger_severity(4)
    counts, failed = collections.Counter(), []
    for seed in range(*map(int, sys.argv[1:])):
        graph = build(seed)
        try:
            compare(graph, counts)
        except Exception as error:
            failed.append(seed)
            notes = getattr(error, "__notes__", [])
            print(f"Seed {seed}, {graph.dtype}:", *graph.lines, sep="\n  ", file=sys.stderr)
            print(str(error)[:700], *notes, "", sep="\n", file=sys.stderr)
    print(json.dumps(counts))
    sys.exit(f"These seeds failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
