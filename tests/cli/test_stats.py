"""--stats, --strict, and the variables that change how kernels run."""

import json
import shlex

import pytest

from tests.cli.launching import (
    K80,
    NO_KERNEL,
    answer_of_the_cpu,
    assert_refused,
    completion,
    our_lines,
    run_counted,
    serve_once,
)
from tests.support.models import Model
from tests.support.process import oldflame


@pytest.fixture(scope="module")
def one_run(small_model, tmp_path_factory):
    return run_counted(tmp_path_factory.mktemp("stats"), "k80", *completion(small_model))


def test_a_plain_run_is_counted_and_has_one_notice(one_run, small_model):
    result, stats = one_run
    assert list(stats) == ["launches", "fallbacks", "peak_bytes", "replays", "launches_by_card"]
    assert stats["launches"] > 0
    assert stats["launches_by_card"] == {"0000:01:00.0": stats["launches"]}
    assert stats["fallbacks"] == {}
    assert stats["peak_bytes"] > 32 * 2**20 + small_model.stat().st_size / 2
    (notice,) = our_lines(result)
    assert "Oldflame0 is an emulated Tesla K80" in notice


def test_child_processes_are_summed_wherever_they_run(one_run, small_model, tmp_path):
    once = shlex.join(map(str, completion(small_model)))
    script = f"cd / && {{ {once} & {once}; wait; }}"
    oldflame(*K80, "run", "--stats", "stats.json", "sh", "-c", script, cwd=tmp_path)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["launches"] == 2 * one_run[1]["launches"]
    assert stats["peak_bytes"] == 2 * one_run[1]["peak_bytes"]


def test_the_file_starts_afresh(tmp_path):
    (tmp_path / "stats.json").write_text("an earlier run's " * 50)
    result, stats = run_counted(tmp_path, "k80", "true")
    assert stats["launches"] == 0
    assert not any(stats.values())
    assert NO_KERNEL in result.stderr


def test_the_private_file_is_private_and_removed(tmp_path):
    show = 'stat -c "%a %n" "$OLDFLAME_STATS"'
    result = oldflame(*K80, "run", "sh", "-c", show, env={"TMPDIR": tmp_path})
    assert result.stdout.startswith(f"600 {tmp_path}/")
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_cannot_be_written(tmp_path):
    result = oldflame(*K80, "run", "--stats", tmp_path / "no/stats.json", "echo", check=False)
    assert_refused(result, "cannot keep statistics")


@pytest.fixture(scope="module")
def unsupported_model():
    """Its layers are TQ1_0, for which we have no kernels."""
    return Model().file("TQ1_0")


def test_a_fallback_is_counted_and_told_once(unsupported_model, tmp_path):
    result, stats = run_counted(tmp_path, "k80", *completion(unsupported_model))
    assert stats["launches"] > 0
    assert stats["fallbacks"] == {"MUL_MAT": 7 * Model.layers}
    assert (
        result.stderr.count("MUL_MAT runs on the CPU: Oldflame has no kernels for the type tq1_0")
        == 1
    )


def test_strict_makes_a_fallback_an_error(unsupported_model, tmp_path):
    command = completion(unsupported_model)
    result, stats = run_counted(tmp_path, "k80", *command, options=["--strict"], check=False)
    assert result.returncode == 1
    assert "MUL_MAT would run on the CPU, which --strict" in result.stderr
    assert stats["launches"] == 0


def test_strict_fails_even_if_the_command_hides_the_error(unsupported_model):
    script = shlex.join(map(str, completion(unsupported_model))) + "; true"
    result = oldflame(*K80, "run", "--strict", "sh", "-c", script, check=False)
    assert result.returncode == 1
    assert our_lines(result)[-1] == "error: --strict: these operators fell back to the CPU: MUL_MAT"


def test_the_hosts_probe_for_flash_attention_is_no_fallback(tmp_path):
    model = Model(layers=1, heads=2, kv_heads=1, head_size=36).file()
    _, stats = run_counted(tmp_path, "k80", *completion(model), options=["--strict"])
    assert stats["fallbacks"] == {}
    _, forced = run_counted(tmp_path, "k80", *completion(model, "--flash-attn", "on"))
    assert forced["fallbacks"] == {"FLASH_ATTN_EXT": 1}


def test_safe_mode_fuses_nothing(one_run, small_model, tmp_path):
    _, stats = run_counted(tmp_path, "k80", *completion(small_model), env={"OLDFLAME_SAFE": 1})
    assert (one_run[1]["launches"], stats["launches"]) == (22, 44)
    assert stats["replays"] == 0


def test_safe_mode_gives_the_same_text(small_model, tmp_path):
    served = serve_once(tmp_path, "k80", small_model, "--strict", env={"OLDFLAME_SAFE": 1})
    assert served.text == answer_of_the_cpu(tmp_path, small_model)


def test_the_self_check_runs_first_and_is_not_counted(one_run, small_model, tmp_path):
    env = {"OLDFLAME_SELF_CHECK": "always", "XDG_CACHE_HOME": tmp_path}
    result, stats = run_counted(tmp_path, "k80", *completion(small_model), env=env)
    assert result.stderr.count("Tesla K80 passed its self-check") == 1
    assert stats["launches"] == one_run[1]["launches"]
