"""Ollama lists each card once, and as ours, whatever backends it bundles."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.card import assert_only_the_card_computed
from tests.support.launching import K80, assert_refused
from tests.support.ollama_server import (
    ENGINES,
    GREEDY,
    bundle,
    install_copy,
    on_card,
    serving,
    settings_in,
    snapshot,
    stats_in,
)
from tests.support.process import oldflame, run, write_program
from tools import layout

DROP_IN = "etc/systemd/system/ollama.service.d/oldflame.conf"


@pytest.fixture(scope="module")
def decoy(ollama_program, tmp_path_factory):
    """The variables with which the decoy claims the emulated card."""
    with on_card(tmp_path_factory.mktemp("decoy"), ollama_program) as ollama:
        (card,) = ollama.devices()
    return {"DECOY_ID": card["id"], "DECOY_PCI_ADDRESS": card["pci_id"], "DECOY_LIBRARY": "CUDA"}


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "a root" / "usr" / "local"


@pytest.fixture
def program(ollama_program, prefix):
    """Of an installation with a backend where the official archive has CUDA's."""
    program = install_copy(prefix)
    bundle(prefix, "cuda_v12/libggml-cuda.so")
    return program


def names(ollama):
    return [device["name"] for device in ollama.devices()]


def attach(prefix, cards="k80"):
    """Returns the service's settings."""
    root = prefix.parent.parent
    (root / "etc/systemd/system").mkdir(parents=True)
    (root / "etc/systemd/system/ollama.service").write_text("ExecStart=/usr/local/bin/ollama serve")
    oldflame("--emulate", cards, "attach", "ollama", "--root", root)
    return settings_in(root / DROP_IN)


def test_run_hides_bundled_backends_and_changes_nothing(program, prefix, decoy, tmp_path):
    with serving(tmp_path, program, env=decoy) as ollama:
        assert names(ollama) == ["Decoy0"]
    bundle(prefix, "libggml-vulkan.so")
    before = snapshot(prefix)
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    other_card = decoy | {"DECOY_ID": "0", "DECOY_PCI_ADDRESS": "0000:09:00.0"}
    with on_card(tmp_path, program, "k80,m40", other_card | {"TMPDIR": scratch}) as ollama:
        assert sorted(names(ollama)) == ["Oldflame0", "Oldflame1"]
    assert snapshot(prefix) == before
    assert list(scratch.iterdir()) == []


def test_the_attached_service_computes_on_the_card(program, prefix, decoy, small_model, tmp_path):
    env = attach(prefix) | decoy | {"OLDFLAME_STATS": tmp_path / "stats.json"}
    with serving(tmp_path, program, env=env) as ollama:
        assert names(ollama) == ["Oldflame0"]
        ollama.add("chat", small_model)
        ollama.client.generate("chat", "a", options=GREEDY | {"num_predict": 2})
        assert ollama.processors() == ["100% GPU"]
        assert "FlashAttention:Enabled" in ollama.server.log()
    assert_only_the_card_computed(tmp_path / "stats.json")


@pytest.mark.parametrize("library", ["CUDA", "Vulkan"])
def test_once_attached_we_win_even_without_the_settings(library, program, prefix, decoy, tmp_path):
    attach(prefix)
    env = decoy | {"DECOY_LIBRARY": library, "OLDFLAME_EMULATE": "k80"}
    with serving(tmp_path, program, env=env) as ollama:
        assert names(ollama) == ["Oldflame0"]


def test_behind_a_wrapper_the_card_is_still_listed_once(program, decoy, small_model, tmp_path):
    wrapped = (layout.OLDFLAME, *K80, "run", "--stats", tmp_path / "stats.json", "env", program)
    with serving(tmp_path, *wrapped, env=decoy | {"DECOY_LIBRARY": "Vulkan"}) as ollama:
        assert names(ollama) == ["Oldflame0"]
        ollama.add("chat", small_model)
        ollama.client.generate("chat", "a", options=GREEDY | {"num_predict": 2})
        assert ollama.server.log().count("using device Oldflame0") == 1
    assert stats_in(tmp_path)["launches"] > 0


def test_a_bundled_backend_does_not_reset_our_card(program, decoy, small_model, tmp_path):
    wrapped = (layout.OLDFLAME, *K80, "run", "--stats", tmp_path / "stats.json", "env", program)
    with serving(tmp_path, *wrapped, env=decoy | ENGINES["go"]) as ollama:
        ollama.add("chat", small_model)
        ollama.client.generate("chat", "a", options=GREEDY | {"num_predict": 2})
        assert "loaded Decoy backend" in ollama.server.log().split("--ollama-engine --model")[-1]
        assert "Decoy0 was reset" not in ollama.server.log()
    assert stats_in(tmp_path)["launches"] > 0


def test_an_ollama_without_libraries_is_refused(tmp_path):
    script = write_program(tmp_path / "ollama")
    result = oldflame(*K80, "run", script, "serve", check=False)
    assert_refused(result, "has no libggml-base.so", "name the program that it starts")


@pytest.mark.parametrize("way", ["run", "attach"])
def test_discovery_and_placement_of_0_30_in_a_stand_in(way, prefix, small_model, tmp_path):
    program = prefix / "bin" / "ollama"
    libraries = prefix / "lib" / "ollama"
    libraries.mkdir(parents=True)
    source = Path(__file__).with_name("newer_ollama.py").read_text()
    write_program(program, f"#!{sys.executable} -IS\n{source}")
    (libraries / "llama-server").symlink_to(layout.llama_tool("llama-server"))
    (libraries / "libggml-base.so.0").symlink_to(layout.LLAMA / "lib" / "libggml-base.so.0")
    bundle(prefix, "cuda_v12/libggml-cuda.so", "libdecoy_backend.so")
    assert [d["name"] for d in json.loads(run(program).stdout)["devices"]] == ["Decoy0"]

    env = {"STAND_IN_MODEL": small_model, "OLDFLAME_STATS": tmp_path / "stats.json"}
    if way == "run":
        result = oldflame("--emulate", "k80,k80", "run", program, "serve", env=env)
    else:
        result = run(program, env=attach(prefix, "k80,k80") | env)
    report = json.loads(result.stdout)
    ours = {"library": "cuda", "folder": "oldflame"}
    assert report["devices"] == [{"name": f"Oldflame{i}", "id": i} | ours for i in range(2)]
    assert report["flash_attention"]
    dies = sorted(stats_in(tmp_path)["launches_by_card"])
    assert len(dies) == 2
    assert report["placed"] == dies
