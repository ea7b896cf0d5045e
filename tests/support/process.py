"""Running oldflame and llama.cpp's tools in a known environment, with a time limit."""

import os
import shlex
import subprocess
from dataclasses import dataclass

import pytest

from tools import layout
from tools.server import stop

SETTINGS_OF_THE_USER = ("OLDFLAME_", "LLAMA_", "GGML_", "OLLAMA_")
TAIL_CHARACTERS = 4000


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stderr + self.stdout


def environment(**variables):
    """The caller's environment with llama.cpp first on PATH and none of their own settings."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(SETTINGS_OF_THE_USER)}
    env["PATH"] = f"{layout.LLAMA / 'bin'}{os.pathsep}{env.get('PATH', os.defpath)}"
    # Idle BLAS threads spin, which starves the emulator.
    env.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    # Each worker has its emulated cards to itself.
    worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
    env["OLDFLAME_SHARE_DIR"] = str(layout.BUILD / "tests" / "share" / worker)
    return env | {name: str(value) for name, value in variables.items()}


def run(*command, env=None, cwd=None, timeout=120, check=True):
    """Runs a program to its end. `env` adds variables; `check` fails the test on any error."""
    words = [str(word) for word in command]
    with subprocess.Popen(
        words,
        env=environment(**(env or {})),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as expired:
            tail = (expired.stderr or b"").decode(errors="replace")[-TAIL_CHARACTERS:]
            pytest.fail(f"{shlex.join(words)} ran over {timeout} s:\n{tail}", pytrace=False)
        finally:
            stop(process)
    result = Result(process.returncode, stdout, stderr)
    if check and result.returncode != 0:
        tail = result.output[-TAIL_CHARACTERS:]
        pytest.fail(f"{shlex.join(words)} exited with {result.returncode}:\n{tail}", pytrace=False)
    return result


def write_program(path, text="#!/bin/sh\necho started\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def oldflame(*arguments, **options):
    return run(layout.OLDFLAME, *arguments, **options)
