"""`oldflame report`: its steps, its file, and what it does when a step or the user stops it."""

import os
import re
import shlex
import signal
import socket
from pathlib import Path

import pytest

from tests.support.report_owner import HOSTS
from tests.support.tenants import wait_until
from tests.support.terminal import Terminal

UUID = "GPU-0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"


def hang(owner):
    """llama-server starts a child and waits. Returns the file that gets the child's number."""
    path = owner.home / "pid"
    owner.add_stand_in("llama-server", f"sleep 600 & echo $! > {shlex.quote(str(path))}; wait")
    return path


def has_ended(pid_file):
    try:
        return ") Z " in Path(f"/proc/{int(pid_file.read_text())}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_every_kernel_set_that_the_first_card_can_run_is_checked(owner):
    owner.env["OLDFLAME_EMULATE"] = "p100,k80"
    report = owner.report("--quick")
    assert (report.returncode, report["passed"], report["complete"]) == (0, True, True)
    assert [card["kernels"] for card in report["cards"]] == ["p100", "kepler"]
    own = ["doctor", "quick selftest", "bench"]
    own += [f"selftest, {name} kernels" for name in ("maxwell", "kepler")]
    assert {name: step["status"] for name, step in report.steps.items()} == (
        dict.fromkeys(own, "passed") | dict.fromkeys(HOSTS, "not run")
    )
    both, one = (int(report.steps[name]["summary"].split()[0]) for name in (own[1], own[-1]))
    assert both == 2 * one > 0
    for name, step in report.steps.items():
        assert f"| {name} | {step['status']} |" in report.markdown
        assert re.search(rf"^{name} .* s  {step['status']}", report.progress, re.MULTILINE)
    assert "shows nothing about real hardware" in report.markdown
    assert "checks that set's layouts but not Volta's speed" in report.markdown
    assert "cases: 4 counted, 0 skipped, 0 failed" in report.markdown
    assert "measured" not in report.markdown
    assert list(owner.temporary.iterdir()) == []


def test_a_faulty_card_fails_and_its_checks_are_named(owner):
    owner.env |= {"OLDFLAME_EMULATE": "gt720", "OLDFLAME_EMULATOR_WATCHDOG_MS": "1e-9"}
    report = owner.report("--quick")
    assert (report.returncode, report["passed"]) == (1, False)
    assert report.statuses("quick selftest", "bench") == ["failed", "failed"]
    assert "  FAIL  " in report.steps["quick selftest"]["details"]
    assert "**Problems:** quick selftest; bench." in report.markdown


def test_with_no_card_the_report_says_why(owner):
    owner.env["OLDFLAME_EMULATE"] = "none"
    report = owner.report()
    assert report.returncode == 1
    assert report.statuses("quick selftest", "bench") == ["failed", "not run"]
    assert "found no card" in report.markdown


def test_a_crash_is_reported_and_the_rest_go_on(owner):
    owner.add_stand_in("llama-server", "echo last words; kill -SEGV $$")
    report = owner.report("--quick")
    assert (report.returncode, report["complete"]) == (1, True)
    assert report.statuses("llama.cpp", "bench") == ["crashed", "passed"]
    assert "signal 11" in report.steps["llama.cpp"]["summary"]
    assert "last words" in report.markdown


def test_a_hang_is_ended_with_its_children_and_the_rest_go_on(owner):
    pid_file = hang(owner)
    report = owner.report("--quick", "--timeout", 6)
    assert (report.returncode, report["complete"]) == (1, True)
    assert report.statuses("llama.cpp") == ["hung"]
    assert report.steps["bench"]["details"].startswith("Oldflame ")
    wait_until(lambda: has_ended(pid_file), "the host's child to end")


def test_a_driver_that_hangs_cannot_hang_the_report(owner):
    os.mkfifo(owner.home / "libcuda.so.1")  # whoever loads it waits for ever
    owner.env |= {"OLDFLAME_EMULATE": "", "LD_LIBRARY_PATH": owner.home}
    report = owner.report("--quick", "--timeout", 3)
    assert (report.returncode, report["complete"]) == (1, True)
    assert report.statuses("quick selftest", "bench") == ["hung", "hung"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_report_keeps_what_it_has(owner, number):
    pid_file = hang(owner)
    # A test run that was started in the background may have inherited SIG_IGN.
    previous = signal.signal(number, signal.SIG_DFL)
    process = owner.start("--quick")
    signal.signal(number, previous)
    try:
        wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the host to start")
        # This is what a machine that froze now would leave.
        assert "| llama.cpp | running |" in owner.file.read_text()
        process.send_signal(number)
        assert process.wait(60) == -number
    finally:
        process.kill()
    text = owner.file.read_text()
    assert "did not run to its end" in text
    for row in ("| quick selftest | passed |", "| llama.cpp | unfinished |", "| bench | not run |"):
        assert row in text
    wait_until(lambda: has_ended(pid_file), "the host's child to end")
    assert list(owner.temporary.iterdir()) == []


def test_nothing_names_the_owner_or_the_machine(owner):
    host = socket.gethostname()
    owner.env |= {"USER": "lovelace", "SUDO_USER": "babbage", "HOSTNAME": "engine.example.org"}
    owner.add_stand_in(
        "llama-server",
        rf"""printf '%s\n' "$HOME/a" "$2" {UUID} "at {host}:" engine.example.org engine
        printf '\033[1mlovelace\033[0m@x /scratch/babbage/ /home/somerville/b engineer \377\r\n'
        echo '```'; echo '# no heading'; exit 3""",
    )
    report = owner.report("--quick")
    details = report.steps["llama.cpp"]["details"].splitlines()
    assert re.fullmatch(r"\[temporary\]/\d+/model.gguf", details.pop(1))
    assert details[:6] == [
        *("~/a", "[uuid]", "at localhost:" if host == "localhost" else "at [host]:"),
        *("[host]", "[host]"),
        "[user]@x /scratch/[user]/ /home/[user]/b engineer \ufffd",
    ]
    assert "llama.cpp at ~/hosts/bin/llama-server" in report.markdown
    assert "\n```\n# no heading\n````\n" in report.markdown
    for text in (report.markdown, str(dict(report))):
        for secret in ("Ada", "Byron", "lovelace", "babbage", "GPU-", str(owner.temporary)):
            assert secret not in text


@pytest.mark.parametrize("name", ["notes.md", "oldflame-report.md", "link.md"])
def test_a_file_that_is_no_report_is_left_alone(owner, name):
    owner.add_stand_in("llama-server", 'touch "$HOME/started"')
    text = "# Oldflame report\nMy own notes.\n"
    for path in (owner.home / "notes.md", owner.file):
        path.write_text(text)
    (owner.home / "link.md").symlink_to("notes.md")
    result = owner.run(*([] if name == owner.file.name else ["--output", name]))
    assert (result.returncode, result.stdout) == (1, "")
    (error,) = result.stderr.splitlines()
    assert f"'{name}': it exists, and is not an earlier report" in error
    assert (owner.home / name).read_text() == text
    assert not (owner.home / "started").exists()


@pytest.mark.parametrize("name", ["absent/report.md", "hosts", "/dev/full", "pipe"])
def test_an_output_that_cannot_be_written_fails_before_any_step(owner, name):
    os.mkfifo(owner.home / "pipe")
    result = owner.run("--output", name)
    (error,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"cannot write the report to '{name}'" in error


def test_an_earlier_report_is_replaced_even_as_an_editor_saved_it(owner):
    owner.env["OLDFLAME_EMULATE"] = "none"
    earlier = owner.report().markdown
    owner.file.write_text(earlier + "stale\n", encoding="utf-8-sig", newline="\r\n")
    assert "Wrote oldflame-report.md" in owner.run().stdout
    assert "stale" not in owner.file.read_text()
    assert sorted(path.name for path in owner.home.glob("*.*")) == [owner.file.name]


def test_a_terminal_shows_the_step_at_work(owner):
    owner.add_stand_in("llama-server", "exec sleep 600")
    path = f"PATH={owner.env.pop('PATH')}"
    command = ("env", path, owner.program, "report", "--quick")
    with Terminal(*command, cwd=owner.home, **owner.env) as terminal:
        terminal.read_until(r"\rllama.cpp +1 s")
