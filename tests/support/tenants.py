"""Starting tenants of one emulated card, and watching them as a user would."""

import json
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.process import environment, oldflame
from tools import layout

TENANT = layout.BUILD / "tests" / "bin" / "tenant"
FOR_EVER = 10**9
MIB = 1 << 20
CONTEXT = 146 * MIB  # of a P40
OUT_OF_MEMORY = 3


def wait_until(condition, what, patience=60):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {patience} s for {what}"
        time.sleep(0.02)
    return result


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen
    output: Path

    def steps(self):
        return self.output.stat().st_size

    def advances(self, steps=1):
        goal = self.steps() + steps

        def is_there():
            assert self.process.poll() is None, f"a tenant ended with {self.process.returncode}"
            return self.steps() >= goal

        wait_until(is_there, "a tenant's next step")
        return self

    def kill(self):
        """Ends its whole process group, as a shell ends a job."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class SharedCard:
    def __init__(self, scratch):
        self.scratch = scratch
        self.folder = scratch / "share"
        self.env = {"OLDFLAME_EMULATE": "p40", "OLDFLAME_SHARE_DIR": self.folder}
        self.started = []

    def start(self, *command, **variables):
        output = self.scratch / f"output-{len(self.started)}"
        with output.open("wb") as file:
            process = subprocess.Popen(
                [str(word) for word in command],
                env=environment(**self.env | {"OLDFLAME_EMULATOR_THREADS": 1} | variables),
                stdin=subprocess.DEVNULL,
                stdout=file,
                process_group=0,
            )
        self.started.append(Running(process, output))
        return self.started[-1]

    def launch(self, *options, command=(TENANT, FOR_EVER), **variables):
        return self.start(layout.OLDFLAME, "run", *options, "--", *command, **variables)

    def oldflame(self, *words, env=None, **options):
        return oldflame(*words, env=self.env | (env or {}), **options)

    def tenants(self):
        report = json.loads(self.oldflame("status", "--json").stdout)
        return {tenant["name"]: tenant for tenant in report["tenants"]}

    def end_all(self):
        for running in self.started:
            running.kill()
