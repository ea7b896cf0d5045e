"""The tensors of each model family, with random values that make every layer count."""

import numpy as np

# Standard deviation of the logits. Near zero, every kernel would predict the same flat
# distribution and no error would show.
LOGIT_SPREAD = 3.0
CONVOLUTION_TAPS = 4
# Of deepseek2: a key is a latent vector, which is also the value, and then so many that rotate.
ROTATED_BESIDE_LATENT = 64
QUERY_RANK = 64

RECURRENT = ("qwen35", "qwen35moe")
WITH_LAYER_NORMS = ("gpt2", "phi2")  # and a bias on everything
WITH_HEAD_NORMS = ("qwen3", "qwen3moe", "qwen3vl", "gemma3", "dots1", "gemma4", *RECURRENT)
WITH_QKV_BIASES = ("qwen2", "qwen2vl")


def _norms(model):
    """Of a layer, as {name: length}."""
    names = ["attn_norm", "ffn_norm"]
    if model.family == "phi2":
        names = ["attn_norm"]
    elif model.family in ("gpt-oss", *RECURRENT):
        names = ["attn_norm", "post_attention_norm"]
    elif model.family in ("gemma2", "gemma3", "gemma4"):
        names += ["post_attention_norm", "post_ffw_norm"]
    return dict.fromkeys(names, model.width)


def _attention(model, layer):
    """As {name: length} for a norm and {name: (rows, columns)} for a matrix, like those below."""
    if model.latent:
        return _latent_attention(model)
    # Gemma 4's layers with a sliding window have smaller heads.
    size = model.head_size // 2 if model.family == "gemma4" and layer % 2 == 0 else model.head_size
    q, kv = model.heads * size, model.kv_heads * size
    shapes = {"attn_output": (model.width, q)}
    if model.family in WITH_HEAD_NORMS:
        shapes |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), size)
    if model.family in ("phi2", "phi3", "gpt2"):
        return shapes | {"attn_qkv": (q + 2 * kv, model.width)}
    gate = q if model.family in RECURRENT else 0
    shapes["attn_q"] = (q + gate, model.width)
    return shapes | dict.fromkeys(("attn_k", "attn_v"), (kv, model.width))


def _latent_attention(model):
    return {
        "attn_q_a": (QUERY_RANK, model.width),
        "attn_q_a_norm": QUERY_RANK,
        "attn_q_b": (model.heads * (model.head_size + ROTATED_BESIDE_LATENT), QUERY_RANK),
        "attn_kv_a_mqa": (model.latent + ROTATED_BESIDE_LATENT, model.width),
        "attn_kv_a_norm": model.latent,
        "attn_k_b": (model.heads, model.latent, model.head_size),
        "attn_v_b": (model.heads, model.head_size, model.latent),
        "attn_output": (model.width, model.heads * model.head_size),
    }


def _recurrence(model):
    values = model.heads * model.state_size
    channels = values + 2 * model.kv_heads * model.state_size
    return {
        "attn_qkv": (channels, model.width),
        "attn_gate": (values, model.width),
        "ssm_conv1d": (channels, CONVOLUTION_TAPS),
        "ssm_alpha": (model.heads, model.width),
        "ssm_beta": (model.heads, model.width),
        "ssm_norm": model.state_size,
        "ssm_out": (model.width, values),
    }


def _feed_forward(model):
    up, down = (model.hidden, model.width), (model.width, model.hidden)
    if model.family in WITH_LAYER_NORMS:
        return {"ffn_up": up, "ffn_down": down}
    if model.family == "phi3":
        return {"ffn_up": (2 * model.hidden, model.width), "ffn_down": down}
    dense = {"ffn_gate": up, "ffn_up": up, "ffn_down": down}
    if not model.experts:
        return dense
    shapes = {f"{name}_exps": (model.experts, *shape) for name, shape in dense.items()}
    if model.family in ("qwen35moe", "dots1"):
        shapes |= {f"{name}_shexp": shape for name, shape in dense.items()}
    return shapes


def _has_bias(model, name):
    if model.family == "gpt-oss":
        return not name.endswith("norm")
    is_qkv = name.endswith(("attn_q", "attn_k", "attn_v"))
    return model.family in WITH_LAYER_NORMS or (model.family in WITH_QKV_BIASES and is_qkv)


