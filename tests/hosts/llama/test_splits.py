"""Stock llama.cpp divides a model among cards, by layer and by tensor, and predicts as the CPU."""

import itertools
import re

import pytest

from tests.hosts.llama.rigs import DIRECT, DIVISIBLE, LOSSY, MIXED, TWINS, SplitReference
from tests.support.card import assert_every_card_worked, run_with_stats
from tests.support.divergence import bound_for
from tests.support.launching import PLUG_IN
from tests.support.models import Model, quantised
from tests.support.process import oldflame, run

# Seven batches are more than a pipeline holds, so its buffers are used again.
BATCHES = {"prefill": ("--ubatch-size", 32), "decode": ("--ubatch-size", 1)}
BUSES = {"staged": {}, "direct": DIRECT, "lossy": LOSSY}
KERNEL_SETS = {TWINS: ["kepler", "kepler"], MIXED: ["maxwell", "p100", "pascal"]}
LOSS_WARNING = re.compile(r"direct copies from Oldflame(\d) to Oldflame(\d) lose data")
# A tensor split cuts rows only between blocks, and these have 256 weights.
DIVISIBLE_IN_K_QUANTS = Model(layers=5, width=512, heads=12, kv_heads=3, hidden=768)

QUICK = {
    (TWINS, "staged", "layer", "Q4_0", "prefill"),
    (TWINS, "direct", "tensor", "F16", "prefill"),
    (TWINS, "lossy", "layer", "F16", "prefill"),
    (TWINS, "lossy", "tensor", "Q4_0", "prefill"),
    (MIXED, "staged", "layer", "F16", "prefill"),
    (MIXED, "lossy", "tensor", "Q4_0", "decode"),
}
CASES = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.full)
    for case in itertools.product(
        KERNEL_SETS, BUSES, ["layer", "tensor"], ["F16", "Q4_0", "Q4_K_M"], BATCHES
    )
    if (case[3] != "Q4_K_M" or case[1] == "lossy") and case[:2] != (MIXED, "direct")
]


def one_token(model, split):
    command = "llama-completion", "--model", model, "--split-mode", split, "--prompt", "a"
    return *command, "--predict", 1, "--ctx-size", 256, "--threads", 1, "-no-cnv", "--no-warmup"


@pytest.mark.parametrize(("cards", "bus", "split", "file_type", "batches"), CASES)
def test_every_card_does_its_part(cards, bus, split, file_type, batches, record_property):
    model = DIVISIBLE_IN_K_QUANTS if file_type == "Q4_K_M" else DIVISIBLE
    outcome = SplitReference(model.file(file_type)).compare_on_cards(
        cards, "--split-mode", split, *BATCHES[batches], variables=BUSES[bus]
    )
    record_property("KL", outcome.divergence)
    assert outcome.divergence <= bound_for(file_type)
    assert outcome.layers_offloaded == (6, 6)
    assert_every_card_worked(cards, outcome.stats)
    assert re.findall(r"using the (\w+) kernels", outcome.log) == KERNEL_SETS[cards]
    assert ("pipeline parallelism enabled" in outcome.log) == (split == "layer")

    # Cards of different designs never copy directly, so they have nothing to lose.
    used = [("0", "1")] if split == "layer" else [("0", "1"), ("1", "0")]
    warned = used if (cards, bus) == (TWINS, "lossy") else []
    assert sorted(LOSS_WARNING.findall(outcome.log)) == warned


FAMILIES = [
    Model("qwen35"),
    Model("gpt-oss", experts=8, experts_used=2),
    pytest.param(Model("llama", experts=8, experts_used=2), marks=pytest.mark.full),
    pytest.param(Model("gemma2", tied=True), marks=pytest.mark.full),
    *(
        pytest.param(Model(name), marks=pytest.mark.full)
        for name in ("qwen2", "qwen3", "gemma3", "gpt2", "phi2")
    ),
]


