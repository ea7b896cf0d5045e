"""Runs clang-tidy on host and device code, with the flags that the build gives it."""

import itertools
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools import layout

# Between them these take every branch on the architecture but a few lines for sm_30.
DEVICE_TARGETS = ("sm_35", "sm_60", "sm_61", "sm_70")
# Every kernel includes these, so the kernels with branches of their own cover theirs.
COMMON_DEVICE_HEADERS = ("primitives.cuh", "addressing.hpp")
# The build knows these sources only once `make device-plugin` has installed their headers.
NEEDS_GRPC = layout.ROOT / "src" / "kubernetes" / "plugin"
# Host code is built by GCC, whose warnings are the ones that count.
COMMON_FLAGS = ("--quiet", "--extra-arg=-w")


def _passes(*arguments: str | Path) -> bool:
    command = [str(word) for word in (layout.tool("clang-tidy"), *COMMON_FLAGS, *arguments)]
    result = subprocess.run(command, cwd=layout.BUILD, capture_output=True, text=True)
    if result.returncode != 0:
        print(f"{shlex.join(command)}\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


@dataclass(frozen=True)
class HostJob:
    """A source, or a unit that includes all the sources of a target."""

    source: Path
    step: dict[str, str] | None = None  # as in compile_commands.json; guessed if there is none

    def run(self) -> bool:
        if not self.step:
            return _passes(self.source, "-p", layout.BUILD)
        command = self.step["command"].replace(self.step["file"], str(self.source))
        step = self.step | {"file": str(self.source), "command": command}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "compile_commands.json").write_text(json.dumps([step]))
            return _passes(self.source, "-p", folder)


@dataclass(frozen=True)
class DeviceJob:
    source: Path
    flags: tuple[str, ...]

    def run(self) -> bool:
        return _passes(self.source, "--", *self.flags)


def check(sources: list[Path]) -> bool:
    """Headers are checked through the sources that include them."""
    jobs: list[HostJob | DeviceJob] = [
        *_host_jobs({source for source in sources if source.suffix == ".cpp"}),
        *_device_jobs({source for source in sources if source.suffix == ".cu"}),
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(lambda job: job.run(), jobs)))


def _included_by(file: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)
    return [(file.parent / name).resolve() for name in names]


def _host_jobs(sources: set[Path]) -> Iterator[HostJob]:
    """One run for a unit whose sources are all asked for; otherwise one for each source."""
    unseen = set(sources)
    for step in json.loads((layout.BUILD / "compile_commands.json").read_text()):
        file = Path(step["file"])
        members = set(_included_by(file)) if file.parent.name == "Unity" else {file.resolve()}
        if members <= sources:
            yield HostJob(file, step)
        else:
            yield from (HostJob(member, step) for member in sorted(members & unseen))
        unseen -= members
    yield from (HostJob(source) for source in sorted(unseen) if source.parent != NEEDS_GRPC)


@cache
def _depends_on_target(file: Path) -> bool:
    if file.name in COMMON_DEVICE_HEADERS or not file.exists():
        return False
    asks = re.search(r"\b(kTarget|__CUDA_ARCH__)\b", file.read_text())
    return bool(asks) or any(map(_depends_on_target, _included_by(file)))


def _device_jobs(sources: set[Path]) -> Iterator[DeviceJob]:
    """One run for each source, or one for each target if the source tells them apart.

    A source that is compiled once for each weight type gets a different type on each target.
    """
    variants: dict[tuple[Path, str], list[DeviceJob]] = defaultdict(list)
    for job in _device_compilations():
        target = re.search(r"sm_\d+", " ".join(job.flags))
        if target and job.source in sources:
            variants[job.source, target[0]].append(job)
    # A portable module may be compiled for sm_30 alone.
    covered = {source for source, target in variants if target in DEVICE_TARGETS}
    done = set()
    chosen = [key for key in sorted(variants) if key[1] in DEVICE_TARGETS or key[0] not in covered]
    for turn, (source, target_name) in enumerate(chosen):
        jobs = variants[source, target_name]
        if source not in done or len(jobs) > 1 or _depends_on_target(source):
            yield jobs[turn % len(jobs)]
        done.add(source)


def _device_compilations() -> Iterator[DeviceJob]:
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
        yield DeviceJob(source, tuple(flags))
