"""What the tests of the command line share."""

import json
import sys
from dataclasses import dataclass

from tests.support.process import environment, oldflame
from tools import layout
from tools.server import serving

PLUG_IN = layout.LIBRARIES / "libggml-oldflame.so"
TEST_LIBRARIES = layout.BUILD / "tests" / "lib"
K80 = ("--emulate", "k80")
NO_KERNEL = "no kernel ran on the card"


def completion(model, *flags):
    """A short run of llama.cpp. Its own output is not to be relied on: it may exit unflushed."""
    return (
        *("llama-completion", "--model", model, "--threads", 1, "--prompt", "a", "--predict", 1),
        *("--no-conversation", "--no-warmup", *flags),
    )


def bench(model, *flags):
    return (
        *("llama-bench", "-m", model, "-t", 1, "-p", 0, "-n", 1, "-r", 1),
        *("--no-warmup", "-v", *flags),
    )


def python(program, *arguments):
    return sys.executable, "-I", "-S", "-c", program, *arguments


def run_counted(folder, card, *command, flags=(), **how):
    """`oldflame run`, with the statistics that it wrote."""
    path = folder / "stats.json"
    result = oldflame("--emulate", card, "run", "--stats", path, *flags, "--", *command, **how)
    return result, json.loads(path.read_text())


@dataclass(frozen=True)
class Served:
    text: str
    log_when_ready: str
    log: str
    stats: dict


def complete(server, prompt="a", tokens=4, timeout=120):
    """llama-server's greedy continuation."""
    request = {"prompt": prompt, "n_predict": tokens, "temperature": 0}
    reply = server.http.post(f"{server.url}/completion", json=request, timeout=timeout)
    return reply.json()["content"]


def _ask(command, log_path, env):
    command = [str(word) for word in (*command, "--threads", 1, "--parallel", 1, "--verbose")]
    with serving(command, log_path, environment(**env), patience=60) as server:
        log_when_ready = server.log()
        text = complete(server)
    assert server.process.returncode == 0
    assert text
    return text, log_when_ready, server.log()


def serve_once(folder, card, model, *flags, env=None):
    """Has `oldflame serve` answer one request."""
    stats = folder / "stats.json"
    command = (layout.OLDFLAME, "--emulate", card, "serve", model, "--stats", stats, *flags)
    return Served(*_ask(command, folder / "server.log", env or {}), json.loads(stats.read_text()))


def answer_of_the_cpu(folder, model):
    return _ask(("llama-server", "-m", model, "--device", "none"), folder / "cpu.log", {})[0]


def our_lines(result):
    """What Oldflame said among the host's own log, whose lines it may interrupt."""
    return [
        line.partition("oldflame: ")[2]
        for line in result.stderr.splitlines()
        if "oldflame: " in line
    ]


def assert_refused(result, *phrases, status=1):
    """One error and nothing else: the host was never started."""
    assert result.returncode == status
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("oldflame: error: ")
    for phrase in phrases:
        assert phrase in line
