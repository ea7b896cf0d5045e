"""`oldflame serve` as its clients see it."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.card import (
    SHOW_PLACEMENT,
    assert_every_card_worked,
    assert_only_the_card_computed,
    assert_wholly_on,
)
from tests.support.process import environment
from tools import layout
from tools.server import serving

ANSWER_TOKENS = 12
QUESTIONS = ("tell me about the lighthouse", "who keeps it", "is the sea calm tonight", "why")


def stream_chat(server, question=QUESTIONS[0]):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", http_client=http) as client:
        return list(
            client.with_options(timeout=120, max_retries=0).chat.completions.create(
                model=client.models.list().data[0].id,
                messages=[{"role": "user", "content": question}],
                max_tokens=ANSWER_TOKENS,
                temperature=0,
                stream=True,
            )
        )


def pieces_of(chunks):
    return [piece for chunk in chunks if (piece := chunk.choices[0].delta.content)]


def answer_to(server, question):
    return "".join(pieces_of(stream_chat(server, question)))


@pytest.fixture(scope="module")
def answers_of_the_cpu(small_model, tmp_path_factory):
    command = ["llama-server", "--model", small_model, "--device", "none", "--threads", "1"]
    with serving(command, tmp_path_factory.mktemp("cpu") / "log", environment()) as server:
        return [answer_to(server, question) for question in QUESTIONS]


@pytest.mark.parametrize("card", ["gt720", "v100@495"])
def test_the_openai_client_streams_a_chat(card, small_model, answers_of_the_cpu, tmp_path):
    stats = tmp_path / "stats.json"
    command = [layout.OLDFLAME, "--emulate", card, "serve", small_model, "--threads", "1"]
    env = environment(OLDFLAME_STRICT=1, OLDFLAME_STATS=stats)
    with serving([*command, *SHOW_PLACEMENT], tmp_path / "log", env) as server:
        chunks = stream_chat(server)
        page = server.http.get(server.url, timeout=30)

    assert len(pieces_of(chunks)) > ANSWER_TOKENS / 2, "the answer should arrive piece by piece"
    assert "".join(pieces_of(chunks)) == answers_of_the_cpu[0]
    assert chunks[-1].choices[0].finish_reason == "length"

    assert page.ok
    assert "<html" in page.text.lower()

    assert server.process.returncode == 0
    assert_wholly_on(card, server.log())
    assert_only_the_card_computed(stats)


@pytest.mark.parametrize(
    ("cards", "flags"),
    [
        ("k80,k80", ("--split-mode", "layer", "--tensor-split", "1,2")),
        ("m40,p40", ("--split-mode", "tensor")),
        pytest.param("k80", ("--kv-unified",), marks=pytest.mark.full),
    ],
    ids=["layer", "tensor", "one card"],
)
def test_four_requests_at_once_each_get_their_own_answer(
    cards, flags, small_model, answers_of_the_cpu, tmp_path
):
    stats = tmp_path / "stats.json"
    command = [layout.OLDFLAME, "--emulate", cards, "serve", small_model, "--threads", "1"]
    env = environment(OLDFLAME_STRICT=1, OLDFLAME_STATS=stats)
    with (
        serving(
            [*command, *SHOW_PLACEMENT, "--parallel", "4", *flags], tmp_path / "log", env
        ) as server,
        ThreadPoolExecutor(len(QUESTIONS)) as clients,
    ):
        answers = list(clients.map(lambda question: answer_to(server, question), QUESTIONS))

    assert len(set(answers_of_the_cpu)) == len(QUESTIONS)
    assert answers == answers_of_the_cpu
    events = re.findall(r"(processing task|stop processing)", server.log())
    assert events[:4] == 4 * ["processing task"], "all four should be in hand before one ends"
    assert_only_the_card_computed(stats)
    assert_every_card_worked(cards, json.loads(stats.read_text()))
