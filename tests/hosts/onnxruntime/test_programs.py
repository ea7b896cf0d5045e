"""Well-known programs, unedited under `--strict --as-cuda`, against the CPU provider."""

import json
import os
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.support.card import run_with_stats
from tests.support.dependencies import fetched, onnx_runtime_variables, unavailable
from tests.support.process import run
from tests.support.torch_python import OFFLINE
from tools import layout
from tools.onnx_models.files import PROGRAM_FILES, model_file, program_file

pytestmark = pytest.mark.full

PROGRAMS = Path(__file__).with_name("programs")
PYTHON = (layout.tool("python"), "-s")
# Half of what they took before chains of elementwise nodes and recurrent layers were fused.
MOST_LAUNCHES = {"piper": 1140 // 2, "kokoro": 1535 // 2}


def variables(runtime):
    if not layout.ONNX_PROGRAMS.exists():
        unavailable("the programs are missing; `make test-full` installs them")
    env = onnx_runtime_variables(runtime) | OFFLINE | {"OLDFLAME_SELF_CHECK": "never"}
    return env | {"PYTHONPATH": f"{env['PYTHONPATH']}{os.pathsep}{layout.ONNX_PROGRAMS}"}


def on_cpu(*arguments, runtime="newest"):
    return run(*PYTHON, *arguments, env=variables(runtime)).stdout


def on_card(card, *arguments, runtime="newest"):
    """What it printed, and the statistics."""
    result, stats = run_with_stats(
        card, *PYTHON, *arguments, flags=["--as-cuda"], env=variables(runtime), timeout=1800
    )
    assert "[E:onnxruntime" not in result.stderr
    return result.stdout, stats


def relative_error(actual, expected):
    actual, expected = np.float64(actual), np.float64(expected)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_piper(tmp_path, record_property):
    voice = fetched(program_file, "piper.onnx")
    fetched(program_file, "piper.onnx.json")
    # Its random nodes still run, but the two providers draw different numbers.
    piper = ("-m", "piper", "-m", voice, "--noise-scale=0", "--noise-w-scale=0")
    on_cpu(*piper, "-f", tmp_path / "cpu.wav", "--", "Hi")
    _, stats = on_card("p40", *piper, "--cuda", "-f", tmp_path / "card.wav", "--", "Hi")

    def samples(name):
        with wave.open(str(tmp_path / name)) as sound:
            return np.frombuffer(sound.readframes(sound.getnframes()), np.int16)

    error = relative_error(samples("card.wav"), samples("cpu.wav"))
    record_property("launches", stats["launches"])
    record_property("error", error)
    assert len(samples("cpu.wav")) > 2000
    assert error < 1e-3
    assert stats["launches"] <= MOST_LAUNCHES["piper"]


def test_pipers_diacritiser_takes_whole_sequences(record_property):
    """It took 5,716 launches when each step of a GRU took two."""
    expected = json.loads(on_cpu(PROGRAMS / "diacritise.py", "CPUExecutionProvider"))
    output, stats = on_card("k80", PROGRAMS / "diacritise.py", "CUDAExecutionProvider")
    record_property("launches", stats["launches"])
    assert json.loads(output) == expected
    assert len(expected["text"]) > 1.5 * expected["characters"]
    assert stats["launches"] <= 200


def test_kokoro_chooses_the_card_with_the_plain_package(tmp_path, record_property):
    command = (PROGRAMS / "speak.py", fetched(program_file, "kokoro.onnx"), tmp_path)
    expected = json.loads(on_cpu(*command))
    output, stats = on_card("p40", *command)
    actual = json.loads(output)
    assert expected["providers"] == ["CPUExecutionProvider"]
    assert actual["providers"][0] == "CUDAExecutionProvider"
    # Rounding noise decides the waveform, so the next test holds the numbers to the CPU's.
    assert len(actual["audio"]) == len(expected["audio"])
    assert 0.5 < np.std(actual["audio"]) / np.std(expected["audio"]) < 2
    record_property("launches", stats["launches"])
    assert stats["launches"] <= MOST_LAUNCHES["kokoro"]


def test_kokoros_model_on_each_side_of_its_stft(record_property):
    command = (PROGRAMS / "kokoro_halves.py", fetched(program_file, "kokoro.onnx"))
    errors = json.loads(on_card("p40", *command)[0])
    for name, error in errors.items():
        record_property(name, error)
    assert errors["spectrum"] < 1e-2  # its source sums a pitch into thousands of samples' phases
    assert errors["audio"] < 1e-4


def test_rapidocr():
    expected = json.loads(on_cpu(PROGRAMS / "read_text.py", "cpu"))
    actual = json.loads(on_card("k80", PROGRAMS / "read_text.py", "cuda")[0])
    assert actual["texts"] == expected["texts"] == ["Flame"]
    assert actual["boxes"] == expected["boxes"]
    assert actual["scores"] == pytest.approx(expected["scores"], abs=1e-4)


def test_fastembed(tmp_path):
    folder = tmp_path / "minilm"
    folder.mkdir()
    (folder / "model.onnx").symlink_to(fetched(model_file, "minilm"))
    for name in PROGRAM_FILES:
        if name.startswith("minilm/"):
            (tmp_path / name).symlink_to(fetched(program_file, name))
    expected = json.loads(on_cpu(PROGRAMS / "embed.py", "cpu", folder))
    actual = json.loads(on_card("m40", PROGRAMS / "embed.py", "auto", folder)[0])
    assert np.shape(expected) == (3, 384)
    assert relative_error(actual, expected) < 1e-5


def detect(card, runtime, how, name, frames):
    script, more = PROGRAMS / "detect.py", (how, fetched(model_file, name), frames)
    expected = np.array(json.loads(on_cpu(script, "cpu", *more, runtime=runtime)))
    output, stats = on_card(card, script, "cuda", *more, runtime=runtime)
    actual = np.array(json.loads(output))
    assert not np.allclose(expected[0], expected[1], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    return expected, stats


def test_a_detector_with_nms_is_replayed_up_to_it():
    found, stats = detect("k80", "newest", "plain", "yolo-nms", 5)
    counts = (found[:, 0, :, 4] > 0).sum(1)
    assert counts.min() > 0
    assert len(set(counts)) > 1
    assert stats["replays"] >= 3


def test_frigates_loop_on_the_gpu_package():
    _, stats = detect("p40", "gpu", "bound", "yolo", 20)
    assert stats["replays"] == 19
