"""`oldflame bench` and `oldflame tune` on the emulator, and the cache's effect on the plug-in."""

import json

import pytest

from tests.support.launching import run_counted
from tests.support.process import oldflame

WEIGHT_TYPES = ("F32", "F16", "BF16", "Q4_0", "Q5_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K")
ONE_CASE = ("bench", "--only", "Q4_0.narrow")


def cache_with(folder, text):
    """Writes a tuning cache, and returns the variables that lead to it."""
    (folder / "oldflame").mkdir()
    (folder / "oldflame" / "tuning.json").write_text(text)
    return {"XDG_CACHE_HOME": folder}


def tuning_of(card, target, **fields):
    return json.dumps({"format": 1, "cards": {card: {target: {"tuning": fields}}}})


def bench_json(*arguments, **options):
    return json.loads(oldflame(*arguments, "--json", **options).stdout)


def test_the_emulator_counts_every_case_and_gives_no_times():
    output = oldflame("--emulate", "k80", "bench", "--json").stdout
    assert "seconds" not in output
    (device,) = json.loads(output)["devices"]
    assert (device["method"], device["target"], device["passed"]) == ("counted", "sm_35", True)
    cases = {case["name"]: case for case in device["cases"]}
    for case in cases.values():
        assert case["counted"]["launches"] == case["launches"] == len(case["kernels"]) > 0
        assert case["counted"]["watched_bytes"] >= case["least_watched_bytes"]
    for name in WEIGHT_TYPES:
        assert cases[f"matvec.{name}"]["shape"] == {"rows": 4096, "depth": 4096, "columns": 1}
    assert cases["matvec.Q4_0"]["least_watched_bytes"] == 4096 * 4096 * 18 // 32
    assert cases["matvec.F32"]["scratch_bytes"] == 0 < cases["matvec.Q4_0"]["scratch_bytes"]
    assert cases["attention.decode.Q8_0.long"]["least_watched_bytes"] == 20480 * 2 * 2 * 4 * 34
    assert {"decode.layer", "decode.output", "prefill.layer"} <= cases.keys()


def test_the_plain_report_names_the_machine_and_labels_its_figures():
    text = oldflame("--emulate", "p40@470", "--kernels", "maxwell", *ONE_CASE).stdout
    assert oldflame("--version").stdout.split()[1] in text
    for part in ("Tesla P40 (emulated)", "CUDA 11.4", "maxwell (forced) for sm_52", "defaults"):
        assert part in text
    assert "1 counted" in text
    assert "measured" not in text


def test_only_takes_several_texts_in_any_case_and_every_card_runs():
    report = bench_json("--emulate", "m40,v100", *ONE_CASE, "--only", "f16.NARROW")
    assert [[case["name"] for case in device["cases"]] for device in report["devices"]] == [
        ["matvec.Q4_0.narrow", "matvec.F16.narrow"]
    ] * 2


@pytest.mark.parametrize(("text", "phrase"), [("matvek", "matvec.Q4_0"), (" ", "is empty")])
def test_a_name_that_no_case_has_is_wrong_usage(text, phrase):
    result = oldflame("--emulate", "k80", "bench", "--json", "--only", text, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr


def test_a_case_too_big_for_the_card_is_skipped():
    report = bench_json("--emulate", "gt720:160", *ONE_CASE, "--only", "decode.layer")
    assert [case["status"] for case in report["devices"][0]["cases"]] == ["done", "skipped"]


def test_a_faulty_card_fails_its_checks_and_gives_no_figures():
    env = {"OLDFLAME_EMULATOR_WATCHDOG_MS": "1e-9"}
    result = oldflame("--emulate", "gt720", *ONE_CASE, "--json", env=env, check=False)
    (case,) = json.loads(result.stdout)["devices"][0]["cases"]
    assert (result.returncode, case["status"]) == (1, "failed")
    assert "counted" not in case
    assert "oldflame selftest" in result.stderr


def test_safe_mode_fuses_nothing():
    def launches(env):
        report = bench_json("--emulate", "p40", "bench", "--only", "decode.output", env=env)
        return report["devices"][0]["cases"][0]["launches"]

    assert launches({"OLDFLAME_SAFE": 1}) > launches({})


def test_no_card_is_a_problem_with_a_report():
    env = {"CUDA_VISIBLE_DEVICES": ""}
    result = oldflame("--emulate", "k80", "bench", "--json", env=env, check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["devices"]) == (1, False, [])
    assert report["problems"][0] in result.stderr


def test_bench_applies_the_entry_of_its_card_and_kernel_set(tmp_path):
    env = cache_with(tmp_path, tuning_of("Tesla P40", "sm_61", matvec_overhead_quantised=480))
    assert "tuned, matvec_overhead_quantised 480" in (
        oldflame("--emulate", "p40", *ONE_CASE, env=env).stdout
    )
    for options, more in ((("--kernels", "maxwell"), {}), ((), {"OLDFLAME_SAFE": 1})):
        (device,) = bench_json("--emulate", "p40", *options, *ONE_CASE, env=env | more)["devices"]
        assert not device["tuned"]


def test_the_cache_changes_what_bench_launches(tmp_path):
    def blocks(env):
        report = bench_json("--emulate", "k80", "bench", "--only", "decode.F16.short", env=env)
        return report["devices"][0]["cases"][0]["blocks"]

    env = cache_with(tmp_path, tuning_of("Tesla K80", "sm_35", attention_split_keys=1024))
    assert blocks(env) < blocks({"XDG_CACHE_HOME": tmp_path / "none"})


def test_a_damaged_cache_gives_one_warning_for_two_cards(tmp_path):
    result = oldflame("--emulate", "k80,k80", *ONE_CASE, env=cache_with(tmp_path, '{"form'))
    (warning,) = result.stderr.splitlines()
    assert "tuning.json' is ignored" in warning
    assert "Run 'oldflame tune'" in warning


def test_the_plug_in_applies_the_cache(tmp_path, small_model):
    """A batch that goes to mat-vec instead of tiles needs no launch to prepare it."""

    def launches(env):
        command = ("llama-bench", "-m", small_model, "-p", 40, "-n", 0, "-r", 1, "--no-warmup")
        return run_counted(tmp_path, "k80", *command, env=env)[1]["launches"]

    env = cache_with(tmp_path, tuning_of("Tesla K80", "sm_35", matvec_columns_float=64))
    assert 0 < launches(env) < launches({"XDG_CACHE_HOME": tmp_path / "none"})


@pytest.mark.parametrize(
    ("variable", "value"), [("OLDFLAME_EMULATE", "k80"), ("OLDFLAME_SAFE", "1")]
)
def test_tune_refuses_where_its_times_would_mean_nothing(tmp_path, variable, value):
    result = oldflame("tune", env={variable: value, "XDG_CACHE_HOME": tmp_path}, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert variable in result.stderr
    assert list(tmp_path.iterdir()) == []