class Tensors(dict):
    """Random tensors by name."""

    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(1)

    def normal(self, shape, spread):
        return self.generator.standard_normal(shape, np.float32) * np.float32(spread)

    def add(self, name, shape, bias):
        """A norm if `shape` is a length, else matrices of unit gain."""
        if isinstance(shape, int):
            self[f"{name}.weight"] = 1 + self.normal(shape, 0.2)
        else:
            self[f"{name}.weight"] = self.normal(shape, shape[-1] ** -0.5)
        if bias:
            self[f"{name}.bias"] = self.normal(shape if isinstance(shape, int) else shape[:-1], 0.2)


def _add_layer(tensors, model, layer):
    prefix = f"blk.{layer}"
    is_recurrent = model.family in RECURRENT and layer % 2 == 0
    mixer = _recurrence(model) if is_recurrent else _attention(model, layer)
    for name, shape in (_norms(model) | mixer | _feed_forward(model)).items():
        tensors.add(f"{prefix}.{name}", shape, _has_bias(model, name))
    if is_recurrent:
        # The heads remember for between a few tokens and dozens.
        tensors[f"{prefix}.ssm_a"] = -np.geomspace(0.02, 0.3, model.heads, dtype=np.float32)
        tensors[f"{prefix}.ssm_dt.bias"] = tensors.normal(model.heads, 0.5)
    if model.family == "gpt-oss":
        tensors[f"{prefix}.attn_sinks.weight"] = 3 + tensors.normal(model.heads, 1)
    if model.family == "gemma4":
        # Nothing else scales its scores.
        tensors[f"{prefix}.attn_k_norm.weight"] *= mixer["attn_k_norm"] ** -0.5
    if model.latent:
        tensors[f"{prefix}.attn_k_b.weight"] *= (model.head_size / model.latent) ** 0.5
    if model.family == "qwen35moe":
        tensors[f"{prefix}.ffn_gate_inp_shexp.weight"] = tensors.normal(model.width, 0.1)


def _add_decisive_routers(tensors, model):
    """A random router has near ties, which any rounding flips. These read one channel for each
    expert. There each token has evenly spaced scores in its own order, and no layer alters them."""
    count, generator = model.experts, tensors.generator
    for name, values in tensors.items():
        stem, _, kind = name.rpartition(".")
        if stem.endswith(("attn_output", "ssm_out", "ffn_down_exps", "ffn_down_shexp")):
            (values if kind == "bias" else values.swapaxes(-1, -2))[..., :count] = 0
        elif stem.endswith(("ffn_norm", "post_attention_norm")):
            values[:count] = 1
    scores = np.tile(np.linspace(-1, 1, count), (model.vocabulary, 1))
    tensors["token_embd.weight"][:, :count] = generator.permuted(scores, axis=1)
    for layer in range(model.layers):
        router = f"blk.{layer}.ffn_gate_inp"
        rows = 2 * np.eye(count, model.width, dtype=np.float32)
        tensors[f"{router}.weight"] = generator.permutation(rows)
        if _has_bias(model, router):
            tensors[f"{router}.bias"] = generator.uniform(0, 0.5 / count, count)
        if model.family == "dots1":
            tensors[f"blk.{layer}.exp_probs_b.bias"] = generator.uniform(0, 0.5, count)


def random_tensors(model, context, first_text_token):
    tensors = Tensors()
    for layer in range(model.layers):
        _add_layer(tensors, model, layer)
    tensors.add("output_norm", model.width, _has_bias(model, "output_norm"))
    # Mixed signs keep a tied model from simply predicting its own input.
    tensors["output_norm.weight"] = tensors.generator.choice(np.float32([-1, 1]), model.width)

    table = (model.vocabulary, model.width)
    output = tensors.normal(table, LOGIT_SPREAD * model.width**-0.5)
    output[:first_text_token] *= 0.25  # so that greedy output is valid text and never ends early
    if model.tied:
        tensors["token_embd.weight"] = output
    else:
        tensors.update({"token_embd.weight": tensors.normal(table, 0.5), "output.weight": output})
    if model.family == "phi2":
        tensors["output.bias"] = tensors.normal(model.vocabulary, 0.2)
    if model.family == "gemma4":
        pairs = np.arange(model.head_size // 2)
        tensors["rope_freqs.weight"] = np.where(pairs < model.head_size // 8, 1, 1e30)
    if model.family == "gpt2":
        tensors["position_embd.weight"] = tensors.normal((context, model.width), 0.2)
    if model.experts:
        _add_decisive_routers(tensors, model)
    return tensors
