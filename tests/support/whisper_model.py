"""A small Whisper with random weights, and a sound for it."""

import wave
from pathlib import Path

import numpy as np

from tests.support.cache import cached
from tools.models import whisper_file

SAMPLES_PER_SECOND = 16000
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


def small_whisper():
    return cached("whisper.bin", Path(__file__).read_text(), write_small_model)
