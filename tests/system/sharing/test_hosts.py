"""The stock hosts as tenants."""

import json
import re
from pathlib import Path

import pytest

from tests.support.card import assert_only_the_card_computed
from tests.support.dependencies import installed, onnx_runtime_variables
from tests.support.launching import answer_of_the_cpu, complete
from tests.support.ollama_server import GREEDY, on_card
from tests.support.process import environment
from tests.support.tenants import CONTEXT, MIB
from tests.support.torch_python import python
from tools import layout
from tools.server import serving

PROGRAMS = Path(__file__).parent / "programs"
CAPS = {"chat": 512 * MIB, "torch": 256 * MIB, "onnx": 320 * MIB}


def test_three_hosts_share_a_p40(card, small_model, tmp_path):
    with_onnx = onnx_runtime_variables("newest")
    expected = answer_of_the_cpu(tmp_path, small_model)

    def terms(name):
        stats = tmp_path / f"{name}.json"
        return ["--strict", "--stats", stats, "--name", name, "--memory", str(CAPS[name])]

    torch = (*python(), PROGRAMS / "torch_job.py", CAPS["torch"])
    onnx = (layout.tool("python"), "-s", PROGRAMS / "onnx_job.py", CAPS["onnx"])
    jobs = [
        card.launch(*terms("torch"), command=torch),
        card.launch(*terms("onnx"), command=onnx, **with_onnx),
    ]
    chat = [layout.OLDFLAME, "serve", small_model, *terms("chat"), "--weight", "3", "-t", "1"]
    with serving([*chat, "-np", "1"], tmp_path / "log", environment(**card.env)) as server:
        for _ in range(2):
            for job in jobs:
                job.advances(2)
            assert complete(server) == expected
            tenants = card.tenants()
            assert {name: t["memory_limit_bytes"] for name, t in tenants.items()} == CAPS
            for name, tenant in tenants.items():
                assert CONTEXT < tenant["memory_bytes"] <= CAPS[name]
                assert tenant["gpu_seconds"] > 0
        assert sum(tenant["wait_seconds"] for tenant in tenants.values()) > 0
        for job in jobs:
            job.advances()
    assert "with 512 MiB" in server.log()
    assert_only_the_card_computed(tmp_path / "chat.json")
    for name, cap in CAPS.items():
        assert json.loads((tmp_path / f"{name}.json").read_text())["peak_bytes"] <= cap - CONTEXT


def test_llama_cpp_sees_the_cap_as_the_card(card):
    listing = card.oldflame("run", "--memory", "1G", "llama-server", "--list-devices").output
    assert re.search(r"Oldflame0: .*\(1024 MiB, 838 MiB free\)", listing)


@pytest.mark.full
def test_ollama_sees_the_cap_as_the_card(card, small_model, tmp_path):
    program = installed(layout.OLLAMA, "ollama")
    with on_card(tmp_path, program, "p40", card.env | {"OLDFLAME_MEMORY": "2G"}) as ollama:
        assert ollama.devices()[0]["total"] == "2.0 GiB"
        ollama.add("chat", small_model)
        assert ollama.client.generate("chat", "a", options=GREEDY | {"num_predict": 4}).response
        assert ollama.processors() == ["100% GPU"]
        assert CONTEXT < card.tenants()["ollama"]["memory_bytes"] <= 2048 * MIB


@pytest.mark.full
def test_two_copies_of_the_runtime_are_one_process_under_one_cap(card):
    command = (*python(), PROGRAMS / "two_runtimes.py", layout.LLAMA / "lib", layout.OLDFLAME)
    (tenant,) = json.loads(card.oldflame("run", "--memory", "360M", "--", *command).stdout)
    assert tenant["processes"] == 1
    assert CONTEXT + 100 * MIB < tenant["memory_bytes"] <= 360 * MIB
