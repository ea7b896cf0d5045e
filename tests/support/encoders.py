"""Small BERT models and image encoders with random weights."""

import string
from dataclasses import dataclass
from pathlib import Path

from tests.support import model_weights
from tests.support.cache import cached
from tests.support.model_weights import Tensors
from tools.models import bert
from tools.models.gguf_file import add_weights, writing

LAYERS = 2
HEADS = 2
HIDDEN = 96
PATCH = 14
PATCHES_A_SIDE = 8


def _sources():
    return [Path(file).read_text() for file in (__file__, model_weights.__file__, bert.__file__)]


def _add_all(writer, tensors):
    for name, values in tensors.items():
        add_weights(writer, name, values)


def small_bert():
    """The cached GGUF. Its tokens are single letters."""
    return cached("bert.gguf", _sources(), _write_bert)


def _write_bert(path):
    width, context = 32 * HEADS, 512
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    tensors = Tensors()
    for name, rows in {
        "token_embd": len(words),
        "token_types": 2,
        "position_embd": context,
    }.items():
        tensors[f"{name}.weight"] = tensors.normal((rows, width), 0.5)
    tensors.add("token_embd_norm", width, bias=True)
    shapes = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (width, width))
    shapes |= dict.fromkeys(("attn_output_norm", "layer_output_norm"), width)
    shapes |= {"ffn_up": (HIDDEN, width), "ffn_down": (width, HIDDEN)}
    for layer in range(LAYERS):
        for name, shape in shapes.items():
            tensors.add(f"blk.{layer}.{name}", shape, bias=True)
    config = {
        "max_position_embeddings": context,
        "num_hidden_layers": LAYERS,
        "hidden_size": width,
        "intermediate_size": HIDDEN,
        "num_attention_heads": HEADS,
        "layer_norm_eps": 1e-12,
        "type_vocab_size": 2,
    }
    with writing(path, "bert") as writer:
        bert.describe(writer, config, words)
        _add_all(writer, tensors)


@dataclass(frozen=True)
class ImageEncoder:
    """What llama.cpp takes as --mmproj."""

    kind: str  # gemma3, mlp (LLaVA), qwen2vl_merger, qwen2.5vl_merger or qwen3vl_merger
    head_size: int
    text_width: int

    @property
    def width(self):
        return HEADS * self.head_size

    def file(self):
        return cached(f"{self.kind}.gguf", (self, _sources()), self._write)

    def _write(self, path):
        tensors = Tensors()
        self._add_embeddings(tensors)
        self._add_layers(tensors)
        self._add_projector(tensors)
        with writing(path, "clip") as writer:
            self._describe(writer)
            _add_all(writer, tensors)

    def _describe(self, writer):
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type(self.kind)
        writer.add_vision_image_size(PATCH * PATCHES_A_SIDE)
        writer.add_vision_patch_size(PATCH)
        writer.add_vision_embedding_length(self.width)
        writer.add_vision_feed_forward_length(HIDDEN)
        writer.add_vision_projection_dim(self.text_width)
        writer.add_vision_block_count(LAYERS)
        writer.add_vision_head_count(HEADS)
        writer.add_vision_attention_layernorm_eps(1e-6)
        writer.add_vision_image_mean([0.5] * 3)
        writer.add_vision_image_std([0.3] * 3)
        if self.kind == "gemma3":
            writer.add_vision_projector_scale_factor(2)
        if self.kind in ("gemma3", "qwen3vl_merger"):
            writer.add_vision_use_gelu(True)
        if self.kind == "qwen2.5vl_merger":
            writer.add_vision_use_silu(True)
            writer.add_vision_n_wa_pattern(2)  # every other layer attends within windows

    def _add_embeddings(self, tensors):
        filters, spread = (self.width, 3, PATCH, PATCH), (3 * PATCH**2) ** -0.5
        tensors["v.patch_embd.weight"] = tensors.normal(filters, spread)
        if self.kind.startswith("qwen"):
            tensors["v.patch_embd.weight.1"] = tensors.normal(filters, spread)
        if self.kind in ("gemma3", "qwen3vl_merger"):
            tensors["v.patch_embd.bias"] = tensors.normal(self.width, 0.2)
        if self.kind == "mlp":
            tensors["v.class_embd"] = tensors.normal(self.width, 1)
            tensors.add("v.pre_ln", self.width, bias=True)
        if not self.kind.startswith("qwen2"):
            positions = PATCHES_A_SIDE**2 + (self.kind == "mlp")
            tensors["v.position_embd.weight"] = tensors.normal((positions, self.width), 1)

    def _add_layers(self, tensors):
        width = self.width
        shapes = {"ln1": width, "ln2": width, "attn_out": (width, width)}
        shapes |= {"ffn_up": (HIDDEN, width), "ffn_down": (width, HIDDEN)}
        if self.kind == "qwen3vl_merger":
            shapes["attn_qkv"] = (3 * width, width)
        else:
            shapes |= dict.fromkeys(("attn_q", "attn_k", "attn_v"), (width, width))
        if self.kind == "qwen2.5vl_merger":
            shapes["ffn_gate"] = (HIDDEN, width)
        for layer in range(LAYERS):
            for name, shape in shapes.items():
                tensors.add(f"v.blk.{layer}.{name}", shape, bias=True)
        if self.kind != "mlp":
            tensors.add("v.post_ln", width, bias=True)

    def _add_projector(self, tensors):
        if self.kind == "gemma3":
            tensors.add("mm.soft_emb_norm", self.width, bias=False)
            tensors.add("mm.input_projection", (self.width, self.text_width), bias=False)
            return
        merged = 1 if self.kind == "mlp" else 4
        tensors.add("mm.0", (HIDDEN, merged * self.width), bias=True)
        tensors.add("mm.2", (self.text_width, HIDDEN), bias=True)
