"""llama-bench on its own GPU backend, against llama-bench under `oldflame run`."""

import os
from collections.abc import Sequence
from pathlib import Path

from tools.peers.comparison import Record, Row, UnavailableError, json_from

OUR_BACKEND = "Oldflame"


def seconds_by_test(results: Sequence[Record]) -> dict[str, float]:
    """Tests are named as llama-bench names them: pp512, tg128."""
    seconds = {}
    for result in results:
        prompt, generated = result["n_prompt"], result["n_gen"]
        parts = [f"pp{prompt}"] * (prompt > 0) + [f"tg{generated}"] * (generated > 0)
        seconds["+".join(parts)] = (prompt + generated) / result["avg_ts"]
    return seconds


def compare(
    oldflame: Sequence[str | Path], ours: str, theirs: str, model: Path, flags: Sequence[str]
) -> list[Row]:
    """`ours` and `theirs` are llama-bench programs, and may be the same one."""
    arguments = ["--model", str(model), *flags, "--output", "json"]
    # This is how the plug-in is offered to llama.cpp.
    plain = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    peer = json_from([theirs, *arguments], plain)
    own = json_from([*oldflame, "run", "--strict", "--", ours, *arguments])
    try:
        backends = peer[0]["backends"]
        if OUR_BACKEND.lower() in backends.lower():
            raise UnavailableError(f"{theirs} loads Oldflame by itself; name another llama-bench")
        peer_seconds = seconds_by_test(peer)
        return [
            Row(f"llama-bench {test}", f"llama.cpp {backends}", seconds, peer_seconds[test])
            for test, seconds in seconds_by_test(own).items()
        ]
    except (LookupError, TypeError, ZeroDivisionError) as error:
        raise UnavailableError(f"llama-bench's JSON is not as expected: {error!r}") from None
