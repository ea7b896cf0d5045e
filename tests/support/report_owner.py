"""A card's owner: a home, a PATH with only the hosts that a test puts there, and their report."""

import json
import os
import shutil
import subprocess

from tests.support.process import environment, run, write_program
from tools import layout

HOSTS = ("llama.cpp", "Ollama", "whisper.cpp", "PyTorch", "ONNX Runtime")


class Report(dict):
    """The JSON of a run, with its steps by name, its Markdown and how it ended."""

    def __init__(self, result, path):
        super().__init__(json.loads(result.stdout))
        self.steps = {step["name"]: step for step in self["steps"]}
        self.markdown = path.read_text()
        self.returncode, self.progress = result.returncode, result.stderr

    def statuses(self, *names):
        return [self.steps[name]["status"] for name in names]


def install_away_from_the_checkout(prefix):
    """In the checkout, the command would find every host under .env/."""
    (prefix / "bin").mkdir()
    (prefix / "lib").symlink_to(layout.LIBRARIES.parent)
    return shutil.copy(layout.OLDFLAME, prefix / "bin")


class Owner:
    def __init__(self, program, folder):
        self.program = program
        self.home, self.temporary = folder / "Ada Byron", folder / "temporary"
        self.bin = self.home / "hosts" / "bin"
        self.bin.mkdir(parents=True)
        self.temporary.mkdir()
        self.file = self.home / "oldflame-report.md"
        self.env = {
            "HOME": self.home,
            "TMPDIR": self.temporary,
            "PATH": self.bin,
            "PYTHONPATH": "",
            "XDG_CACHE_HOME": self.home / ".cache",
            "XDG_DATA_HOME": self.home / ".local",
            "OLDFLAME_SHARE_DIR": folder / "share",
            "OLDFLAME_EMULATE": "k80",
        }

    def add_to_path(self, *prefixes):
        folders = [self.env["PATH"], *(prefix / "bin" for prefix in prefixes)]
        self.env["PATH"] = os.pathsep.join(map(str, folders))

    def add_stand_in(self, name, script):
        """A shell script that passes for a program of ggml's."""
        (self.bin / "libggml-base.so").touch()
        write_program(self.bin / name, f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")

    def run(self, *options, timeout=600):
        command = (self.program, "report", *options)
        return run(*command, env=self.env, cwd=self.home, timeout=timeout, check=False)

    def report(self, *options, **how):
        return Report(self.run("--json", *options, **how), self.file)

    def start(self, *options):
        return subprocess.Popen(
            [self.program, "report", *options],
            env=environment(**self.env),
            cwd=self.home,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
