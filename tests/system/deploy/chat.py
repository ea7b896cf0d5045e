"""One chat request, and the answer that llama.cpp gives it on the CPU."""

import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.models import Model
from tests.support.process import environment
from tools import layout
from tools.server import serving

# Long enough for llama.cpp to hand the prompt's products to its BLAS, if it runs on the CPU.
MESSAGES = [{"role": "user", "content": "Tell me about an old card that still has work to do."}]
REQUEST = {"messages": MESSAGES, "temperature": 0, "max_tokens": 4}


def _text(completion):
    return completion["choices"][0]["message"]["content"]


@cache
def expected_answer():
    command = [layout.llama_tool("llama-server"), "-m", Model().file()]
    with (
        TemporaryDirectory() as folder,
        serving(command, Path(folder) / "log", environment()) as server,
    ):
        text = _text(server.http.post(f"{server.url}/v1/chat/completions", json=REQUEST).json())
    assert text
    return text


def answer_of(box, url, key=None):
    reply = box.fetch(f"{url}/v1/chat/completions", REQUEST, key)
    assert reply, f"{url} gave no answer"
    return _text(json.loads(reply))
