"""The script that sets us beside our peers, as far as a machine without a GPU can run it."""

import json
import sys

import pytest

from tests.support.process import oldflame, run
from tools import layout
from tools.peers import llama_peer, torch_peer


def peers(*arguments, **options):
    # With no card in sight, a machine that has PyTorch behaves as one that lacks it.
    options.setdefault("env", {"CUDA_VISIBLE_DEVICES": ""})
    return run(sys.executable, "-m", "tools.peers", *arguments, cwd=layout.ROOT, **options)


@pytest.fixture
def report(tmp_path):
    path = tmp_path / "bench.json"
    path.write_text(json.dumps({"devices": [{"card": "K80", "method": "measured", "cases": []}]}))
    return path


def test_llama_bench_runs_alone_and_under_oldflame(report, small_model):
    arguments = ("--report", report, "--model", small_model, "--json")
    flags = "--llama-flags=-p 8 -n 2 -r 1 -t 1 --no-warmup"
    result = peers(*arguments, flags, env={"OLDFLAME_EMULATE": "k80"})
    rows = json.loads(result.stdout)["rows"]
    assert [row["case"] for row in rows] == ["llama-bench pp8", "llama-bench tg2"]
    for row in rows:
        assert "Oldflame" not in row["peer"]
        assert row["speedup"] == pytest.approx(row["peer_seconds"] / row["our_seconds"])


def test_absent_peers_are_skipped_with_a_notice(report):
    result = peers("--report", report, "--model", report, "--llama-bench", "absent", check=False)
    assert result.returncode == 1
    assert "llama-bench is skipped: there is no program absent" in result.stderr
    assert "PyTorch is skipped" in result.stderr


def test_counts_and_other_files_are_not_taken_for_times(report):
    counted = oldflame("--emulate", "k80", "bench", "--only", "Q4_0.narrow", "--json").stdout
    for text, reason in ((counted, "emulator's counts"), ("[1]", "is not a card's")):
        report.write_text(text)
        result = peers("--report", report, check=False)
        assert result.returncode == 1
        assert reason in result.stderr
    assert peers("--report", report.with_name("absent"), check=False).returncode == 2


def test_rates_become_seconds():
    results = [
        {"n_prompt": 512, "n_gen": 0, "avg_ts": 128},
        {"n_prompt": 6, "n_gen": 2, "avg_ts": 4},
    ]
    assert llama_peer.seconds_by_test(results) == {"pp512": 4, "pp6+tg2": 2}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("matvec.BF16", "cuBLAS BF16"),
        ("matmul.Q4_K", "cuBLAS F16"),
        ("matvec.Q4_0", "PyTorch int4"),
        ("attention.decode.F16", "PyTorch attention"),
        ("matvec.Q6_K", None),
        ("attention.decode.Q4_0", None),
    ],
)
def test_a_case_gets_a_peer_that_does_the_same_job(name, expected):
    peer = torch_peer.peer_for({"name": name, "type": name.split(".")[-1]})
    assert (peer and peer.name) == expected
