"""Signals, exit status, and leaving nothing behind."""

import os
import pty
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from scripts import layout
from tests.cli.launching import K80, NO_KERNEL, python
from tests.support.process import environment, oldflame

PATIENCE = 20

# Exits with 40 plus the number of times that the signal came.
COUNT_SIGNALS = """
import signal, sys, time
awaited = {int(sys.argv[1])}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
count = 0
while signal.sigtimedwait(awaited, 0.3 if count else 20):
    count += 1
sys.exit(40 + count)
"""


@contextmanager
def launched(*command, **how):
    """Yields the launcher, in a session of its own, and the first line that its child prints."""
    words = [str(word) for word in (layout.OLDFLAME, *K80, "run", "--", *command)]
    with subprocess.Popen(
        words, env=environment(), stdout=subprocess.PIPE, text=True, start_new_session=True, **how
    ) as launcher:
        try:
            yield launcher, launcher.stdout.readline()
        finally:
            launcher.kill()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("status", [0, 2, 77])
def test_the_exit_status_is_the_commands(status):
    assert oldflame(*K80, "run", "sh", "-c", f"exit {status}", check=False).returncode == status


def test_death_by_a_signal_is_reported_as_a_shell_would():
    result = oldflame(*K80, "run", "sh", "-c", "kill -KILL $$", check=False)
    assert result.returncode == 128 + signal.SIGKILL


def test_standard_input_and_output_belong_to_the_command():
    words = [layout.OLDFLAME, *K80, "run", "cat"]
    result = subprocess.run(
        words, env=environment(), input=b"text", capture_output=True, check=True
    )
    assert result.stdout == b"text"
    assert NO_KERNEL in result.stderr.decode()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_arrives_once(number, send):
    with launched(*python(COUNT_SIGNALS, number)) as (launcher, _):
        send(launcher.pid, number)
        assert launcher.wait(PATIENCE) == 41


@pytest.mark.parametrize("typed", [True, False])
def test_an_interrupt_on_a_terminal_arrives_once(typed):
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    # The first terminal that a session's leader opens becomes the session's own.
    attach = {"preexec_fn": lambda: os.close(os.open(name, os.O_RDWR))}
    try:
        with launched(*python(COUNT_SIGNALS, signal.SIGINT), **attach) as (launcher, _):
            if typed:
                os.write(keyboard, b"\x03")
            else:
                launcher.send_signal(signal.SIGINT)
            assert launcher.wait(PATIENCE) == 41
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_the_command_ends_if_the_launcher_is_killed(tmp_path):
    with launched("sh", "-c", 'echo $$ "$OLDFLAME_STATS"; exec sleep 60') as (launcher, line):
        pid, stats = line.strip().split(maxsplit=1)
        launcher.kill()
        deadline = time.monotonic() + PATIENCE
        while is_running(pid) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not is_running(pid)
        Path(stats).unlink()


def test_what_the_command_leaves_behind_is_ended():
    start = "import subprocess as s; print(s.Popen(['sleep', '60'], start_new_session=True).pid)"
    with launched(*python(start)) as (launcher, pid):
        assert launcher.wait(PATIENCE) == 0
        assert not is_running(int(pid))


def test_processes_that_the_launcher_inherited_are_left_alone():
    script = 'sleep 60 >/dev/null 2>&1 & echo $!; exec "$@"'
    words = ["sh", "-c", script, "sh", layout.OLDFLAME, *K80, "run", "true"]
    pid = int(subprocess.run(words, env=environment(), capture_output=True, check=True).stdout)
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)
