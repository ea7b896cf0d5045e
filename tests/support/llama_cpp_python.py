"""Reading a model's predictions through llama-cpp-python."""

import json

import numpy as np

LOGITS_OF_LLAMA_CPP_PYTHON = """
import json, sys
import llama_cpp

llama_cpp.llama_cpp._lib.ggml_backend_load_all()
model = llama_cpp.Llama(
    sys.argv[1], n_gpu_layers=-1, n_threads=1, n_threads_batch=1, n_ctx=256, logits_all=True,
    flash_attn=True, verbose=False,
)
model.eval(range(260, 300))
for token in range(300, 306):
    model.eval([token])
print(json.dumps(model.scores[: model.n_tokens].tolist()))
"""


def log_softmax(result):
    logits = np.array(json.loads(result.stdout))
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
