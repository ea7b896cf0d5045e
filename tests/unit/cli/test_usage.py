"""Options, and how the words of a command reach the host."""

import json
import re

import pytest

from tests.support.launching import K80, NO_KERNEL, PLUG_IN, assert_refused, python
from tests.support.process import oldflame, run


@pytest.mark.parametrize("command", [(), ("serve",)])
def test_version(command):
    assert re.fullmatch(r"oldflame \d+\.\d+\.\d+\n", oldflame(*command, "--version").stdout)


@pytest.mark.parametrize(
    ("command", "phrases"),
    [
        ((), ("serve", "run", "selftest", "--emulate", "--kernels")),
        (("serve",), ("MODEL", "--strict", "--stats")),
        (("run",), ("COMMAND", "--strict", "--stats")),
        (("selftest",), ("--json", "--quick")),
    ],
)
def test_help(command, phrases):
    text = oldflame(*command, "--help").stdout
    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ((), "name a command"),
        (("frobnicate",), "frobnicate"),
        (("--emulate", "k81", "selftest"), "choose from: gt720"),
        (("--emulate", "k80@471", "selftest"), "unknown driver branch"),
        (("--emulate", "k80,", "selftest"), "unknown card ''"),
        (("--kernels", "fermi", "selftest"), "kepler, maxwell"),
        (("selftest", "--strict"), "--strict"),
        (("run",), "run needs a command"),
        (("run", "--"), "run needs a command"),
        (("run", "--fast", "--", "true"), "--fast"),
        (("run", "--stats", "--", "true"), "--stats"),
        (("run", "--stats", "--strict", "true"), "--stats"),
        (("run", "--memory", "", "true"), "--memory is empty"),
        (("run", "--memory=", "--", "true"), "--memory is empty"),
        (("serve", "model.gguf", "--memory", " "), "--memory is empty"),
        (("run", "--weight", "", "true"), "--weight is empty"),
        (("run", "--name", "", "true"), "--name is empty"),
        (("run", "--stats", "", "true"), "--stats is empty"),
        (("--emulate", "", "selftest"), "--emulate is empty"),
        (("--kernels=", "selftest"), "--kernels is empty"),
        (("doctor", "--root", ""), "--root is empty"),
        (("bench", "--only", ""), "--only is empty"),
        (("explain", ""), "an argument is empty"),
        (("serve",), "serve needs a model"),
        (("serve", "--port", "8080"), "serve needs a model"),
    ],
)
def test_wrong_usage_gives_status_2(words, phrase):
    assert_refused(oldflame(*words, check=False), phrase, status=2)


def test_a_wrong_variable_is_named():
    result = oldflame("selftest", env={"OLDFLAME_SAFE": "maybe"}, check=False)
    assert_refused(result, "OLDFLAME_SAFE", "use 1 or 0", status=2)


XZ_MAGIC = b"\xfd7zXZ\0"
AWKWARD_WORDS = ["-hf", "--", "--strict", "a b", "$(id); `id` *", "", "--help", "é\n"]


@pytest.mark.parametrize("separator", [["--"], []])
def test_run_passes_words_untouched(separator):
    echo = python("import json, sys; print(json.dumps(sys.argv[1:]))", *AWKWARD_WORDS)
    assert json.loads(oldflame(*K80, "run", *separator, *echo).stdout) == AWKWARD_WORDS


def test_serve_passes_flags_untouched(serve_arguments, small_model):
    flags = ["-ngl", "-1", "-hft", "x", "--alias", "$(id) *", "--chat-template", "", "-fa", "on"]
    assert serve_arguments(small_model, *flags) == ["-m", str(small_model), *flags]


def test_serve_takes_its_own_options_anywhere(serve_arguments, small_model, tmp_path):
    stats = tmp_path / "stats.json"
    passed = serve_arguments(
        "--weight", "2", small_model, "-c", "64", f"--stats={stats}", "--", "--strict"
    )
    assert passed == ["-m", str(small_model), "-c", "64", "--strict"]
    assert stats.exists()


