"""Puts the cost report together."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tools.cost import machine_code, operators, profiles, projection
from tools.cost.facts import CARDS, Figures
from tools.cost.models import MODELS

# Of a whole 4096 x 4096 mat-vec, repeated beside the figures of its loop.
_MATVEC_FIGURES = ("bytes_ratio", "activation_bytes", "instructions_per_product", "launches")


def _count(card: str) -> Figures:
    target = CARDS[card].target
    parts = profiles.count(card)
    counted = machine_code.count(target) | {
        "prefill_attention": {"F16": machine_code.prefill_attention(target, parts)},
        "prefill_layer": {"Q4_0": machine_code.prefill_layer(target, parts)},
        "operators": operators.count(card),
        "launches": {part: [one.figures for one in timed] for part, timed in parts.items()},
    }
    for weight_type, figures in counted["matvec"].items():
        whole = counted["operators"][f"matvec.{weight_type}"]
        figures.update({name: whole[name] for name in _MATVEC_FIGURES})
    return counted


def _projections(launches: Figures) -> Figures:
    found: Figures = {"versus": {}, "calibration": {}, "projected": {"decode": {}, "prefill": {}}}
    for name, card in CARDS.items():
        models = {of: projection.comparison(launches[card.target], card, of) for of in MODELS}
        versus = found["versus"][name] = models.pop("Q4_0") | models
        found["calibration"][name] = projection.calibration(card)
        for phase, test in (("decode", "tg128"), ("prefill", "pp512")):
            speeds = {"tokens_per_second": versus["ours"][test], "published": card.published[test]}
            found["projected"][phase][name] = speeds
    return found


def make() -> Figures:
    # Spawned, because the caller may have threads.
    with ProcessPoolExecutor(min(len(CARDS), os.cpu_count() or 1), get_context("spawn")) as pool:
        by_card = list(pool.map(_count, CARDS))
    report: Figures = {}
    for card, counted in zip(CARDS.values(), by_card, strict=True):
        for section, figures in counted.items():
            report.setdefault(section, {})[card.target] = figures
    layers = [cases["decode.layer"] for cases in report["operators"].values()]
    report["decode"] = {"launches_per_layer": max(layer["launches"] for layer in layers)}
    return report | _projections(report["launches"])
