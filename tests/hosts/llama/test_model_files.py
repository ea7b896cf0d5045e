"""The models that the other tests rely on hold what they should, and would expose a bad kernel."""

import numpy as np
import pytest
from gguf import GGUFReader

from tests.hosts.llama.rotation import MORE_FAMILIES
from tests.support.divergence import Reference, bound_for
from tests.support.models import Model


def matrix_types(path):
    return {t.tensor_type.name for t in GGUFReader(path).tensors if len(t.shape) == 2}


@pytest.mark.parametrize(
    ("file_type", "tensor_types"),
    [
        ("F32", {"F32"}),
        ("F16", {"F16"}),
        ("BF16", {"BF16"}),
        ("Q8_0", {"Q8_0"}),
        ("Q5_0", {"Q5_0", "Q6_K"}),
        ("Q4_0", {"Q4_0", "Q6_K"}),
        ("Q5_K_M", {"Q5_K", "Q6_K"}),
        ("Q4_K_M", {"Q4_K", "Q6_K"}),
        ("Q4_1", {"Q4_1", "Q6_K"}),
        ("Q5_1", {"Q5_1", "Q6_K"}),
        ("Q2_K", {"Q2_K", "Q3_K", "Q6_K"}),
        ("Q3_K_M", {"Q3_K", "Q4_K", "Q5_K", "Q6_K"}),
        ("IQ4_NL", {"IQ4_NL", "Q6_K"}),
        ("IQ4_XS", {"IQ4_XS", "Q6_K"}),
        ("IQ3_S", {"IQ3_S", "Q6_K"}),
    ],
)
def test_quantised_files_hold_the_types_they_are_named_for(file_type, tensor_types):
    assert matrix_types(Model().file(file_type)) == tensor_types


def test_experts_are_quantised_to_mxfp4():
    tensors = GGUFReader(MORE_FAMILIES["gpt-oss"].file("MXFP4_MOE")).tensors
    assert {t.tensor_type.name for t in tensors if len(t.shape) == 3} == {"MXFP4"}


def drop_the_last_block_of_each_row(tensors):
    tensors["blk.1.ffn_down.weight"][:, -32:] = 0


def drop_the_last_rows(tensors):
    tensors["blk.1.attn_output.weight"][-8:] = 0


def swap_neighbouring_weights_of_one_block(tensors):
    keys = tensors["blk.0.attn_k.weight"]
    keys[:, :32] = keys[:, np.arange(32) ^ 1]


def misjudge_the_attention_scale_by_a_quarter(tensors):
    tensors["blk.0.attn_q.weight"] *= 1.25


@pytest.mark.parametrize(
    "fault",
    [
        drop_the_last_block_of_each_row,
        drop_the_last_rows,
        swap_neighbouring_weights_of_one_block,
        misjudge_the_attention_scale_by_a_quarter,
    ],
)
def test_a_fault_in_a_single_matrix_exceeds_the_loosest_bound(fault, tmp_path, record_property):
    """Each fault does to the weights what a plausible mistake in a kernel would do."""
    Model().write(tmp_path / "faulty.gguf", fault)
    divergence = Reference(Model().file()).compare_on_cpu(tmp_path / "faulty.gguf").divergence
    record_property("KL", divergence)
    assert divergence > bound_for("Q4_0")


def test_the_real_model_knows_english(real_model):
    """A conversion with a wrong tokenizer or order of rows scores in the hundreds."""
    assert Reference(real_model).compare_on_cpu(real_model).perplexity < 60
