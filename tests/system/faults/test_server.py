"""What llama-server's clients get from a failing card, and from a long day's work."""

import json
import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests

from tests.support.card import assert_only_the_card_computed
from tests.support.models import Model
from tests.support.process import environment, oldflame
from tests.system.faults.sweep import ENDING, NAMES
from tools import layout
from tools.server import SETTLE_SECONDS, STOP_SECONDS, serving

MODEL = Model(layers=1, width=64, hidden=64, heads=1, kv_heads=1)
CLIENTS = 8
PROMPTS = [list(range(300 + length, 300 + 2 * length)) for length in (1, 2, 3, 5, 8, 13)]
ANSWER_TOKENS = 4
# Its cache of prompts would otherwise grow to 8 GiB.
FLAGS = ("--threads", "1", "--parallel", "4", "--ctx-size", "1024", "--cache-ram", "1")


def host_of(server):
    launcher = server.process.pid
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    (host,) = (pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "llama-server\n")
    return int(host)


@contextmanager
def card_server(cards, folder, *flags, **variables):
    stats = folder / "stats.json"
    command = [layout.OLDFLAME, "--emulate", cards, "serve", MODEL.file(), *FLAGS, *flags]
    env = environment(
        OLDFLAME_STRICT=1, OLDFLAME_STATS=stats, OLDFLAME_EMULATOR_THREADS=1, **variables
    )
    with serving(command, folder / "log", env) as server:
        yield server
        # The thread sanitizer holds back a signal to the launcher for as long as that waits.
        time.sleep(SETTLE_SECONDS)
        os.kill(host_of(server), signal.SIGTERM)
        server.process.wait(STOP_SECONDS)
    assert server.process.returncode == 0
    assert_only_the_card_computed(stats)


@contextmanager
def request(server, prompt, **fields):
    body = {"prompt": prompt, "n_predict": ANSWER_TOKENS, "temperature": 0, "ignore_eos": True}
    with requests.Session() as http:
        http.trust_env = False
        with http.post(
            f"{server.url}/completion", json=body | fields, stream=True, timeout=120
        ) as reply:
            yield reply


def answer_to(server, prompt):
    with request(server, prompt, return_tokens=True) as reply:
        return reply.json()["tokens"]


def hang_up_on(server, prompt):
    with request(server, prompt, stream=True, n_predict=200) as reply:
        assert b'"stop":false' in next(reply.iter_lines(chunk_size=None))


@pytest.fixture(scope="module")
def answers_of_the_cpu(tmp_path_factory):
    command = ["llama-server", "--model", MODEL.file(), "--device", "none", *FLAGS]
    with serving(command, tmp_path_factory.mktemp("cpu") / "log", environment()) as server:
        return [answer_to(server, prompt) for prompt in PROMPTS]


def serve_clients(server, count, seed, expected):
    """One request in ten is given up after its first token."""
    picks = random.Random(seed).choices(range(len(PROMPTS)), k=count)

    def ask(turn):
        if turn % 10 == 3:
            hang_up_on(server, PROMPTS[picks[turn]])
        else:
            assert answer_to(server, PROMPTS[picks[turn]]) == expected[picks[turn]]

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(ask, range(count)))


def holdings(server):
    """Host KiB, which include the emulator's graphs and events, and card bytes."""
    status = Path(f"/proc/{host_of(server)}/status").read_text()
    (tenant,) = json.loads(oldflame("--emulate", "k80", "status", "--json").stdout)["tenants"]
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]), tenant["memory_bytes"]


@pytest.mark.full
def test_memory_is_flat_over_1000_requests(answers_of_the_cpu, tmp_path, record_property):
    with card_server("k80", tmp_path) as server:
        samples = []
        for tenth in range(10):
            serve_clients(server, 100, tenth, answers_of_the_cpu)
            samples.append(holdings(server))
    host_kib, card_bytes = zip(*samples, strict=True)
    cancelled = server.log().count("cancel task")
    record_property("cancelled", cancelled)
    record_property("card bytes", card_bytes[-1])
    for tenth, kib in enumerate(host_kib):
        record_property(f"host KiB after {100 * (tenth + 1):4}", kib)
    assert cancelled >= 90
    assert set(card_bytes) == {card_bytes[0]} != {0}
    # The first half fills the bounded caches: ours of recordings, the server's of prompts.
    assert max(host_kib[5:]) - max(host_kib[:5]) < 1024


