"""The half of the report that the emulator counts, as it runs the cases of `oldflame bench`."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from tools import layout
from tools.cost.facts import WARP, Figures

SECTOR_BYTES = 32


def _figures_of(case: Figures) -> Figures:
    counted = case["counted"]
    figures = {
        "shape": case["shape"],
        "kernels": case["kernels"],
        "multiply_adds": case["multiply_adds"],
        "least_bytes": case["least_bytes"],
        "launches": counted["launches"],
        "instructions": counted["instructions"],
        "loaded_bytes": SECTOR_BYTES * counted["load_sectors"],
        "stored_bytes": SECTOR_BYTES * counted["store_sectors"],
        "scratch_bytes": case["scratch_bytes"],
        "bank_conflicts": counted["bank_conflicts"],
    }
    if products := case["multiply_adds"]:
        figures["instructions_per_product"] = WARP * counted["instructions"] / products
    moved = figures["loaded_bytes"] + figures["stored_bytes"]
    figures["traffic_ratio"] = moved / case["least_bytes"]
    # Only single operators have weights or a cache watched.
    if least := case["least_watched_bytes"]:
        watched = SECTOR_BYTES * counted["watched_sectors"]
        figures["bytes_ratio"] = watched / least
        figures["reads"] = counted["watched_bytes"] / least
        figures["activation_bytes"] = figures["loaded_bytes"] - watched
    return figures


@contextmanager
def isolated() -> Iterator[dict[str, str]]:
    """An environment in which no setting, tuning cache or other tenant can change a count."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if "OLDFLAME" not in name and name != "CUDA_VISIBLE_DEVICES"
    }
    with tempfile.TemporaryDirectory() as empty:
        yield variables | {"XDG_CACHE_HOME": empty, "OLDFLAME_SHARE_DIR": empty}


def count(card: str) -> Figures:
    """By the name of the case."""
    command = [str(layout.OLDFLAME), "--emulate", card, "bench", "--json"]
    with isolated() as variables:
        # The last piece of a cut tile adds the others up, so counts depend on the blocks' order.
        variables["OLDFLAME_EMULATOR_THREADS"] = "1"
        done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    devices = json.loads(done.stdout)["devices"] if done.stdout else []
    cases = [case for device in devices for case in device["cases"]]
    problems = [f"{case['name']}: {case['note']}" for case in cases if case["status"] != "done"]
    if problems or done.returncode != 0:
        reasons = "\n".join([*problems, done.stderr])
        raise RuntimeError(f"`oldflame --emulate {card} bench` failed:\n{reasons}")
    return {case["name"]: _figures_of(case) for case in cases}
