"""Puts the cost report together."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tools.cost import machine_code, operators, projection
from tools.cost.facts import CARDS, Figures

# Of a whole 4096 x 4096 mat-vec, repeated beside the figures of its loop.
_MATVEC_FIGURES = ("bytes_ratio", "activation_bytes", "instructions_per_product", "launches")


def _count(card: str) -> Figures:
    counted = machine_code.count(CARDS[card].target) | {"operators": operators.count(card)}
    for weight_type, figures in counted["matvec"].items():
        whole = counted["operators"][f"matvec.{weight_type}"]
        figures.update({name: whole[name] for name in _MATVEC_FIGURES})
    return counted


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
    report["projected"] = {
        phase: {name: project(report, card) for name, card in CARDS.items()}
        for phase, project in (("decode", projection.decode), ("prefill", projection.prefill))
    }
    return report
