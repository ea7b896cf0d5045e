"""A lost card and a time-out under the other programs that load the ggml plug-in."""

import re

import pytest
from ollama import ResponseError

from tests.support.dependencies import installed
from tests.support.ollama_server import ENGINES, GREEDY, on_card
from tests.support.process import oldflame
from tests.support.whisper_model import write_noise, write_small_model
from tests.system.faults.sweep import ENDING, NAMES, NO_DEBUGGER
from tools import layout

pytestmark = [pytest.mark.full, pytest.mark.parametrize("fault", NAMES)]


@pytest.mark.parametrize("engine", ENGINES)
def test_ollama_gives_its_client_an_error(engine, fault, small_model, tmp_path):
    env = ENGINES[engine] | NO_DEBUGGER | {"OLDFLAME_EMULATOR_FAIL": f"cuGraphLaunch:2={fault}"}
    with on_card(tmp_path, installed(layout.OLLAMA, "ollama"), env=env) as ollama:
        ollama.add("chat", small_model)
        # The first answer ends before the fault, and the last is a new runner's.
        first = ollama.client.generate("chat", "why", options=GREEDY | {"num_predict": 2}).response
        with pytest.raises(ResponseError, match="status code: 500"):
            ollama.client.generate("chat", "why", options=GREEDY | {"num_predict": 12})
        last = ollama.client.generate("chat", "why", options=GREEDY | {"num_predict": 2}).response
        assert last == first != ""
    assert re.search(NAMES[fault], ollama.server.log())


def test_whisper_ends_with_an_error(fault, tmp_path):
    model, sound = tmp_path / "model.bin", tmp_path / "noise.wav"
    write_small_model(model)
    write_noise(sound)
    command = installed(layout.WHISPER, "whisper-cli"), "-m", model, "-f", sound, "-t", 1
    env = {"OLDFLAME_EMULATOR_FAIL": f"cuLaunchKernel:9={fault}"}
    result = oldflame("--emulate", "k80", "run", "--", *command, env=env, check=False)
    assert (result.returncode, result.stdout.strip()) == (1, "")
    assert ENDING in result.stderr
    assert re.search(NAMES[fault], result.stderr)
