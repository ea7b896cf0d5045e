"""The models whose speed is projected. src/bench/profile_layers.cpp runs the same shapes."""

from dataclasses import dataclass

BATCH = 512
HEAD_SIZE = 128
# llama.cpp pads its cache to this, so llama-bench's 128 generated tokens attend to as many keys.
DECODE_KEYS = 256
PROMPTS = (512, 4096, 16384)
TESTS = (*(f"pp{prompt}" for prompt in PROMPTS), "tg128")


@dataclass(frozen=True)
class Model:
    title: str
    family: str  # as in the names of its parts
    weights: str
    # The number of layers with each type of value and down projections.
    layers: dict[str, int]
    width: int = 4096
    heads: int = 32
    key_heads: int = 32
    hidden: int = 11008
    vocabulary: int = 32000
    experts: int = 0
    used: int = 0


MODELS = {
    "Q4_0": Model("Llama-2-7B Q4_0", "llama", "Q4_0", {"Q4_0": 32}),
    "Q4_K_M": Model("Llama-2-7B Q4_K_M", "llama", "Q4_K", {"Q4_K": 16, "Q6_K": 16}),
    "moe": Model(
        "Qwen3-30B-A3B Q4_K",
        "qwen3",
        "Q4_K",
        {"Q4_K": 48},
        width=2048,
        key_heads=4,
        hidden=768,
        vocabulary=151936,
        experts=128,
        used=8,
    ),
}
