"""Several threads in each host at once. `make sanitize` looks for races beneath them."""

import numpy as np
import pytest

from tests.support.card import run_with_stats
from tests.system.faults import sweep

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("host", "job"),
    [(sweep.pytorch, "torch_threads.py"), (sweep.onnx_runtime, "onnx_threads.py")],
    ids=["pytorch", "onnx"],
)
def test_each_thread_gets_the_cpus_results(host, job):
    python = host()
    command = *python.command[:-1], sweep.JOBS / job
    _, stats = run_with_stats("k80,k80", *command, env=python.variables, timeout=600)
    assert len(stats["launches_by_card"]) == 2


@pytest.mark.parametrize("cards", ["k80", "m40,p40"])
def test_contexts_of_one_model_decode_at_once(cards, tmp_path):
    with sweep.trials(sweep.llama(cards), tmp_path) as alone:
        expected = dict(alone.clean.results)
    with sweep.trials(sweep.llama(cards, threads=4), tmp_path) as together:
        # Listing the call sites, as the first run does, slows each thread down.
        results = together.clean.results + together.under("").results
    assert len(results) == 2 * 4 * len(expected)
    for name, values in results:
        np.testing.assert_array_equal(values, expected[name])