@pytest.mark.full
@pytest.mark.parametrize("cards", ["k80", "k80,k80"])
def test_clients_come_and_hang_up(cards, answers_of_the_cpu, tmp_path):
    """Short enough for `make sanitize`."""
    with card_server(cards, tmp_path) as server:
        serve_clients(server, 40, 0, answers_of_the_cpu)
    assert "cancel task" in server.log()


def embedding_of(server, prompt):
    reply = server.http.post(f"{server.url}/embedding", json={"content": prompt}, timeout=120)
    return np.array(reply.json()[0]["embedding"], float)


@contextmanager
def doomed_server(rule, folder, *flags):
    """The block must lose its connection, to a server that ends with the cause of the fault."""
    command = [layout.OLDFLAME, "--emulate", "gt720", "serve", MODEL.file(), *FLAGS, *flags]
    stats = folder / "stats.json"
    env = environment(OLDFLAME_STATS=stats, OLDFLAME_EMULATOR_FAIL=rule)
    with serving([*command, "--no-warmup"], folder / "log", env) as server:
        with pytest.raises(requests.ConnectionError):
            yield server
        assert server.process.wait(STOP_SECONDS) == 1
    assert len(re.findall(NAMES[rule.partition("=")[2]], server.log())) == 1
    assert ENDING in server.log()
    assert_only_the_card_computed(stats)


# ggml takes no status from the download of a result.
LOST_DOWNLOADS = [
    pytest.param(f"cuMemcpyDtoHAsync:{n}=lost", marks=() if n == 6 else pytest.mark.full)
    for n in range(3, 8)
]
LOST_LAUNCHES = [
    "cuLaunchKernel:30=lost",
    pytest.param("cuLaunchKernel:30=timeout", marks=pytest.mark.full),
]


@pytest.mark.parametrize("rule", LOST_DOWNLOADS + LOST_LAUNCHES)
def test_a_dead_card_gives_no_wrong_completion(rule, answers_of_the_cpu, tmp_path):
    with doomed_server(rule, tmp_path) as server:
        for prompt, expected in zip(PROMPTS, answers_of_the_cpu, strict=True):
            assert answer_to(server, prompt) == expected


EMBEDDING = ("--embedding", "--pooling", "mean")


@pytest.fixture(scope="module")
def embeddings_of_the_cpu(tmp_path_factory):
    command = ["llama-server", "--model", MODEL.file(), "--device", "none", *FLAGS, *EMBEDDING]
    with serving(command, tmp_path_factory.mktemp("cpu") / "log", environment()) as server:
        return [embedding_of(server, prompt) for prompt in PROMPTS]


@pytest.mark.parametrize("rule", LOST_DOWNLOADS)
def test_a_dead_card_gives_no_wrong_embedding(rule, embeddings_of_the_cpu, tmp_path):
    with doomed_server(rule, tmp_path, *EMBEDDING) as server:
        for prompt, expected in 2 * list(zip(PROMPTS, embeddings_of_the_cpu, strict=True)):
            # These have length 1, and the CPU rounds activations to FP16.
            np.testing.assert_allclose(embedding_of(server, prompt), expected, atol=2e-3)


@pytest.mark.parametrize("rule", LOST_DOWNLOADS)
def test_a_dead_card_gives_no_perplexity(rule):
    sizes = "--ctx-size", 16, "--batch-size", 16, "--chunks", 8, "--threads", 1
    command = "llama-perplexity", "--model", MODEL.file(), "--prompt", 100 * "an old card ", *sizes
    env = {"OLDFLAME_EMULATOR_FAIL": rule}
    result = oldflame("--emulate", "k80", "run", "--", *command, env=env, check=False)
    assert result.returncode == 1
    assert re.search(NAMES["lost"], result.stderr)
    assert not re.search(r"\]-?nan|Final estimate", result.output)
