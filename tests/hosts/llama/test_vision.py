"""Shown an image, llama-server predicts on the card what it does on the CPU."""

import base64
import json

import numpy as np
import pytest

from tests.hosts.llama.rotation import on_rotating_cards
from tests.support.cache import cached, identity
from tests.support.card import SHOW_PLACEMENT, assert_only_the_card_computed
from tests.support.divergence import bound_for
from tests.support.encoders import ImageEncoder
from tests.support.models import Model
from tests.support.process import environment
from tools import layout
from tools.server import serving

WIDTH = 64
ANSWER_TOKENS = 4


def pair(family, kind, head_size):
    model = Model(family, width=WIDTH, hidden=64, heads=2, kv_heads=1, head_size=WIDTH // 2)
    return model, ImageEncoder(kind, head_size, WIDTH)


# Each encoder has the head size of its real namesake.
PAIRS = {
    "gemma3": pair("gemma3", "gemma3", 72),
    "qwen2-vl": pair("qwen2vl", "qwen2vl_merger", 80),
    "qwen3-vl": pair("qwen3vl", "qwen3vl_merger", 64),
    "llava": pair("llama", "mlp", 64),
    "qwen2.5-vl": pair("qwen2vl", "qwen2.5vl_merger", 80),
}


def image(seed):
    """Blocks of colour as a data URL. It is wider than one window of qwen2.5-vl's attention."""
    blocks = np.random.default_rng(seed).integers(0, 256, (12, 20, 3), np.uint8)
    pixels = blocks.repeat(7, axis=0).repeat(7, axis=1)
    file = b"P6 %d %d 255\n" % (pixels.shape[1], pixels.shape[0]) + pixels.tobytes()
    return f"data:image/x-portable-pixmap;base64,{base64.b64encode(file).decode()}"


def server_command(name, *flags):
    model, encoder = PAIRS[name]
    files = ("--model", model.file(), "--mmproj", encoder.file())
    sizes = ("--ctx-size", "256", "--parallel", "1", "--image-min-tokens", "4")
    return ["llama-server", *files, *sizes, "--threads", "1", "--no-warmup", *flags]


def predictions(server, name, seed):
    """The log probability of every token, at each step of a greedy answer."""
    vocabulary = PAIRS[name][0].vocabulary
    request = {
        "messages": [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image(seed)}}]}
        ],
        "max_tokens": ANSWER_TOKENS,
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": vocabulary,
    }
    reply = server.http.post(f"{server.url}/v1/chat/completions", json=request, timeout=300)
    assert reply.ok, reply.text
    steps = reply.json()["choices"][0]["logprobs"]["content"]
    assert [len(step["top_logprobs"]) for step in steps] == [vocabulary] * ANSWER_TOKENS
    return [
        [token["logprob"] for token in sorted(step["top_logprobs"], key=lambda token: token["id"])]
        for step in steps
    ]


def predictions_of_the_cpu(name, tmp_path):
    """For the test's image, and for another."""
    command = server_command(name, "--device", "none", "--no-mmproj-offload")

    def write(path):
        with serving(command, tmp_path / "cpu.log", environment()) as server:
            path.write_text(json.dumps([predictions(server, name, seed) for seed in (0, 1)]))

    inputs = command, image(0), ANSWER_TOKENS, identity(layout.llama_tool("llama-server"))
    return np.array(json.loads(cached("vision.json", inputs, write).read_text()))


def divergence(expected, actual):
    return (np.exp(expected) * (expected - actual)).sum(axis=-1).mean()


def check(name, card, tmp_path, record_property, *flags):
    expected, for_another_image = predictions_of_the_cpu(name, tmp_path)
    stats = tmp_path / "stats.json"
    launcher = [layout.OLDFLAME, "--emulate", card, "run", "--strict", "--stats", stats, "--"]
    command = launcher + server_command(name, *SHOW_PLACEMENT, *flags)
    with serving(command, tmp_path / "card.log", environment()) as server:
        actual = predictions(server, name, seed=0)

    assert "CLIP using Oldflame0 backend" in server.log()
    assert_only_the_card_computed(stats)
    record_property("KL", divergence(expected, actual))
    assert divergence(expected, actual) <= bound_for("F16")
    # A small model heeds the image little, so the error must also be small beside its effect.
    effect = divergence(expected[0], for_another_image[0])
    assert divergence(expected[0], actual[0]) < effect / 100
    assert effect > bound_for("F16")


@pytest.mark.parametrize(("name", "card"), on_rotating_cards(PAIRS))
def test_encoder_matches_the_cpu(name, card, tmp_path, record_property):
    check(name, card, tmp_path, record_property)


@pytest.mark.full
@pytest.mark.parametrize("name", PAIRS)
def test_encoder_matches_the_cpu_without_flash_attention(name, tmp_path, record_property):
    check(name, "k80", tmp_path, record_property, "--flash-attn", "off")
