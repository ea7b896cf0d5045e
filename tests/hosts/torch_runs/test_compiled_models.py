"""The launches and bytes that torch.compile spares transformers' models. `-v` gives the figures."""

import json
import re

import pytest

from tests.support.card import run_on
from tests.support.torch_python import OFFLINE, PROGRAMS, python

pytestmark = pytest.mark.full
PRODUCT = re.compile(r"(implicit_)?gem[mv].*")


def launches_by_step(*jobs, card="k80", flags=()):
    """The program itself holds every result to the CPU's."""
    command = (*python(), PROGRAMS / "compiled_language_models.py", *jobs)
    # A sample of so many instructions is the whole launch.
    env = OFFLINE | {"OLDFLAME_EMULATOR_PROFILE": 10**15}
    steps = {}
    for line in run_on(card, *command, flags=flags, env=env, timeout=600).stdout.splitlines():
        if "step" in (entry := json.loads(line)):
            launches = steps[entry["step"]] = []
        else:
            launches.append(entry)
    return steps


@pytest.mark.parametrize("model", ["gpt", "llama"])
def test_a_training_step_takes_half_the_launches_and_65_percent_of_the_bytes(
    model, record_property
):
    steps = launches_by_step(model)
    eager, compiled = steps["eager"], steps["compiled"]
    # A residual that moves into a product still counts, and so does attention.
    products = sum(each["memory_bytes"] for each in eager if PRODUCT.fullmatch(each["name"]))
    before, after = (
        sum(each["memory_bytes"] for each in step) - products for step in (eager, compiled)
    )
    record_property("eager launches", len(eager))
    record_property("compiled launches", len(compiled))
    record_property("share of the bytes outside products", after / before)
    assert 0 < len(compiled) <= len(eager) / 2
    assert 0 < after <= 0.65 * before


def test_a_llama_token_takes_12_launches_a_layer_and_can_be_one_graph(record_property):
    steps = launches_by_step("decode", "replay")
    eager, compiled = (
        (len(steps[f"{way} 3"]) - len(steps[f"{way} 1"])) / 2 for way in ("eager", "compiled")
    )
    record_property("eager launches a layer", eager)
    record_property("compiled launches a layer", compiled)
    assert 0 < compiled <= 12
    assert len(steps["compiled 3"]) <= 3 * 12


@pytest.mark.parametrize("flags", [["--as-cuda"], []], ids=["cuda", "oldflame"])
def test_generate_gives_the_cpus_tokens_from_replayed_graphs(flags):
    launches_by_step("generate", card="p40", flags=flags)
