"""What a peer's figures are set beside ours as."""

import json
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A case or a device of `oldflame bench --json`.
Record = Mapping[str, Any]


class UnavailableError(Exception):
    """A program cannot give figures here. The message says why."""


@dataclass(frozen=True)
class Row:
    case: str
    peer: str
    our_seconds: float
    peer_seconds: float

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.our_seconds


def json_from(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Any:
    """Runs a program that must succeed and print JSON."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, env=env, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise UnavailableError(f"cannot run {words[0]}: {error.strerror}") from None
    if done.returncode != 0:
        reason = " ".join(done.stderr.strip().splitlines()[-2:])
        raise UnavailableError(f"{shlex.join(words)} exited with {done.returncode}: {reason}")
    try:
        return json.loads(done.stdout)
    except ValueError:
        raise UnavailableError(f"{shlex.join(words)} did not print JSON") from None
