"""Fetches all-MiniLM-L6-v2 as an F16 GGUF for llama.cpp and Ollama, and prints its path."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import gguf

from tools import layout
from tools.models import fetch
from tools.models.convert import Config, read_tensors
from tools.models.gguf_file import add_weights, writing

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
PATH = layout.MODELS / "all-MiniLM-L6-v2-f16.gguf"
CHECKPOINT_FILES = ("config.json", "vocab.txt", "model.safetensors")
# llama.cpp makes the positions itself, and mean pooling does not use the pooler.
UNUSED_TENSORS = ("embeddings.position_ids", "pooler.")


def embedding_model() -> Path:
    """The cached file, made if need be. Raises fetch.FetchError."""
    return fetch.converted(REPOSITORY, CHECKPOINT_FILES, convert, PATH)


def convert(checkpoint: Path, output: Path) -> None:
    """For an uncased BERT whose embedding is the mean over its tokens."""
    config: Config = json.loads((checkpoint / "config.json").read_text())
    words = (checkpoint / "vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    with writing(output, "bert") as writer:
        writer.add_name(checkpoint.name)
        describe(writer, config, words)
        for name, values in read_tensors(checkpoint / "model.safetensors", UNUSED_TENSORS):
            gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if gguf_name is None:
                raise ValueError(f"llama.cpp's bert has no place for the tensor {name}")
            add_weights(writer, gguf_name, values)


def describe(writer: gguf.GGUFWriter, config: Config, words: Sequence[str]) -> None:
    """Adds all but the tensors. `words` are WordPiece tokens, as in vocab.txt."""
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)

    kinds = [gguf.TokenType.CONTROL if _is_special(w) else gguf.TokenType.NORMAL for w in words]
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_token_list([_respell(word) for word in words])
    writer.add_token_types(kinds)
    writer.add_bos_token_id(words.index("[CLS]"))
    writer.add_eos_token_id(words.index("[SEP]"))
    writer.add_sep_token_id(words.index("[SEP]"))
    writer.add_unk_token_id(words.index("[UNK]"))
    writer.add_pad_token_id(words.index("[PAD]"))
    writer.add_mask_token_id(words.index("[MASK]"))


def _is_special(word: str) -> bool:
    return word.startswith("[") and word.endswith("]")


def _respell(word: str) -> str:
    """WordPiece marks the pieces that continue a word; GGUF marks those that start one."""
    if _is_special(word):
        return word
    return word.removeprefix("##") if word.startswith("##") else f"▁{word}"


if __name__ == "__main__":
    try:
        print(embedding_model())
    except fetch.FetchError as problem:
        sys.exit(f"Fetching {REPOSITORY} failed: {problem}. Check that huggingface.co answers.")
