"""A command lives and dies as it would without the launcher."""

import os
import pty
import shlex
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.launching import K80, NO_KERNEL, python
from tests.support.process import environment, oldflame, run, write_program
from tests.support.tenants import wait_until
from tests.support.terminal import Terminal
from tools import layout

PATIENCE = 30
RUN = (layout.OLDFLAME, *K80, "run", "--")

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
# Prints its own number and that of a child.
WITH_A_CHILD = ("sh", "-c", "sleep 60 & echo $$ $!; wait")


@pytest.fixture
def launched(tmp_path):
    """Yields the launcher, in a session of its own, and the first line that its child prints."""

    @contextmanager
    def launch(*command, start=RUN, env=None, **how):
        with subprocess.Popen(
            [str(word) for word in (*start, *command)],
            env=environment(TMPDIR=tmp_path, **(env or {})),
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **how,
        ) as launcher:
            try:
                yield launcher, launcher.stdout.readline()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(launcher.pid, signal.SIGKILL)

    return launch


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def await_state(pid, states):
    wait_until(lambda: state_of(pid) in states, f"{pid} to be in state {states}", PATIENCE)


@pytest.mark.parametrize("status", [0, 2, 77, 130])
def test_the_exit_status_is_the_commands(status):
    assert oldflame(*K80, "run", "sh", "-c", f"exit {status}", check=False).returncode == status


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGSEGV])
def test_death_by_a_signal_is_the_commands(number, tmp_path):
    script = f"ulimit -c 0; kill -{number} $$"
    result = oldflame(*K80, "run", "sh", "-c", script, env={"TMPDIR": tmp_path}, check=False)
    assert result.returncode == -number
    assert ("oldflame explain" in result.stderr) == (number != signal.SIGINT)
    assert list(tmp_path.iterdir()) == []


def test_standard_input_and_output_belong_to_the_command():
    result = subprocess.run(
        [*RUN, "cat"], env=environment(), input=b"text", capture_output=True, check=True
    )
    assert result.stdout == b"text"
    assert NO_KERNEL in result.stderr.decode()


def test_a_stream_ends_when_the_command_closes_it(launched):
    with launched("sh", "-c", "exec sleep 60 >&-") as (launcher, line):
        assert (line, launcher.poll()) == ("", None)


def test_the_command_inherits_what_it_would_alone():
    start = python(
        "import os, signal as s, sys; s.signal(s.SIGHUP, s.SIG_IGN); s.signal(s.SIGCHLD, s.SIG_IGN)"
        "; s.pthread_sigmask(s.SIG_BLOCK, {s.SIGUSR2}); os.dup2(1, 7)"
        "; os.execvp(sys.argv[1], sys.argv[1:])"
    )
    for show in (
        ("grep", "-E", "^(SigBlk|SigIgn|NSpgid|NSsid)", "/proc/self/status"),
        ("ls", "/proc/self/fd"),
    ):
        assert run(*start, *RUN, *show).stdout == run(*start, *show).stdout


def test_a_script_needs_no_first_line(tmp_path):
    write_program(tmp_path / "script", "echo ran\n")
    assert run(*RUN, tmp_path / "script").stdout == "ran\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGRTMIN]
)
def test_a_signal_arrives_once(number, send, launched):
    with launched(*python(COUNT_SIGNALS, int(number))) as (launcher, _):
        send(launcher.pid, number)
        assert launcher.wait(PATIENCE) == 41


@pytest.mark.parametrize("typed", [True, False])
def test_an_interrupt_on_a_terminal_arrives_once(typed, launched):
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


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_to_the_launcher_ends_the_command_and_not_its_child(number, launched):
    with launched(*WITH_A_CHILD) as (launcher, line):
        command, child = line.split()
        launcher.send_signal(number)
        assert launcher.wait(PATIENCE) == -number
        await_state(command, "Z")
        await_state(child, "S")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("own_group", [False, True])
def test_a_signal_to_the_group_ends_all_of_it(number, own_group, launched):
    regroup = python("import os, sys; os.setpgid(0, 0); os.execvp('sh', sys.argv[1:])")
    with launched(*(regroup if own_group else ()), *WITH_A_CHILD) as (launcher, line):
        os.killpg(launcher.pid, number)
        for pid in line.split():
            await_state(pid, "Z")


def test_what_the_command_leaves_behind_lives_on(launched):
    script = "exec 3<&0; (read -r word <&3; echo $word) & echo started"
    with launched("sh", "-c", script, stdin=subprocess.PIPE) as (launcher, _):
        assert launcher.wait(PATIENCE) == 0
        assert launcher.communicate("uploaded\n", PATIENCE)[0] == "uploaded\n"


def test_processes_that_the_launcher_inherited_are_left_alone():
    script = 'sleep 60 >/dev/null 2>&1 & echo $!; exec "$@"'
    pid = int(run("sh", "-c", script, "sh", *RUN, "true").stdout)
    await_state(pid, "S")
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("signalled", ["launcher", "command", "group"])
def test_both_stop_and_go_on_together(signalled, launched):
    with launched("sh", "-c", "echo $$; exec sleep 60") as (launcher, line):
        target = {"launcher": launcher.pid, "command": int(line), "group": -launcher.pid}[signalled]
        for number, state in ((signal.SIGSTOP, "T"), (signal.SIGCONT, "S")):
            os.kill(target, number)
            await_state(int(line), state)
            await_state(launcher.pid, state)


def test_job_control_and_ctrl_c_in_a_loop(tmp_path):
    # Python's own handler misses a Ctrl-C that comes between input()'s prompt and its read.
    echo = python(
        "import signal as s; s.signal(s.SIGINT, s.SIG_DFL)\n"
        "while True: print('got', input('?' * 2))"
    )
    job = shlex.join(map(str, (*RUN, *echo)))
    (tmp_path / "loop").write_text(f"for i in 1 2; do {job}; done\n")
    with Terminal("bash", "--norc", "+o", "history", cwd=tmp_path, PS1="prompt>") as terminal:
        terminal.type(f"{job}\n")
        terminal.read_until(r"\?\?")
        terminal.type("\x1a")
        terminal.read_until(r"(?s)Stopped.*prompt>")
        terminal.type("fg\n")
        terminal.read_until("oldflame")
        terminal.type("word\n")
        terminal.read_until(r"(?s)got word.*\?\?")
        terminal.type("\x03")
        terminal.read_until("prompt>")

        terminal.type("bash loop\n")
        terminal.read_until(r"\?\?")
        terminal.type("\x03")
        assert "??" not in terminal.read_until(r"prompt>|\?\?")


def test_a_launcher_within_a_launcher_becomes_its_command():
    script = 'echo $$; exec "$@" sh -c "echo \\$\\$"'
    outer, inner = run(*RUN, "sh", "-c", script, "sh", *RUN).stdout.split()
    assert outer == inner


def test_serve_ends_though_the_server_loses_sigterm(launched, stand_in_server):
    deaf = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"lost "))
print(os.getpid(), flush=True)
time.sleep(60)
"""
    serve = (layout.OLDFLAME, *K80, "serve", "--models-dir", "models")
    with launched(start=serve, env=stand_in_server(deaf)) as (launcher, pid):
        launcher.terminate()
        assert launcher.wait(10) == -signal.SIGTERM
        assert state_of(int(pid)) == "Z"
        assert launcher.stdout.read() == "lost lost "
