"""One plug-in file in hosts with other ggml layouts, and in hosts that it does not know."""

import json

import numpy as np
import pytest

from tests.support.card import assert_wholly_on, run_on
from tests.support.dependencies import installed
from tests.support.divergence import bound_for
from tests.support.launching import PLUG_IN, TEST_LIBRARIES, completion, our_lines, python
from tests.support.llama_cpp_python import LOGITS_OF_LLAMA_CPP_PYTHON, log_softmax
from tests.support.models import Model
from tests.support.process import run
from tests.support.whole_log import whole_log
from tools import layout

STAND_IN = TEST_LIBRARIES / "libstand_in_ggml.so"


def test_llama_cpp_7700_gives_the_cpus_text():
    _, *flags = completion(Model().file("Q8_0"), "--predict", 8, "--temp", 0)
    command = (installed(layout.OLDER_LLAMA, "llama-completion"), *flags)
    # Each --device has it load the plug-in again.
    result = run_on("k80", *command, "--device", "Oldflame0", env=whole_log())
    assert_wholly_on("k80", result.stderr)
    assert result.stderr.count("- Oldflame0 (") == 1
    assert len(result.stdout.strip()) > 8
    assert result.stdout == run(*command, "--device", "none", env=whole_log()).stdout


@pytest.mark.full
@pytest.mark.parametrize("card", ["k80", "p40"])
@pytest.mark.parametrize(("family", "file_type"), [("llama", "F16"), ("qwen3", "Q4_K_M")])
def test_llama_cpp_python_predicts_as_the_cpu(family, file_type, card, record_property):
    interpreter = installed(layout.LLAMA_PYTHON, "python")
    command = (interpreter, "-I", "-c", LOGITS_OF_LLAMA_CPP_PYTHON, Model(family).file(file_type))
    expected, actual = log_softmax(run(*command)), log_softmax(run_on(card, *command))
    divergence = (np.exp(expected) * (expected - actual)).sum(axis=1).mean()
    record_property("KL", divergence)
    assert divergence <= bound_for(file_type)


def test_a_newer_release_with_known_tables_works_and_is_mentioned(small_model, tmp_path):
    library = (layout.LLAMA / "lib" / "libggml-base.so.0").read_bytes()
    assert b"0.12.0\0" in library
    future = tmp_path / "libggml-base.so.0"
    future.write_bytes(library.replace(b"0.12.0\0", b"0.99.0\0"))
    preloaded = ("env", f"LD_PRELOAD={future}", f"LD_LIBRARY_PATH={layout.LLAMA / 'lib'}")
    result = run_on("k80", *preloaded, *completion(small_model))
    assert (
        "warning: this program's ggml 0.99.0 is newer than Oldflame knows" in our_lines(result)[0]
    )


# Word numbers are those of API version 3, before ggml 1.0 lengthened the buffer's table.
USE_A_BUFFER = """
import json, sys
from ctypes import CDLL, CFUNCTYPE, c_int, c_void_p, string_at

def word(address, index):
    return c_void_p.from_address(address + 8 * index).value

def call(address, index, *arguments):
    function = CFUNCTYPE(c_void_p, *[c_void_p] * (1 + len(arguments)))(word(address, index))
    return function(address, *arguments)

host, plug_in = map(CDLL, sys.argv[1:])
plug_in.ggml_backend_init.restype = c_void_p
registry = plug_in.ggml_backend_init()
device = call(registry, 3, 0)
kind = call(device, 6)
buffer = call(kind, 1, 4096)
print(json.dumps({
    "api": c_int.from_address(registry).value,
    "name": string_at(call(kind, 0)).decode(),
    "alignment": call(kind, 3),
    "empty slots": [slot for slot in range(8) if not word(kind, slot)],
    "parents": [word(kind, 8) == device, word(buffer, 11) == kind],
    "has memory": bool(call(buffer, 1)),
}))
"""


def test_api_version_3_in_a_stand_in():
    result = run(*python(USE_A_BUFFER, STAND_IN, PLUG_IN), env={"OLDFLAME_EMULATE": "k80"})
    assert json.loads(result.stdout) == {
        "api": 3,
        "name": "Oldflame0",
        "alignment": 128,
        "empty slots": [2, 4, 6, 7],
        "parents": [True, True],
        "has memory": True,
    }


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (
            {"STAND_IN_STREAM_SLOTS": 17},
            "0.26.0 has an unknown layout (tables of 8/11/17/15 slots,",
        ),
        ({"STAND_IN_ALIGNMENT_SLOT": 2}, "8/11/16/15 slots in another order"),
        ({"STAND_IN_TENSOR_BYTES": 464}, "tensors of 464 bytes"),
        (None, "has not loaded libggml-base.so"),
    ],
)
def test_an_unknown_host_is_declined(change, phrase):
    load = "import ctypes, sys; print([*map(ctypes.CDLL, sys.argv[1:])][-1].ggml_backend_init())"
    libraries = [STAND_IN, PLUG_IN] if change else [PLUG_IN]
    result = run(*python(load, *libraries), env={"OLDFLAME_EMULATE": "k80"} | (change or {}))
    assert result.stdout == "0\n"
    assert phrase in result.stderr
    assert "Use a newer Oldflame, or a build with shared libraries, such as llama" in result.stderr
