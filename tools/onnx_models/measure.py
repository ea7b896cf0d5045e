"""Runs a model on an emulated card and on the CPU provider, and prints the figures as JSON.

Usage, under `oldflame --emulate CARD run`: python -m tools.onnx_models.measure NAME
"""

import ctypes
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime
from oldflame import libraries, onnx

from tools.onnx_models.files import model_file

SECTOR_BYTES = 32
# "the quick brown fox jumps over the lazy dog" for BERT, and "The capital of France is" for GPT-2.
SENTENCE = [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 102]
PROMPT = [464, 3139, 286, 4881, 318]
RUNS = {"gpt2": 3, "minilm": 2, "minilm-int8": 2}

Feeds = dict[str, Any]


def emulator() -> ctypes.CDLL:
    return ctypes.CDLL(str(libraries.folder() / "liboldflame-emulator.so"))


@contextmanager
def counting() -> Iterator[dict[str, int]]:
    """The emulator's counts, filled in when the block ends."""
    figures: dict[str, int] = {}
    counts = (ctypes.c_int64 * 8)()
    emulator().oldflameEmulatorStartCounting(ctypes.c_uint64(0), ctypes.c_size_t(0))
    try:
        yield figures
    finally:
        emulator().oldflameEmulatorStopCounting(counts)
    figures["launches"] = counts[0]
    figures["bytes_loaded"] = counts[2] * SECTOR_BYTES
    figures["bytes_stored"] = counts[3] * SECTOR_BYTES


def card_bytes() -> int:
    """All that the process holds of the driver's, the context included."""
    survey = (ctypes.c_int64 * 7)()
    emulator().oldflameEmulatorTakeSurvey(survey)
    return int(survey[0])


def image(height: int, width: int) -> Any:
    """Waves and noise, with about the spread of a normalised photograph."""
    channel, y, x = np.indices((3, height, width))
    noise = np.random.default_rng(0).normal(0, 0.3, x.shape)
    return (np.sin(x / (9 + 5 * channel)) + np.cos(y * x / 4000) + noise)[None].astype(np.float32)


def decoding(tokens: list[int], past: list[Any]) -> Feeds:
    names = [f"past.{layer}.{side}" for layer in range(12) for side in ("key", "value")]
    held = past[0].shape[2]
    return {
        "tokens": np.array([tokens]),
        "mask": np.ones((1, held + len(tokens)), np.int64),
        "positions": held + np.arange(len(tokens))[None],
        **dict(zip(names, past, strict=True)),
    }


def first_feeds(name: str) -> Feeds:
    random = np.random.default_rng(0)
    if name.startswith("minilm"):
        ids = np.array([SENTENCE, [*SENTENCE[:4], 102] + [0] * 6])
        return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    if name == "gpt2":
        return decoding(PROMPT, [np.zeros((1, 12, 0, 64), np.float32)] * 24)
    if name == "whisper-tiny":
        tokens = np.array([[50258, 50259, 50359, 50363]])
        return {"features": image(80, 3000)[:, 0] / 3, "tokens": tokens}
    if name == "unet-f16":
        return {
            "latents": random.normal(size=(1, 4, 16, 16)).astype(np.float16),
            "time": np.array([500]),
            "text": random.normal(size=(1, 7, 32)).astype(np.float16),
        }
    return {"pixels": image(320, 416) if name == "detr" else image(224, 224)}


def relative_error(actual: Any, expected: Any) -> float:
    """The root mean square of the difference, over that of the expected values."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wide = expected.astype(np.float64)
    return float(np.linalg.norm(actual - wide) / np.linalg.norm(wide))


def measure(name: str) -> dict[str, Any]:
    """The counts are of the last run: for GPT-2, the second token after the prompt.

    MiniLM runs again on its sentences in reverse order, which is a replay.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # On x86 CPUs without VNNI, its int8 GEMMs otherwise saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    cpu = onnxruntime.InferenceSession(model_file(name), options, ["CPUExecutionProvider"])
    card = onnx.session(model_file(name))
    feeds = [first_feeds(name)] * 2
    errors = []
    for _ in range(RUNS.get(name, 1)):
        with counting() as figures:
            actual = card.run(None, feeds[0])
        expected = cpu.run(None, feeds[1])
        errors += [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
        if name == "gpt2":
            feeds = [decoding([out[0][0, -1].argmax()], out[1:]) for out in (actual, expected)]
        else:
            feeds = [{key: array[::-1] for key, array in feeds[0].items()}] * 2
    return {"model": name, **figures, "card_bytes": card_bytes(), "error": float(np.max(errors))}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
