"""What stock llama.cpp's decode steps cost in launches, and that replaying them changes nothing."""

import json
from dataclasses import replace

import pytest

from tests.support.card import CARD_OF_KERNEL_SET
from tests.support.models import Model
from tests.support.process import oldflame
from tests.support.whole_log import whole_log

# Llama 2 has as many key heads as query heads; Qwen2 groups them and has biases, and Qwen3 has
# norms of heads. Gemma has norms before its residuals, and Gemma 2 caps its logits.
MODELS = {
    "llama": Model("llama", kv_heads=4),
    "qwen2": Model("qwen2", kv_heads=1),
    "qwen3": Model("qwen3"),
    "gemma2": Model("gemma2", tied=True),
    "gemma3": Model("gemma3"),
}


@pytest.fixture
def generate(tmp_path):
    def text_and_stats(card, model, tokens, env=None):
        stats = tmp_path / "stats.json"
        result = oldflame(
            *("--emulate", card, "run", "--strict", "--stats", stats, "--"),
            *("llama-completion", "--model", model, "--prompt", "hello", "--predict", tokens),
            *("--ignore-eos", "--temp", 0, "--no-conversation", "--no-warmup", "--threads", 1),
            env=whole_log() | (env or {}),
        )
        return result.stdout, json.loads(stats.read_text())

    return text_and_stats


@pytest.mark.parametrize(
    ("family", "file_type"), [("llama", "Q4_0"), ("qwen2", "F16"), ("qwen3", "Q8_0")]
)
@pytest.mark.parametrize("kernel_set", CARD_OF_KERNEL_SET)
def test_a_layer_takes_five_launches_in_one_graph(kernel_set, family, file_type, generate):
    def one_more_token(layers):
        model = replace(MODELS[family], layers=layers).file(file_type)
        _, before = generate(CARD_OF_KERNEL_SET[kernel_set], model, 6)
        _, after = generate(CARD_OF_KERNEL_SET[kernel_set], model, 7)
        assert after["replays"] - before["replays"] == 1
        assert after["peak_bytes"] == before["peak_bytes"]
        return after["launches"] - before["launches"]

    assert one_more_token(layers=3) - one_more_token(layers=2) == 5


# Of two layers, Q4_K_M and Q5_K_M give the second Q6_K for its values and its down projection.
@pytest.mark.parametrize(
    ("family", "file_type"),
    [("llama", "Q4_0"), ("llama", "Q4_K_M"), ("gemma2", "Q5_K_M"), ("gemma3", "Q4_K_M")],
)
@pytest.mark.parametrize("kernel_set", CARD_OF_KERNEL_SET)
def test_llama_bench_decodes_two_layers_in_at_most_15_launches(
    kernel_set, family, file_type, tmp_path, record_property
):
    def launches(tokens):
        stats = tmp_path / f"{tokens}.json"
        oldflame(
            *("--emulate", CARD_OF_KERNEL_SET[kernel_set], "run", "--strict", "--stats", stats),
            *("--", "llama-bench", "--model", MODELS[family].file(file_type), "--flash-attn", 1),
            *("-p", 0, "-n", tokens, "-r", 1, "--threads", 1),
            env={"OLDFLAME_EMULATOR_GLOBAL_RACES": 1},
        )
        return json.loads(stats.read_text())["launches"]

    token = launches(5) - launches(4)
    record_property("launches", token)
    assert 10 < token <= 15


def test_the_text_is_the_same_however_it_is_launched(small_model, generate):
    # The 256th token lengthens the view of the cache, which makes another graph.
    text, stats = generate("k80", small_model, 300)
    assert len(text) > 300
    assert stats["replays"] > 280

    plain_text, plain = generate("k80", small_model, 300, {"OLDFLAME_EMULATOR_NO_GRAPHS": 1})
    assert (plain_text, plain["launches"], plain["replays"]) == (text, stats["launches"], 0)

    safe_text, safe = generate("k80", small_model, 300, {"OLDFLAME_SAFE": 1})
    assert (safe_text, safe["replays"]) == (text, 0)
    assert safe["launches"] > 1.5 * stats["launches"]
