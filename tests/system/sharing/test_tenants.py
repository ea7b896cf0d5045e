"""Real processes on one emulated card: caps, turns, deaths and damage."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest

from tests.support.dependencies import unavailable
from tests.support.launching import assert_refused
from tests.support.process import environment, run
from tests.support.tenants import CONTEXT, FOR_EVER, MIB, OUT_OF_MEMORY, TENANT, wait_until


def test_a_cap_counts_the_context(card):
    card.oldflame("run", "--memory", "200M", "--", TENANT, 1, 52)
    result = card.oldflame("run", "--memory=200M", TENANT, 1, 53, check=False)
    assert result.returncode == OUT_OF_MEMORY
    assert "52.0 MiB are free under the cap of 200 MiB" in result.stderr


def test_child_processes_are_one_tenant_even_through_another_launcher(card):
    inner = f"oldflame run --memory 8G -- {TENANT} {FOR_EVER}"
    command = ("sh", "-c", f"{TENANT} {FOR_EVER} & {inner}")
    path = f"{TENANT.parents[2] / 'bin'}:{os.defpath}"
    launcher = card.launch("--memory", "400M", command=command, PATH=path)
    wait_until(lambda: card.tenants().get("sh", {}).get("processes") == 2, "both children")
    (tenant,) = card.tenants().values()
    assert tenant["memory_limit_bytes"] == 400 * MIB
    assert tenant["memory_bytes"] >= 2 * CONTEXT
    launcher.kill()
    wait_until(lambda: not card.tenants(), "both children to go")


def test_the_variables_need_no_launcher(card):
    terms = {"OLDFLAME_TENANT": "pod", "OLDFLAME_MEMORY": "256Mi"}
    first = card.start(TENANT, FOR_EVER, **terms).advances()
    assert list(card.tenants()) == ["pod"]
    second = run(TENANT, env=card.env | terms, check=False)
    assert second.returncode == OUT_OF_MEMORY
    assert "needs 146 MiB to open it" in second.stderr
    first.kill()
    run(TENANT, env=card.env | terms)


def test_tenants_fill_one_emulated_card(card):
    card.env["OLDFLAME_EMULATE"] = "p40:400"
    first = card.launch().advances()
    assert card.oldflame("run", TENANT, 1, 150, check=False).returncode == OUT_OF_MEMORY
    first.kill()
    wait_until(lambda: not card.tenants(), "the tenant to go")
    card.oldflame("run", TENANT, 1, 150)


@pytest.mark.parametrize(
    ("option", "value", "status", "phrase"),
    [
        ("--memory", "4096", 2, "a number and a unit"),
        ("--memory", "100M", 1, "at least 194M"),
        ("--weight", "0", 2, "from 1 to 1000"),
        ("--name", " ", 2, "is empty"),
    ],
)
def test_bad_terms_are_refused(card, option, value, status, phrase):
    result = card.oldflame("run", option, value, "--", TENANT, check=False)
    assert_refused(result, option, phrase, status=status)


def test_weights_divide_the_emulators_clock(card, record_property):
    """The two differ in the length of their steps."""
    heavy = card.launch("--name", "heavy", "--weight", 3, command=(TENANT, FOR_EVER, 0, 4))
    light = card.launch("--name", "light", command=(TENANT, FOR_EVER, 0, 9))
    wait_until(lambda: sum(t["wait_seconds"] > 0 for t in card.tenants().values()) == 2, "turns")
    light.advances(20)
    before = card.tenants()
    light.advances(200)
    after = card.tenants()
    used = {name: after[name]["gpu_seconds"] - before[name]["gpu_seconds"] for name in after}
    record_property("ratio", used["heavy"] / used["light"])
    assert used["heavy"] / used["light"] == pytest.approx(3, rel=0.1)
    heavy.advances()


def test_a_tenant_that_is_alone_makes_no_system_call_for_a_launch(card, tmp_path):
    if not shutil.which("strace"):
        unavailable("strace is not installed")
    trace = tmp_path / "trace"
    start = time.monotonic()
    env = card.env | {"OLDFLAME_EMULATOR_THREADS": 1, "OLDFLAME_EMULATOR_NO_GRAPHS": 1}
    run("strace", "-o", trace, "-e", "trace=!%memory", TENANT, 1, 0, 2000, env=env)
    looks = (time.monotonic() - start) / 0.1
    assert len(trace.read_text().splitlines()) < min(200 + 7 * looks, 2000)


@pytest.mark.parametrize("rounds", [30, pytest.param(600, marks=pytest.mark.full)])
def test_32_tenants_under_sigkill_and_sigstop(card, rounds):
    chance = random.Random(8)
    cap = 160 * MIB

    def arrive():
        name = f"t{len(card.started)}"
        terms = {"OLDFLAME_MEMORY": cap, "OLDFLAME_WEIGHT": chance.randint(1, 3)}
        return name, card.start(TENANT, FOR_EVER, 12, OLDFLAME_TENANT=name, **terms)

    living = dict(arrive() for _ in range(32))
    stopped = set()
    wait_until(lambda: len(card.tenants()) == 32, "all to arrive")
    for _ in range(rounds):
        name = chance.choice(sorted(living))
        assert living[name].process.poll() is None
        if chance.random() < 0.5:
            living.pop(name).kill()
            stopped.discard(name)
            living.update([arrive()])
        else:
            living[name].process.send_signal(signal.SIGCONT if name in stopped else signal.SIGSTOP)
            stopped ^= {name}
        tenants = card.tenants()
        assert tenants.keys() <= living.keys()
        assert all(tenant["memory_bytes"] <= cap for tenant in tenants.values())

    assert stopped
    for name in living.keys() - stopped:
        living[name].advances()
    for name in stopped:
        living[name].process.send_signal(signal.SIGCONT)
    for running in living.values():
        running.advances()
    assert card.tenants().keys() == living.keys()
    card.end_all()
    report = json.loads(card.oldflame("status", "--json").stdout)
    assert (report["tenants"], report["cards"][0]["held_bytes"]) == ([], 0)


def test_tenants_outlive_damage_to_their_ledger(card, tmp_path):
    tenants = [card.launch("--name", name).advances() for name in "ab"]
    (ledger,) = card.folder.iterdir()
    victim = tmp_path / "victim"
    victim.write_text("mine")

    def plant_link():
        (card.folder / "link").symlink_to(victim)
        (card.folder / "link").rename(ledger)

    for damage in (
        lambda: os.truncate(ledger, 0),
        lambda: ledger.write_bytes(random.Random(1).randbytes(200_000)),
        plant_link,
        ledger.unlink,
    ):
        damage()
        for tenant in tenants:
            tenant.advances(20)
    wait_until(lambda: card.tenants().keys() == {"a", "b"}, "both to join again")
    assert victim.read_text() == "mine"


def test_without_a_folder_the_work_is_done_and_the_cap_holds(card):
    card.folder.write_text("a file")
    result = card.oldflame("run", "--memory", "200M", TENANT, 3, 52)
    assert result.stderr.count("takes no turns with other tenants") == 1
    result = card.oldflame("run", "--memory", "200M", TENANT, 1, 53, check=False)
    assert result.returncode == OUT_OF_MEMORY


@pytest.mark.parametrize("failure", ["no folder", "removed while a process is stopped"])
def test_a_cap_covers_all_processes_when_the_ledger_fails(card, failure):
    terms = {"OLDFLAME_TENANT": "pod", "OLDFLAME_MEMORY": "256Mi"}
    if failure == "no folder":
        card.folder.write_text("a file")
    first = card.start(TENANT, FOR_EVER, **terms).advances()
    if failure != "no folder":
        first.process.send_signal(signal.SIGSTOP)
        os.waitpid(first.process.pid, os.WUNTRACED)
        shutil.rmtree(card.folder)
    second = run(TENANT, env=card.env | terms, check=False)
    assert second.returncode == OUT_OF_MEMORY
    assert "needs 146 MiB to open it, and 108 MiB of 256 are free" in second.stderr
    run(TENANT, env=card.env | terms | {"OLDFLAME_TENANT": "another"})
    first.kill()
    run(TENANT, env=card.env | terms)


def test_a_user_who_never_asked_to_share_hears_nothing_of_an_unusable_ledger():
    result = subprocess.run(
        [TENANT],
        env=environment(OLDFLAME_EMULATE="p40:333", OLDFLAME_SHARE_DIR=""),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        capture_output=True,
        timeout=60,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b".", b"")


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o700, 0o600), (0o1777, 0o666)])
def test_a_ledger_is_as_open_as_its_folder(card, folder_mode, file_mode):
    card.folder.mkdir()
    card.folder.chmod(folder_mode)
    card.oldflame("run", TENANT)
    assert [path.stat().st_mode & 0o777 for path in card.folder.iterdir()] == [file_mode]


@pytest.mark.full
def test_every_kernel_is_right_when_it_takes_turns(card):
    card.launch().advances()
    assert json.loads(card.oldflame("selftest", "--json", timeout=600).stdout)["passed"]
