"""The report's small models in the real hosts, and controls that must not pass."""

import re
import shlex

import pytest

from tests.support.card import CARD_OF_KERNEL_SET
from tests.support.dependencies import installed
from tools import layout
from tools.onnx_models.files import python_path

# The launcher sets this, so a stand-in can tell which side it is.
ON_THE_CARD = 'test -n "$GGML_BACKEND_PATH"'


def assert_passed_on_the_card(report, *hosts):
    for host in hosts:
        step = report.steps[host]
        assert step["status"] == "passed", step
        assert re.search(r"\(limit .*\); [1-9]\d+ kernel launches$", step["summary"])


@pytest.mark.parametrize(
    "card",
    [
        pytest.param(card, marks=[] if card == "k80" else pytest.mark.full)
        for card in CARD_OF_KERNEL_SET.values()
    ],
)
def test_each_host_agrees_with_the_cpu(owner, card):
    installed(layout.OLLAMA, "ollama")
    owner.add_to_path(layout.LLAMA, layout.OLLAMA, layout.WHISPER, layout.TOOLS)
    owner.env |= {"OLDFLAME_EMULATE": card, "PYTHONPATH": python_path("newest")}
    # These would lead the hosts to the owner's own files, or away from the card.
    owner.env |= {"OLLAMA_MODELS": owner.home / "models", "LLAMA_ARG_MODEL": "absent.gguf"}
    owner.env |= {"LLAMA_API_KEY": "key", "OLDFLAME_STATS": owner.home / "stats.json"}
    report = owner.report("--quick")
    assert_passed_on_the_card(report, "llama.cpp", "Ollama", "whisper.cpp", "ONNX Runtime")
    assert {path.name for path in owner.home.iterdir()} <= {"hosts", ".cache", owner.file.name}
    assert list(owner.temporary.iterdir()) == []


def test_pytorch_agrees_with_the_cpu(owner):
    owner.add_to_path(layout.TORCH)
    assert_passed_on_the_card(owner.report("--quick"), "PyTorch")


@pytest.mark.full
def test_an_older_llama_cpp_agrees_with_the_cpu(owner):
    installed(layout.OLDER_LLAMA, "llama-server")
    owner.add_to_path(layout.OLDER_LLAMA)
    assert_passed_on_the_card(owner.report("--quick"), "llama.cpp")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--rope-freq-base 10", "other tokens than the CPU's"),
        ("--device none", "no kernel ran on the card"),
    ],
)
def test_another_answer_or_the_cpus_own_does_not_pass(owner, flags, complaint):
    real = shlex.quote(str(layout.llama_tool("llama-server")))
    owner.add_stand_in("llama-server", f'{ON_THE_CARD} && set -- "$@" {flags}; exec {real} "$@"')
    report = owner.report("--quick")
    assert (report.returncode, report.statuses("llama.cpp")) == (1, ["failed"])
    assert complaint in report.steps["llama.cpp"]["summary"]


def test_the_same_tokens_with_other_probabilities_do_not_pass(owner):
    real = shlex.quote(str(installed(layout.WHISPER, "whisper-cli")))
    spoil = """sed -i 's/"p": [^,]*/"p": 2/' "$6.json" """
    owner.add_stand_in("whisper-cli", f'{real} "$@"; if {ON_THE_CARD}; then {spoil}; fi')
    step = owner.report("--quick").steps["whisper.cpp"]
    assert step["status"] == "failed"
    assert "probabilities off by 1." in step["summary"]
