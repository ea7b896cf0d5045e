"""Running a host's job under one fault after another, and judging how each ends."""

import collections
import itertools
import json
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.dependencies import installed, onnx_runtime_variables
from tests.support.models import Model
from tests.support.process import environment
from tools import layout
from tools.server import STOP_SECONDS, stop

JOBS = Path(__file__).parent / "jobs"
TINY = Model(layers=2, width=64, hidden=128, heads=2, kv_heads=2)
NO_DEBUGGER = {"GGML_NO_BACKTRACE": 1}

# What the user must be told: the cause, and the remedy.
NAMES = {
    "lost": r"The GPU is lost.*turn the machine off and on",
    "timeout": r"The display watchdog stopped a kernel.*smaller batches",
}
# The ggml plug-in's last line, where it cannot tell its host of a fault or the card is dead.
ENDING = "oldflame: ending the program"
ALLOCATIONS = (
    *("cuDevicePrimaryCtxRetain", "cuMemAlloc", "cuMemHostAlloc", "cuStreamCreate"),
    *("cuEventCreate", "cuGraphCreate", "cuGraphAddKernelNode", "cuGraphInstantiate"),
)
LOADS = ("cuModuleLoadDataEx", "cuModuleGetFunction", "cuFuncSetSharedMemConfig")
LAUNCHES = ("cuLaunchKernel", "cuGraphLaunch")
TRANSFERS = ("cuMemcpy", "cuMemset")
WAITS = ("cuStreamSynchronize", "cuEventSynchronize")


def faults_in(sites):
    turns = collections.defaultdict(itertools.count)
    return [rule for site in sites for rule in faults_at(site, next(turns[site.split(":")[0]]))]


def site_of(rule):
    return re.split(r"\+?=", rule)[0]


def faults_at(site, turn):
    """The rules for a site such as "cuMemAlloc:3". Sites take turns at the two sticky faults."""
    sticky = f"{site}={list(NAMES)[turn % 2]}"
    if site.startswith(ALLOCATIONS):
        return [f"{site}=2", f"{site}+=2"] + [sticky] * site.startswith("cuMem")
    if site.startswith("cuModuleLoadDataEx"):
        return [f"{site}=2", f"{site}+={(2, 218)[turn % 2]}"]
    if site.startswith(LOADS):
        return [f"{site}=2"]
    if site.startswith(LAUNCHES):
        return [f"{site}={(2, 701)[turn // 2 % 2]}", sticky]
    if site.startswith(TRANSFERS):
        return [f"{site}=2"]
    return [sticky] if site.startswith(WAITS) else []


@dataclass(frozen=True)
class Host:
    cards: str
    command: tuple
    variables: dict
    is_ggml: bool = False
    checks_buffers: bool = True  # whether it can be told that there is no memory for one


def llama(cards="k80", split="layer", layers=99, threads=1):
    job = layout.BUILD / "tests" / "bin" / "llama_job", TINY.file("Q8_0"), split, layers, threads
    command = layout.tool("python"), "-s", JOBS / "trial.py", *job
    return Host(cards, command, NO_DEBUGGER, is_ggml=True, checks_buffers=split != "tensor")


def pytorch():
    return Host("k80,k80", (installed(layout.TORCH, "python"), "-s", JOBS / "torch_job.py"), {})


def onnx_runtime(release="newest"):
    command = layout.tool("python"), "-s", JOBS / "onnx_trials.py"
    return Host("p40", command, onnx_runtime_variables(release) | {"ORT_DISABLE_TELEMETRY": 1})


class Outcome:
    def __init__(self, status, events, log):
        self.status, self.log = status, log
        self.events = [json.loads(line) for line in events.splitlines() if line[:2] == '{"']
        self.errors = [event["error"] for event in self.events if "error" in event]
        self.results = [
            (event["result"], np.array(event["values"].split(), float))
            for event in self.events
            if "result" in event
        ]
        self.held = self.events[-1].get("held") if self.events else None
        self.was_ended = status == 1 and ENDING in log
        self.failed = self.was_ended or bool(self.errors)

    def __repr__(self):
        return f"status {self.status}, errors {self.errors}, log:\n{self.log[-1000:]}"


class Trials:
    def __init__(self, host, process, folder):
        self.host, self._process = host, process
        sites = folder / "sites"
        self.clean = self._run(OLDFLAME_EMULATOR_CALL_SITES=str(sites))
        assert (self.clean.status, self.clean.errors) == (0, []), self.clean
        self.sites = sites.read_text().split()
        self._expected = dict(self.clean.results)
        assert "cuLaunchKernel:1" in self.sites
        assert all(np.isfinite(values).all() for values in self._expected.values())

    def _run(self, **variables):
        print(json.dumps(variables), file=self._process.stdin, flush=True)
        return Outcome(**json.loads(self._process.stdout.readline()))

    def under(self, rule, **variables):
        return self._run(OLDFLAME_EMULATOR_FAIL=rule, **variables)

    def flaw_in(self, rule, outcome):
        """None if the job ended as it should."""
        site, result = site_of(rule), rule.partition("=")[2]
        if f"{site} fails with" not in outcome.log:
            return "the fault was not injected"
        if not outcome.was_ended and (outcome.status != 0 or outcome.held is None):
            return f"a crash or a hang, with status {outcome.status}"
        for name, values in outcome.results:
            if not np.allclose(values, self._expected[name], rtol=1e-5, atol=1e-6):
                return f"a wrong answer for {name}"
        # ggml has no way to pass on a reason.
        told = outcome.log if self.host.is_ggml else "\n".join(outcome.errors)
        if result in NAMES:
            if self.host.is_ggml and outcome.errors:
                return "it went on with a dead card"
            is_named = not outcome.failed or re.search(NAMES[result], told)
            return None if is_named else "the cause is not named"
        if outcome.failed and not re.search("out of memory|cannot pin|CUDA_ERROR_", told):
            return "no reason is given"
        if outcome.was_ended:
            lacked_memory = result == "2" and site.startswith(ALLOCATIONS + LOADS)
            can_recover = lacked_memory and self.host.checks_buffers
            return "a lack of memory ended it" if can_recover else None
        if len(outcome.errors) > 1 or self._lacks_results(outcome):
            return "it did not recover once the fault was lifted"
        if any(np.greater(outcome.held, self.clean.held)):
            return f"a leak: it holds {outcome.held}, and without a fault {self.clean.held}"
        return None

    def _lacks_results(self, outcome):
        return dict(outcome.results).keys() != self._expected.keys()


@contextmanager
def trials(host, folder):
    launcher = layout.OLDFLAME, "--emulate", host.cards, "run", "--strict", "--"
    # Threads cost more than they save on kernels this small.
    settings = host.variables | {"OLDFLAME_EMULATOR_THREADS": 1}
    with subprocess.Popen(
        [*map(str, launcher + host.command)],
        env=environment(**settings),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Trials(host, process, folder)
            process.stdin.close()
            assert process.wait(STOP_SECONDS) == 0
        finally:
            stop(process)
