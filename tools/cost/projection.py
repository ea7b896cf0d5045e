"""Whole models' speeds, ours and llama.cpp's, by one timing model."""

import math
from collections.abc import Callable

from tools.cost import facts
from tools.cost.facts import MODEL, Card, Figures
from tools.cost.models import BATCH, MODELS, PROMPTS, Model
from tools.cost.peer import Peer

_HOST_SECONDS = 1e-6 * MODEL.host_us_per_step


def _speeds(
    model: Model,
    layer: Callable[[str, int], float],
    attention: Callable[[int], float],
    output: float,
) -> dict[str, float]:
    """Tokens a second in llama-bench's tests. Only a prompt's last token needs its logits."""

    def step(tokens: int) -> float:
        return _HOST_SECONDS + sum(n * layer(finer, tokens) for finer, n in model.layers.items())

    speeds = {}
    for prompt in PROMPTS:
        longer = sum(model.layers.values()) * (attention(prompt) - attention(BATCH))
        speeds[f"pp{prompt}"] = prompt / (prompt // BATCH * (step(BATCH) + longer) + output)
    return speeds | {"tg128": 1 / (step(1) + output)}


def ours(parts: Figures, name: str) -> dict[str, float]:
    """`parts` has the launches of each part that src/bench/profile_layers.cpp runs."""
    model = MODELS[name]

    def seconds(part: str) -> float:
        return 1e-6 * float(
            sum(launch["microseconds"] for launch in parts[f"{model.family}.{part}"])
        )

    def layer(finer: str, tokens: int) -> float:
        return seconds(f"{'decode' if tokens == 1 else 'prefill'}.{finer}")

    return _speeds(model, layer, lambda n: seconds(f"attention.{n}"), seconds("output"))


def theirs(card: Card, name: str) -> dict[str, float]:
    model, prompts, decoding = MODELS[name], Peer(card), Peer(card.decoding)
    return _speeds(
        model,
        lambda finer, tokens: (decoding if tokens == 1 else prompts).layer(model, finer, tokens),
        lambda prompt: prompts.attention(model, (prompt + BATCH) // 2),
        decoding.output(model),
    )


def comparison(parts: Figures, card: Card, name: str) -> Figures:
    we, they = ours(parts, name), theirs(card, name)
    return {test: we[test] / they[test] for test in we} | {"ours": we, "peer": they}


def calibration(card: Card) -> Figures:
    """How far the model puts the peer above its published speeds."""
    modelled = theirs(card, "Q4_0")
    found = {f"{test}_error": modelled[test] / speed - 1 for test, speed in card.published.items()}
    for label, share in facts.PUBLISHED_SHARES.get(card.target, {}).items():
        of = Peer(card).kernel(label)
        rate = math.prod(of["tile"]) * of["resident_blocks"] / of["trip"][-1]
        found[f"{label}_error"] = MODEL.efficiency * rate / facts.PEAKS[card.target] / share - 1
    return found