def test_serve_accepts_llama_servers_ways_to_name_a_model(serve_arguments, small_model):
    for words in (
        ["--port", "0", "-m", str(small_model)],
        ["--model", str(small_model)],
        ["-hf", "user/model:Q4_0"],
        ["--hf-repo", "user/model", "-m", "not-yet-downloaded.gguf"],
        ["--models-dir", "models"],
    ):
        assert serve_arguments(*words) == words
    assert serve_arguments(env={"LLAMA_ARG_MODEL": small_model}) == []


def environment_of_host(*options, **how):
    listing = oldflame(*options, "--", "env", "-0", **how).stdout
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


def test_options_reach_the_host_as_variables():
    options = ("--emulate", "p40,v100", "--kernels", "maxwell", "run", "--strict")
    env = environment_of_host(*options, check=False)
    assert env["OLDFLAME_EMULATE"] == "p40,v100"
    assert env["OLDFLAME_KERNELS"] == "maxwell"
    assert env["OLDFLAME_STRICT"] == "1"
    assert env["GGML_BACKEND_PATH"] == str(PLUG_IN)
    assert env["LLAMA_ARG_DEVICE"] == "Oldflame0,Oldflame1"


@pytest.mark.parametrize(
    ("chosen", "used"),
    [("Oldflame1", "Oldflame1"), ("none", "none"), ("Oldflame1,Vulkan0", "Oldflame0,Oldflame1")],
)
def test_the_user_may_choose_among_our_devices_only(chosen, used):
    command = ("--emulate", "k80,k80", "run", "printenv", "LLAMA_ARG_DEVICE")
    result = oldflame(*command, env={"LLAMA_ARG_DEVICE": chosen})
    assert result.stdout.strip() == used
    assert (f"LLAMA_ARG_DEVICE is '{chosen}'" in result.stderr) == (chosen != used)


def test_the_users_fit_margin_is_kept():
    env = environment_of_host(*K80, "run", env={"LLAMA_ARG_FIT_TARGET": 777})
    assert env["LLAMA_ARG_FIT_TARGET"] == "777"


def test_a_checkouts_llama_cpp_is_found_without_path():
    result = oldflame(*K80, "run", "llama-server", "--list-devices", env={"PATH": "/nonexistent"})
    assert "Oldflame0: Tesla K80 (emulated)" in result.stdout
    assert result.stderr.count("is an emulated Tesla K80") == 1
    assert NO_KERNEL in result.stderr


def test_a_missing_plug_in_is_named(installed, tmp_path):
    (tmp_path / "prefix/lib/oldflame" / PLUG_IN.name).unlink()
    assert_refused(run(installed, *K80, "run", "true", check=False), PLUG_IN.name, "is missing")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (None, "is missing"),
        (lambda whole: whole[: len(whole) // 2], "cannot read the kernels"),
        (lambda whole: whole.replace(b".oldflame_kernels", b".oldflame_KERNELS"), "not of this"),
        (lambda whole: whole.replace(XZ_MAGIC, bytes(6)), "kernels are damaged"),
    ],
    ids=["missing", "cut", "foreign", "damaged"],
)
def test_the_self_test_needs_the_plug_ins_kernels(installed, tmp_path, content, phrase):
    path = tmp_path / "prefix/lib/oldflame" / PLUG_IN.name
    path.unlink()
    if content:
        path.write_bytes(content(PLUG_IN.read_bytes()))
    result = run(installed, *K80, "selftest", "--quick", check=False)
    assert result.returncode == 1
    assert phrase in result.output
    assert "install Oldflame again" in result.output


def test_a_command_that_cannot_start(tmp_path):
    assert_refused(oldflame(*K80, "run", "no-such-command", check=False), "was not found on PATH")
    (tmp_path / "data").write_text("not a program")
    result = oldflame(*K80, "run", tmp_path / "data", check=False)
    assert_refused(result, "cannot start", "Permission denied")
