"""CUDA_VISIBLE_DEVICES chooses and orders the cards that a host sees."""

import re
import sys

import pytest

from tests.hosts.llama.rigs import DIVISIBLE, MIXED
from tests.support.card import assert_every_card_worked, run_with_stats
from tests.support.process import run
from tests.support.whole_log import whole_log
from tools import layout

CHOSEN = (2, 0)
EMULATOR = layout.LIBRARIES / "liboldflame-emulator.so"
# Prints cards' UUIDs as `nvidia-smi -L` would.
LIST_UUIDS = """
import ctypes, sys, uuid
driver, raw = ctypes.CDLL(sys.argv[1]), ctypes.create_string_buffer(16)
for index in sys.argv[2:]:
    assert driver.cuInit(0) == driver.cuDeviceGetUuid(raw, int(index)) == 0
    print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
"""


def continuation(model):
    prompt = ("--prompt", "hello", "--predict", 6, "--temp", 0, "--no-conversation")
    return "llama-completion", "--model", model, *prompt, "--threads", 1


@pytest.fixture(scope="module")
def uuids():
    result = run(
        sys.executable, "-c", LIST_UUIDS, EMULATOR, *CHOSEN, env={"OLDFLAME_EMULATE": MIXED}
    )
    return result.stdout.split()


@pytest.mark.parametrize("by", ["index", "uuid", "prefix and index"])
def test_only_the_cards_named_are_used(by, uuids):
    names = {"index": CHOSEN, "uuid": uuids, "prefix and index": (uuids[0][:12], CHOSEN[1])}[by]
    env = whole_log() | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, names))}
    result, stats = run_with_stats(MIXED, *continuation(DIVISIBLE.file()), env=env)

    assert re.findall(r"(Oldflame\d) is an emulated Tesla (\w+)", result.stderr) == [
        ("Oldflame0", "P40"),
        ("Oldflame1", "M40"),
    ]
    assert_every_card_worked("p40,m40", stats)
    on_cpu = run(*continuation(DIVISIBLE.file()), "--device", "none", env=whole_log())
    assert result.stdout == on_cpu.stdout