@pytest.mark.parametrize("model", FAMILIES, ids=lambda model: model.family)
def test_other_families_split_by_tensor(model, record_property):
    cards = "k80,p40"
    # The last batch has two tokens, and so runs the decode kernels.
    flags = "--split-mode", "tensor", "--ubatch-size", 100
    outcome = SplitReference(model.file("Q4_0")).compare_on_cards(cards, *flags)
    record_property("KL", outcome.divergence)
    assert outcome.divergence <= bound_for("Q4_0")
    assert_every_card_worked(cards, outcome.stats)


# Phi-3 has a fused gate and up matrix, and Refact has ALiBi.
SPLIT_WRONGLY = {"phi3": "cuts the fused gate and up matrix", "refact": "wrong ALiBi slopes"}


@pytest.mark.parametrize("launcher", [True, False])
@pytest.mark.parametrize("family", SPLIT_WRONGLY)
def test_a_model_that_llama_cpp_splits_wrongly_is_refused(family, launcher):
    command = one_token(Model(family).file(), "tensor")
    if launcher:
        result = oldflame("--emulate", TWINS, "run", "--", *command, check=False)
    else:
        env = {"GGML_BACKEND_PATH": PLUG_IN, "OLDFLAME_EMULATE": TWINS}
        result = run(*command, "--device", "Oldflame0,Oldflame1", env=env, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(f"{SPLIT_WRONGLY[family]}.*Use -sm layer", result.stderr)


@pytest.mark.parametrize(
    ("cards", "split"), [("k80", "tensor"), pytest.param(TWINS, "layer", marks=pytest.mark.full)]
)
@pytest.mark.parametrize("family", SPLIT_WRONGLY)
def test_such_a_model_runs_if_no_matrix_is_cut(family, cards, split):
    outcome = SplitReference(Model(family).file()).compare_on_cards(cards, "--split-mode", split)
    assert outcome.divergence <= bound_for("F16")


def test_a_tensor_split_that_does_not_fit_ends_with_the_remedy(small_model):
    command = *one_token(small_model, "tensor"), "--ctx-size", 1 << 20
    result = oldflame("--emulate", "k80:300,k80:300", "run", "--", *command, check=False)
    assert result.returncode == 1
    assert re.search("is out of memory.*shorter context", result.stderr)


@pytest.mark.full
@pytest.mark.parametrize(
    ("cards", "split", "file_type"),
    [
        (TWINS, "layer", "Q4_0"),
        (TWINS, "tensor", "F16"),
        (MIXED, "layer", "F16"),
        (MIXED, "tensor", "Q4_0"),
    ],
)
def test_a_trained_model(cards, split, file_type, real_model, record_property):
    reference = SplitReference(quantised(real_model, file_type), timeout=1800)
    flags = "--split-mode", split, "--ubatch-size", 101
    outcome = reference.compare_on_cards(cards, *flags, variables=LOSSY)
    record_property("KL", outcome.divergence)
    assert outcome.divergence <= bound_for(file_type)
    assert_every_card_worked(cards, outcome.stats)


@pytest.mark.parametrize("bus", ["staged", "direct"])
def test_the_driver_hears_of_peers_only_on_request(bus, small_model, tmp_path):
    calls = tmp_path / "calls"
    variables = BUSES[bus] | {"OLDFLAME_EMULATOR_CALL_SITES": calls}
    _, stats = run_with_stats(TWINS, *one_token(small_model, "layer"), env=variables)
    assert len(stats["launches_by_card"]) == 2
    expected = {"cuDeviceCanAccessPeer", "cuCtxEnablePeerAccess", "cuMemcpyPeerAsync"}
    made = set(re.findall(r"\w*Peer\w*", calls.read_text()))
    assert made == (expected if bus == "direct" else set())


def test_a_card_without_a_head_adds_nothing_to_the_sum(small_model):
    """The host clears that card's share by scaling memory that was never written."""
    outcome = SplitReference(small_model).compare_on_cards(MIXED, "--split-mode", "tensor")
    assert outcome.divergence <= bound_for("F16")
