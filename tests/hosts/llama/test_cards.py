"""Stock llama.cpp puts every layer on each emulated card, with flash attention on and off."""

import re

import pytest

from tests.support.card import CARDS, run_on
from tests.support.divergence import BATCH_MODES, Reference, bound_for
from tests.support.whole_log import whole_log


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize(("switch", "logged"), [("on", "enabled"), ("off", "disabled")])
@pytest.mark.parametrize("card", CARDS)
def test_every_layer_runs_on_the_card(card, switch, logged, mode, small_model, record_property):
    reference = Reference(small_model)
    comparison = reference.compare_on_card(card, "--flash-attn", switch, *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert re.search(rf"flash_attn += {logged}", comparison.log)
    assert comparison.divergence <= bound_for("F16")


@pytest.mark.parametrize("switch", ["on", "off"])
def test_the_cpu_only_looks_up_the_input_embedding(switch, small_model):
    result = run_on(
        "k80",
        *("llama-completion", "--model", small_model, "--flash-attn", switch, "--threads", 1),
        *("--prompt", "hello", "--predict", 4, "--no-conversation", "--verbose"),
        env=whole_log() | {"GGML_SCHED_DEBUG": 2},
    )
    splits = set(re.findall(r"## SPLIT #(\d+): (\w+)", result.stderr))
    assert splits == {("0", "CPU"), ("1", "Oldflame0")}
    on_the_cpu = re.findall(r"## SPLIT #0: CPU(.*?)## SPLIT #1", result.stderr, re.DOTALL)
    for nodes in on_the_cpu:
        assert re.findall(r"node # *\d+ \( *(\w+)\)", nodes) == ["GET_ROWS"]
