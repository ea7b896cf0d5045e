"""PyTorch's own database of operator samples, through tests/hosts/torch/opinfo.py."""

import collections
import json

import pytest

from tests.hosts.torch_runs.opinfo_gaps import gaps_of
from tests.support.process import oldflame
from tests.support.torch_python import python
from tools import layout

SWEEP = layout.ROOT / "tests" / "hosts" / "torch" / "opinfo.py"
# A card for each type, and how many entries take that type.
SWEEPS = {
    "float32": ("k80", 677),
    "float64": ("p100", 676),
    "float16": ("p40", 546),
    "bfloat16": ("v100@495", 551),
    "complex64": ("k80", 394),
    "int64": ("gtx770", 468),
    "bool": ("m40", 349),
}


def results_of(folder, card, kind, *flags):
    report = folder / "report.json"
    command = (*python(), SWEEP, "--backward", "--types", kind, "--json", report, *flags)
    run = oldflame("--emulate", card, "run", "--", *command, timeout=3600, check=False)
    assert report.exists(), run.output
    results = json.loads(report.read_text())
    assert len(results) == SWEEPS[kind][1]
    assert sum(result["launches"] for result in results.values()) > len(results)
    return results, run.stdout


def sweep(folder, card, kind, gaps, *flags):
    """Fails unless every entry is native but for exactly these gaps. Gives the verdicts' counts."""
    results, output = results_of(folder, card, kind, *flags)
    verdicts = {name.split()[0]: result["verdict"] for name, result in results.items()}
    found = {name: verdict for name, verdict in verdicts.items() if verdict != "native"}
    assert found == gaps, output
    return collections.Counter(verdicts.values())


def test_two_samples_of_each_entry(tmp_path):
    gaps = gaps_of("float32")
    del gaps["linalg.matrix_norm"]  # only its other samples need singular values
    sweep(tmp_path, "m40", "float32", gaps, "--samples=2")


@pytest.mark.full
@pytest.mark.parametrize("kind", SWEEPS)
def test_every_sample(tmp_path, record_property, kind):
    for verdict, count in sweep(tmp_path, SWEEPS[kind][0], kind, gaps_of(kind)).items():
        record_property(verdict, count)


@pytest.mark.full
def test_a_replay_of_each_entry_is_right_unless_its_capture_is_refused(tmp_path, record_property):
    results, output = results_of(tmp_path, "m40", "float32", "--samples=2", "--replay")
    counts = collections.Counter(result["verdict"] for result in results.values())
    for verdict, count in counts.items():
        record_property(verdict, count)
    assert counts.keys() <= {"native", "refused", "skipped"}, output
    assert counts["native"] >= 560
