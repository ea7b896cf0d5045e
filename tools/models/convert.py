"""Converts a Hugging Face checkpoint of the llama or gpt2 family to an F16 GGUF.

It covers the checkpoints that the demo names, not every model of these families.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors

from tools.models.gguf_file import Weights, add_weights, writing

CHECKPOINT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")

Config = dict[str, Any]
Tensors = Iterator[tuple[str, Weights]]


def convert(checkpoint: Path, pre_tokenizer: str, output: Path) -> None:
    """`pre_tokenizer` is llama.cpp's name for the way the model splits text into words."""
    config: Config = json.loads((checkpoint / "config.json").read_text())
    family = config["model_type"]
    describe, architecture = {
        "llama": (_describe_llama, gguf.MODEL_ARCH.LLAMA),
        "gpt2": (_describe_gpt2, gguf.MODEL_ARCH.GPT2),
    }[family]
    names = gguf.get_tensor_name_map(
        architecture, config.get("num_hidden_layers") or config["n_layer"]
    )
    with writing(output, family) as writer:
        writer.add_name(checkpoint.name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        _add_tokenizer(writer, checkpoint, pre_tokenizer, config["vocab_size"])
        for name, values in describe(
            writer, config, read_tensors(checkpoint / "model.safetensors")
        ):
            gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if gguf_name is None:
                raise ValueError(f"llama.cpp's {family} has no place for the tensor {name}")
            add_weights(writer, gguf_name, values)


def read_tensors(path: Path, skipped: tuple[str, ...] = ()) -> Tensors:
    """Those of a safetensors file, less any whose name starts with one of `skipped`."""
    # As raw bytes, because numpy has no BF16.
    tensors = dict(safetensors.deserialize(path.read_bytes()))
    for name, tensor in sorted(tensors.items()):
        if name.startswith(skipped):
            continue
        raw = np.frombuffer(tensor["data"], np.uint8)
        values = gguf.dequantize(raw, gguf.GGMLQuantizationType[tensor["dtype"]])
        yield name, values.reshape(tensor["shape"])


def _add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Path, pre: str, size: int) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text(encoding="utf-8"))
    entries = {
        index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([entries[index][0] for index in range(size)])
    writer.add_token_types([entries[index][1] for index in range(size)])
    # Merges, the special tokens' numbers and the chat template.
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer, quiet=True)


def _describe_llama(writer: gguf.GGUFWriter, config: Config, tensors: Tensors) -> Tensors:
    heads = config["num_attention_heads"]
    head_size = config["hidden_size"] // heads
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)
    for name, values in tensors:
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # The checkpoint rotates element i of a head with element i + head_size / 2, whereas
            # llama.cpp's llama rotates neighbours.
            halves = values.reshape(-1, 2, head_size // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        yield name, values


def _describe_gpt2(writer: gguf.GGUFWriter, config: Config, tensors: Tensors) -> Tensors:
    writer.add_context_length(config["n_positions"])
    writer.add_block_count(config["n_layer"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    for name, values in tensors:
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue  # the causal mask, which llama.cpp makes itself
        is_stored_by_columns = name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight"))
        yield name, values.T if is_stored_by_columns else values
