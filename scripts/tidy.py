"""Runs clang-tidy on host and device code, each file with the flags that the build gives it."""

import itertools
import json
import os
import re
import shlex
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from scripts import layout

# Between them these take every branch on the architecture but a few lines for sm_30.
DEVICE_TARGETS = ("sm_35", "sm_60", "sm_61", "sm_70")
# Host code is built by GCC, whose warnings are the ones that count.
COMMON_FLAGS = ("--quiet", "--extra-arg=-w")


@dataclass(frozen=True)
class Job:
    source: Path
    flags: tuple[str, ...] = ()  # none for host code, which compile_commands.json describes

    def run(self) -> bool:
        how = ("--", *self.flags) if self.flags else ("-p", str(layout.BUILD))
        command = [str(layout.tool("clang-tidy")), *COMMON_FLAGS, str(self.source), *how]
        result = subprocess.run(command, cwd=layout.BUILD, capture_output=True, text=True)
        if result.returncode != 0:
            print(f"{shlex.join(command)}\n{result.stdout}{result.stderr}", flush=True)
        return result.returncode == 0


def check(sources: list[Path]) -> bool:
    """Headers are checked through the sources that include them."""
    jobs = [Job(source) for source in sources if source.suffix == ".cpp"]
    jobs += _device_jobs({source for source in sources if source.suffix == ".cu"})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(Job.run, jobs)))


def _device_jobs(sources: set[Path]) -> Iterator[Job]:
    """One run for each source and target.

    A source that is compiled once for each weight type gets a different type on each target.
    """
    variants: dict[tuple[Path, str], list[Job]] = defaultdict(list)
    for job in _device_compilations():
        target = re.search(r"sm_\d+", " ".join(job.flags))
        if target and job.source in sources:
            variants[job.source, target[0]].append(job)
    chosen = (variants[key] for key in sorted(variants) if key[1] in DEVICE_TARGETS)
    for turn, jobs in enumerate(chosen):
        yield jobs[turn % len(jobs)]


def _device_compilations() -> Iterator[Job]:
    # They are custom commands, which CMake leaves out of compile_commands.json.
    listing = subprocess.check_output([layout.tool("ninja"), "-C", layout.BUILD, "-t", "compdb"])
    commands = {step["command"] for step in json.loads(listing)}
    for command in sorted(itertools.chain.from_iterable(c.split(" && ") for c in commands)):
        if "--cuda-device-only" not in command:
            continue
        words = iter(shlex.split(command)[1:])
        flags, source = [], Path()
        for word in words:
            if word in ("-o", "-MF", "-MT"):
                next(words)
            elif word.endswith(".cu"):
                source = (layout.BUILD / word).resolve()
            elif word not in ("-S", "-MD", "-MMD"):
                flags.append(word)
        yield Job(source, tuple(flags))
