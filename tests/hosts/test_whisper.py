"""Stock whisper.cpp 1.8.3 on an emulated card."""

import json
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support.cache import cached
from tests.support.card import CARD_OF_KERNEL_SET, run_on
from tests.support.dependencies import fetched, installed
from tests.support.process import run
from tools import layout
from tools.models import whisper, whisper_file

SENTENCE = "This old computer can still understand what I say."
SAMPLES_PER_SECOND = 16000
# The CPU rounds activations to F16, and takes GELU from a table.
PROBABILITY_BOUND = 0.01
WIDTH = 64
# whisper.cpp has the numbers of the special tokens built in, so the vocabulary cannot be small.
SMALL = whisper_file.Shape(51864, 64, WIDTH, 1, 1, 20, WIDTH, 1, 1, 80)


def random_tensors(generator):
    def matrix(name, *shape, gain=1.0, bias=True):
        yield f"{name}.weight", generator.normal(0, gain * np.prod(shape[1:]) ** -0.5, shape)
        if bias:
            yield f"{name}.bias", generator.normal(0, 0.2, shape[0])

    def norm(name):
        # Mixed signs keep the decoder from simply predicting its own input.
        yield f"{name}.weight", generator.choice([-1.0, 1.0], WIDTH)
        yield f"{name}.bias", generator.normal(0, 0.2, WIDTH)

    yield from matrix("encoder.conv1", WIDTH, SMALL.mel_bands, 3)
    yield from matrix("encoder.conv2", WIDTH, WIDTH, 3)
    yield from matrix("decoder.token_embedding", SMALL.vocabulary, WIDTH, gain=4, bias=False)
    for part, context in (("encoder", SMALL.audio_context), ("decoder", SMALL.text_context)):
        yield f"{part}.positional_embedding", generator.normal(0, 0.5, (context, WIDTH))
        yield from norm(f"{part}.blocks.0.mlp_ln")
        yield from matrix(f"{part}.blocks.0.mlp.0", 4 * WIDTH, WIDTH)
        yield from matrix(f"{part}.blocks.0.mlp.2", WIDTH, 4 * WIDTH)
    for block in ("encoder.blocks.0.attn", "decoder.blocks.0.attn", "decoder.blocks.0.cross_attn"):
        yield from norm(f"{block}_ln")
        for name in ("query", "key", "value", "out"):
            yield from matrix(f"{block}.{name}", WIDTH, WIDTH, bias=name != "key")
    yield from norm("encoder.ln_post")
    yield from norm("decoder.ln")


def write_small_model(path):
    generator = np.random.default_rng(1)
    filters = np.eye(SMALL.mel_bands, 201, dtype=np.float32)
    whisper_file.write(path, SMALL, filters, [b" "], random_tensors(generator))


def write_noise(path):
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, SAMPLES_PER_SECOND, 0, "NONE", ""))
        samples = np.random.default_rng(2).integers(-9000, 9000, 3 * SAMPLES_PER_SECOND // 2)
        sound.writeframes(samples.astype("<i2").tobytes())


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
    model = cached("whisper.bin", Path(__file__).read_text(), write_small_model)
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
