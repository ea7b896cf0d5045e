"""`oldflame serve` as its clients see it."""

import openai
import pytest

from scripts import layout
from scripts.server import serving
from tests.support.card import SHOW_PLACEMENT, assert_only_the_card_computed, assert_wholly_on
from tests.support.process import environment

ANSWER_TOKENS = 12


def stream_chat(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", http_client=http) as client:
        return list(
            client.with_options(timeout=120, max_retries=0).chat.completions.create(
                model=client.models.list().data[0].id,
                messages=[{"role": "user", "content": "tell me about the lighthouse"}],
                max_tokens=ANSWER_TOKENS,
                temperature=0,
                stream=True,
            )
        )


def pieces_of(chunks):
    return [piece for chunk in chunks if (piece := chunk.choices[0].delta.content)]


@pytest.fixture(scope="module")
def answer_of_the_cpu(small_model, tmp_path_factory):
    command = ["llama-server", "--model", small_model, "--device", "none", "--threads", "1"]
    with serving(command, tmp_path_factory.mktemp("cpu") / "log", environment()) as server:
        return "".join(pieces_of(stream_chat(server)))


@pytest.mark.parametrize("card", ["gt720", "v100@495"])
def test_the_openai_client_streams_a_chat(card, small_model, answer_of_the_cpu, tmp_path):
    stats = tmp_path / "stats.json"
    command = [layout.OLDFLAME, "--emulate", card, "serve", small_model, "--threads", "1"]
    env = environment(OLDFLAME_STRICT=1, OLDFLAME_STATS=stats)
    with serving([*command, *SHOW_PLACEMENT], tmp_path / "log", env) as server:
        chunks = stream_chat(server)
        page = server.http.get(server.url, timeout=30)

    assert len(pieces_of(chunks)) > ANSWER_TOKENS / 2, "the answer should arrive piece by piece"
    assert "".join(pieces_of(chunks)) == answer_of_the_cpu
    assert chunks[-1].choices[0].finish_reason == "length"

    assert page.ok
    assert "<html" in page.text.lower()

    assert server.process.returncode == 0
    assert_wholly_on(card, server.log())
    assert_only_the_card_computed(stats)
