"""The script behind `make demo`."""

import re
import socket
import sys
from urllib.parse import urlsplit

import pytest

from tests.support.process import run
from tools import layout
from tools.demo import DemoError, describe_computation


def demo(folder, *flags, **options):
    # Hides the cards of a machine that has some.
    env = {"CUDA_VISIBLE_DEVICES": "-1"}
    script = (sys.executable, "-m", "tools.demo", "--log", folder / "demo.log")
    return run(*script, *flags, env=env, cwd=layout.ROOT, **options)


def test_without_a_card_it_emulates_a_k80_and_says_so(small_model, tmp_path):
    said = demo(tmp_path, "--model", small_model).stdout

    assert "No usable NVIDIA card" in said
    assert "EMULATED K80" in said
    assert re.search(r"Answer: +\S", said)
    assert re.search(r"Computed by Oldflame0 \(.*K80.*\): 3 of 3 layers, [1-9][\d,]* kernel", said)
    assert "left to the CPU: none" in said

    address = urlsplit(re.search(r"Serving at (\S+)", said)[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port), timeout=5)


def test_a_missing_model_is_named(tmp_path):
    result = demo(tmp_path, "--model", tmp_path / "absent.gguf", check=False)
    assert result.returncode == 1
    assert "absent.gguf" in result.stderr
    assert "Traceback" not in result.stderr


def test_no_card_gets_the_credit_unless_a_kernel_ran(tmp_path):
    log = "using device Oldflame0 (Tesla K80) (0000:04:00.0)\noffloaded 3/3 layers to GPU"
    stats = tmp_path / "stats.json"
    stats.write_text('{"launches": 0, "fallbacks": {}}')
    with pytest.raises(DemoError, match="came from the CPU"):
        describe_computation(log, stats)


def test_the_real_model_answers_correctly(real_model, tmp_path):
    assert "Paris" in demo(tmp_path, "--model", real_model, timeout=600).stdout
