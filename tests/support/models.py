"""Small models with random weights, laid out as llama.cpp expects each family."""

import itertools
import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import LlamaFileType, TokenType

from scripts import layout
from scripts.models.gguf_file import add_weights, writing
from tests.support.cache import cached, identity
from tests.support.process import run

CONTEXT = 512
SLIDING_WINDOW = 48  # shorter than the test text, so that the window's mask matters
# Standard deviation of the logits. Near zero, every kernel would predict the same flat
# distribution and no error would show.
LOGIT_SPREAD = 3.0
CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


@dataclass(frozen=True)
class Model:
    family: str = "llama"  # or qwen2, qwen3, gemma3, phi3, gpt2
    layers: int = 2
    width: int = 256  # K-quants need rows that are multiples of 256
    hidden: int = 256
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    vocabulary: int = 384
    tied: bool = False  # the embedding doubles as the output matrix

    def file(self, file_type="F16"):
        """The cached GGUF. `file_type` is a name that llama-quantize knows."""
        recipe = self, Path(__file__).read_text()
        return quantised(cached(f"{self.family}.gguf", recipe, self.write), file_type)

    def write(self, path, alter=None):
        """Writes F16 weights, after `alter(tensors)` has had its way with them."""
        tensors = _random_tensors(self)
        if alter:
            alter(tensors)
        with writing(path, self.family) as writer:
            _add_shape(writer, self)
            _add_vocabulary(writer, self.vocabulary)
            for name, values in tensors.items():
                add_weights(writer, name, values)


def quantised(source, file_type):
    """A cached copy of the F16 file `source` in another type."""
    if file_type == "F16":
        return source
    tool = layout.llama_tool("llama-quantize")
    return cached(
        f"{file_type}.gguf",
        (identity(source), identity(tool)),
        lambda path: run(tool, source, path, file_type, timeout=600),
    )


def _add_shape(writer, model):
    writer.add_file_type(LlamaFileType.MOSTLY_F16)
    writer.add_context_length(CONTEXT)
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.hidden)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(model.head_size)
    writer.add_value_length(model.head_size)
    if model.family == "gpt2":
        writer.add_layer_norm_eps(1e-5)
    else:
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_rope_dimension_count(model.head_size)
    if model.family == "gemma3":
        writer.add_sliding_window(SLIDING_WINDOW)
        writer.add_sliding_window_pattern(2)


CONTROL_TOKENS = ["<unk>", "<s>", "</s>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
FIRST_TEXT_TOKEN = len(CONTROL_TOKENS) + len(BYTE_TOKENS)


def _add_vocabulary(writer, size):
    words = (
        "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product("▁" + string.ascii_lowercase, repeat=length)
    )
    text_tokens = list(itertools.islice(words, size - FIRST_TEXT_TOKEN))
    writer.add_tokenizer_model("llama")
    writer.add_token_list(CONTROL_TOKENS + BYTE_TOKENS + text_tokens)
    writer.add_token_types(
        [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL]
        + [TokenType.BYTE] * len(BYTE_TOKENS)
        + [TokenType.NORMAL] * len(text_tokens)
    )
    writer.add_chat_template(CHAT_TEMPLATE)


def _layer_shapes(model):
    """A layer's norms as {name: length} and its matrices as {name: (rows, columns)}."""
    width, hidden = model.width, model.hidden
    q, kv = model.heads * model.head_size, model.kv_heads * model.head_size
    norms = {"attn_norm": width, "ffn_norm": width}
    if model.family in ("qwen3", "gemma3"):
        norms |= {"attn_q_norm": model.head_size, "attn_k_norm": model.head_size}
    if model.family == "gemma3":
        norms |= {"post_attention_norm": width, "post_ffw_norm": width}
    matrices = {"attn_output": (width, q), "ffn_down": (width, hidden)}
    if model.family in ("phi3", "gpt2"):
        matrices["attn_qkv"] = (q + 2 * kv, width)
        matrices["ffn_up"] = (2 * hidden if model.family == "phi3" else hidden, width)
    else:
        matrices |= {"attn_q": (q, width), "attn_k": (kv, width), "attn_v": (kv, width)}
        matrices |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    return norms, matrices


def _random_tensors(model):
    generator = np.random.default_rng(1)
    tensors = {}

    def normal(shape, spread):
        return generator.standard_normal(shape, np.float32) * np.float32(spread)

    def add(name, values):
        tensors[f"{name}.weight"] = values
        is_qkv = name.endswith(("attn_q", "attn_k", "attn_v"))
        if model.family == "gpt2" or (model.family == "qwen2" and is_qkv):
            tensors[f"{name}.bias"] = normal(len(values), 0.2)

    # Unit gain through every matrix gives each layer a full share in the logits.
    norms, matrices = _layer_shapes(model)
    for layer in range(model.layers):
        for name, length in norms.items():
            add(f"blk.{layer}.{name}", 1 + normal(length, 0.2))
        for name, shape in matrices.items():
            add(f"blk.{layer}.{name}", normal(shape, shape[1] ** -0.5))
    # Mixed signs keep a tied model from simply predicting its own input.
    add("output_norm", generator.choice(np.float32([-1, 1]), model.width))

    table = (model.vocabulary, model.width)
    output = normal(table, LOGIT_SPREAD * model.width**-0.5)
    output[:FIRST_TEXT_TOKEN] *= 0.25  # so that greedy output is valid text and never ends early
    if model.tied:
        tensors["token_embd.weight"] = output
    else:
        tensors |= {"token_embd.weight": normal(table, 0.5), "output.weight": output}
    if model.family == "gpt2":
        tensors["position_embd.weight"] = normal((CONTEXT, model.width), 0.2)
    return tensors
