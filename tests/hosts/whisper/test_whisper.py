"""Stock whisper.cpp 1.8.3 on an emulated card."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support.card import CARD_OF_KERNEL_SET, run_on
from tests.support.dependencies import fetched, installed
from tests.support.process import run
from tests.support.whisper_model import small_whisper, write_noise
from tools import layout
from tools.models import whisper

SENTENCE = "This old computer can still understand what I say."
# The CPU rounds activations to F16, and takes GELU from a table.
PROBABILITY_BOUND = 0.01


@dataclass(frozen=True)
class Transcript:
    text: str
    tokens: list
    probabilities: np.ndarray


def transcribe(card, model, sound, *flags):
    """With no card, on the CPU."""
    command = (
        *(installed(layout.WHISPER, "whisper-cli"), "--model", model, "--file", sound),
        *("--threads", 1, "--beam-size", 1, "--best-of", 1, "--no-fallback", "--no-timestamps"),
        *("--output-json-full", *flags),
    )
    if card:
        assert "using Oldflame0 backend" in run_on(card, *command, timeout=1200).stderr
    else:
        run(*command, "--no-gpu")
    (segment,) = json.loads(Path(f"{sound}.json").read_text())["transcription"]
    tokens = segment["tokens"]
    probabilities = np.array([token["p"] for token in tokens])
    return Transcript(segment["text"].strip(), [token["id"] for token in tokens], probabilities)


def difference_between(actual, expected):
    """The largest, in a token's probability."""
    assert actual.tokens == expected.tokens
    assert len(actual.tokens) > 4
    return np.abs(actual.probabilities - expected.probabilities).max()


@pytest.mark.parametrize(
    ("card", "attention"),
    [
        pytest.param(card, flag, marks=[] if card == "k80" else pytest.mark.full)
        for card in CARD_OF_KERNEL_SET.values()
        for flag in ("--flash-attn", "--no-flash-attn")
    ],
)
def test_a_small_model_gives_the_cpus_tokens(card, attention, tmp_path, record_property):
    model = small_whisper()
    write_noise(tmp_path / "noise.wav")
    job = (model, tmp_path / "noise.wav", attention, "--duration", 1200)
    difference = difference_between(transcribe(card, *job), transcribe(None, *job))
    record_property("probability difference", difference)
    assert difference <= PROBABILITY_BOUND


@pytest.mark.full
def test_whisper_tiny_transcribes_a_sentence_as_the_cpu_does(tmp_path, record_property):
    model = fetched(whisper.speech_model)
    sound = tmp_path / "sentence.wav"
    run(installed(layout.SPEECH, "flite"), "-voice", "rms", "-t", SENTENCE, "-o", sound)
    job = (model, sound, "--audio-ctx", 512)
    actual = transcribe("k80", *job)
    assert actual.text == transcribe(None, *job).text == SENTENCE
    # The CPU's flash attention sums in F16, which moves its own probabilities by up to 0.03.
    difference = difference_between(actual, transcribe(None, *job, "--no-flash-attn"))
    record_property("probability difference", difference)
    assert difference <= PROBABILITY_BOUND
