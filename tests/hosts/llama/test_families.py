"""Each model family, built small with random weights, predicts what the CPU does."""

import numpy as np
import pytest

from tests.hosts.llama.rotation import MORE_FAMILIES, on_rotating_cards
from tests.support.divergence import BATCH_MODES, Reference, bound_for
from tests.support.models import Model

# Each with the head size, the grouping of heads and the tying of its real namesakes.
FAMILIES = {
    "llama": Model("llama", heads=4, kv_heads=1, head_size=128),
    "qwen2": Model("qwen2", width=192, heads=3, kv_heads=1, head_size=64, tied=True),
    "qwen3": Model("qwen3", width=128, heads=2, kv_heads=1, head_size=128, tied=True),
    "gemma3": Model("gemma3", width=128, heads=2, kv_heads=1, head_size=256, tied=True),
    "phi3": Model("phi3", width=192, heads=2, kv_heads=2, head_size=96),
    "gpt2": Model("gpt2", width=128, heads=2, kv_heads=2, head_size=64, tied=True),
}

ONE_LAYER_OF_QWEN_2_5_HALF_B = Model(
    "qwen2", layers=1, width=896, hidden=4864, heads=14, kv_heads=2, vocabulary=151_936, tied=True
)


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize(("family", "card"), on_rotating_cards(FAMILIES))
def test_family_matches_the_cpu(family, card, mode, record_property):
    reference = Reference(FAMILIES[family].file())
    comparison = reference.compare_on_card(card, *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for("F16")


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_the_cpu_without_flash_attention(family, mode, record_property):
    reference = Reference(FAMILIES[family].file())
    comparison = reference.compare_on_card("k80", "--flash-attn", "off", *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for("F16")


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize(("family", "card"), on_rotating_cards(MORE_FAMILIES))
def test_further_family_matches_the_cpu(family, card, mode, record_property):
    comparison = Reference(MORE_FAMILIES[family].file()).compare_on_card(card, *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for("F16")


@pytest.mark.full
@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize("family", MORE_FAMILIES)
def test_further_family_without_flash_attention(family, mode, record_property):
    reference = Reference(MORE_FAMILIES[family].file())
    comparison = reference.compare_on_card("k80", "--flash-attn", "off", *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for("F16")


@pytest.mark.parametrize(
    ("card", "file_type", "mode"),
    [
        ("gt720", "F16", "prefill"),
        ("v100@495", "F16", "decode"),
        ("p40", "Q4_K_M", "prefill"),
        pytest.param("gt720", "F16", "decode", marks=pytest.mark.full),
        pytest.param("v100@495", "F16", "prefill", marks=pytest.mark.full),
        pytest.param("p40", "Q4_K_M", "decode", marks=pytest.mark.full),
    ],
)
def test_shapes_of_qwen_2_5_half_b(card, file_type, mode, record_property):
    # Every scored token takes 136 million products in the output matrix alone.
    reference = Reference(ONE_LAYER_OF_QWEN_2_5_HALF_B.file(file_type), scored_tokens=12)
    comparison = reference.compare_on_card(card, *BATCH_MODES[mode])
    record_property("KL", comparison.divergence)
    assert comparison.divergence <= bound_for(file_type)


@pytest.mark.parametrize(
    ("family", "tensor"),
    [
        ("qwen3.5", "blk.0.ssm_a"),
        ("qwen3.5", "blk.0.ssm_conv1d.weight"),
        ("mixtral", "blk.1.ffn_gate_inp.weight"),
        ("gpt-oss", "blk.0.ffn_up_exps.bias"),
    ],
)
def test_a_mix_up_in_a_familys_own_tensor_exceeds_the_bound(family, tensor, tmp_path):
    """A control: as if a kernel took the neighbouring head, channel or expert."""

    def mix_up(tensors):
        tensors[tensor] = np.roll(tensors[tensor], 1, axis=0)

    model, faulty = MORE_FAMILIES[family], tmp_path / "faulty.gguf"
    model.write(faulty, mix_up)
    assert Reference(model.file()).compare_on_cpu(faulty).divergence > 10 * bound_for("F16")
