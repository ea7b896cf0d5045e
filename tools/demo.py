"""Serves a small real model on the card, streams one answer, and says what computed it."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

from tools import layout
from tools.models.fetch import FetchError, real_model
from tools.server import Server, ServerError, serving

QUESTION = "What is the capital of France?"
# Replaces the chat template's own, which is longer; an emulated card takes a second a token.
INSTRUCTION = "Answer in one sentence."
ANSWER_TOKENS = 16
STAND_IN_CARD = "k80"
# The log's verbosity is the least at which llama.cpp tells where it put the model.
SERVER_FLAGS = ("--ctx-size", "512", "--threads", "1", "--no-warmup", "--log-verbosity", "4")
PATIENCE_SECONDS = 600


class DemoError(Exception):
    pass


def why_no_card() -> str | None:
    """Oldflame's own explanation, or None if llama.cpp sees one of its devices."""
    listing = subprocess.run(
        [layout.OLDFLAME, "run", "--", layout.llama_tool("llama-server"), "--list-devices"],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    return None if "Oldflame0:" in listing.stdout else listing.stderr.strip()


def card_to_emulate() -> str:
    """Empty where there is a real card to use."""
    if chosen := os.environ.get("OLDFLAME_EMULATE", "").strip():
        return chosen
    reason = why_no_card()
    if reason is None:
        return ""
    print(f"No usable NVIDIA card was found.\n{reason}\n")
    return STAND_IN_CARD


def stream_answer(server: Server) -> Iterator[str]:
    request: dict[str, Any] = {"max_tokens": ANSWER_TOKENS, "temperature": 0, "stream": True}
    # GPT-2, the model of last resort, was never taught to chat: it can only continue a text.
    if re.search(r"arch += gpt2", server.log()):
        route = "completions"
        request |= {"prompt": f"Q: {QUESTION}\nA:", "stop": ["\n"]}
    else:
        route = "chat/completions"
        request["messages"] = [
            {"role": "system", "content": INSTRUCTION},
            {"role": "user", "content": QUESTION},
        ]
    url = f"{server.url}/v1/{route}"
    with server.http.post(url, json=request, stream=True, timeout=PATIENCE_SECONDS) as response:
        if not response.ok:
            raise server.failure(f"refused the question: {response.text}")
        for line in response.iter_lines():
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                raise server.failure(f"gave up: {event['error']['message']}")
            for choice in event["choices"]:
                yield choice.get("text") or choice.get("delta", {}).get("content") or ""


def describe_computation(log: str, stats_path: Path) -> str:
    """From llama.cpp's log and Oldflame's counters, not from what was asked for."""
    devices = re.findall(r"using device (Oldflame\d+ \(.*?\)) \(", log)
    layers = re.search(r"offloaded (\d+)/(\d+) layers", log)
    stats = json.loads(stats_path.read_text()) if stats_path.exists() else {}
    if not (devices and layers and stats.get("launches")):
        raise DemoError("that answer came from the CPU: no kernel ran on a card.")
    on_cpu = ", ".join(stats["fallbacks"]) or "none"
    return (
        f"Computed by {' and '.join(dict.fromkeys(devices))}: {layers[1]} of {layers[2]} layers, "
        f"{stats['launches']:,} kernel launches. Operators left to the CPU: {on_cpu}."
    )


def demo(model: Path | None, log_path: Path) -> None:
    if not layout.OLDFLAME.exists():
        raise DemoError(f"{layout.OLDFLAME} is not built. Run `make demo`.")
    model = model or real_model()
    emulated = card_to_emulate()
    if emulated:
        print(
            f"This demo runs on an EMULATED {emulated.upper()}: your CPU interprets the card's "
            "kernels, so its speed says nothing about a real card.\n"
        )
    options = ["--emulate", emulated] if emulated else []
    stats_path = log_path.with_suffix(".json")
    stats_path.unlink(missing_ok=True)
    env = os.environ | {
        "OLDFLAME_STATS": str(stats_path),
        "PATH": f"{layout.LLAMA / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }
    if emulated:
        env.pop("CUDA_VISIBLE_DEVICES", None)  # it speaks of real cards, and could hide this one

    print(f"Starting: {' '.join(['oldflame', *options, 'serve', os.path.relpath(model)])}")
    command = [str(layout.OLDFLAME), *options, "serve", str(model), *SERVER_FLAGS]
    with serving(command, log_path, env, PATIENCE_SECONDS) as server:
        print(f"Serving at {server.url}\n\nQuestion: {QUESTION}\nAnswer:   ", end="", flush=True)
        start = time.monotonic()
        for piece in stream_answer(server):
            print(piece, end="", flush=True)
        print(f"\n\nThat took {time.monotonic() - start:.1f} s. The server's log is {log_path}.")
    print(describe_computation(server.log(), stats_path))
    if emulated:
        print("The card was emulated; no GPU was used.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.demo", description=__doc__)
    parser.add_argument("--model", type=Path, help="a GGUF file, in place of the fetched model")
    parser.add_argument(
        "--log", type=Path, default=layout.BUILD / "demo.log", help="where the server's log goes"
    )
    arguments = parser.parse_args()
    # Leaving by an exception is what ends the server.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        demo(arguments.model, arguments.log)
    except requests.RequestException as error:
        sys.exit(f"\nThe demo lost its server ({error}). See {arguments.log}.")
    except (DemoError, FetchError, ServerError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"\nThe demo failed: {error}")


if __name__ == "__main__":
    main()
