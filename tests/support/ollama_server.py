"""A private Ollama on a loopback port, and installations for it to run from."""

import json
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass

import ollama

from tests.support.launching import TEST_LIBRARIES
from tests.support.process import environment, run
from tools import layout
from tools.server import LOOPBACK, Server, free_port, listening

ENGINES = {"llama": {}, "go": {"OLLAMA_NEW_ENGINE": 1}}
GREEDY = {"temperature": 0, "repeat_penalty": 1, "num_thread": 1, "num_ctx": 256}
ON_THE_CPU = GREEDY | {"num_gpu": 0}


@dataclass(frozen=True)
class Ollama:
    server: Server
    client: ollama.Client

    def add(self, name, path, **details):
        self.client.create(name, files={path.name: self.client.create_blob(path)}, **details)

    def processors(self):
        """The PROCESSOR column of `ollama ps`."""
        env = {"OLLAMA_HOST": self.server.url, "HOME": self.server.log_path.parent}
        listing = run(layout.OLLAMA / "bin" / "ollama", "ps", env=env).stdout
        return re.findall(r"[\d%/]+ (?:CPU/GPU|CPU|GPU)", listing)

    def devices(self):
        """The fields of each device that Ollama chose as it started."""
        lines = re.findall(r'msg="inference compute" (.*)', self.server.log())
        fields = (re.findall(r'(\w+)=("[^"]*"|\S*)', line) for line in lines)
        return [{name: value.strip('"') for name, value in pairs} for pairs in fields]

    def engines(self):
        """Those that have been started for a model."""
        commands = re.findall(r'msg="starting runner" cmd="(.* --model .*)"', self.server.log())
        return ["go" if "--ollama-engine" in command else "llama" for command in commands]


@contextmanager
def serving(folder, *command, env=None):
    port = free_port()
    private = {
        "HOME": folder,
        "OLLAMA_MODELS": folder / "models",
        "OLLAMA_HOST": f"{LOOPBACK}:{port}",
        "OLLAMA_NO_CLOUD": 1,
    }
    words = [*map(str, command), "serve"]
    variables = environment(**private | (env or {}))
    with (
        listening(words, port, "/api/version", folder / "ollama.log", variables, 60) as server,
        ollama.Client(server.url, trust_env=False, timeout=1200) as client,
    ):
        yield Ollama(server, client)


def on_card(folder, program, cards="k80", env=None):
    """`oldflame run -- ollama serve`, with its statistics in the folder."""
    launcher = (layout.OLDFLAME, "--emulate", cards, "run", "--strict")
    return serving(folder, *launcher, "--stats", folder / "stats.json", "--", program, env=env)


def stats_in(folder):
    return json.loads((folder / "stats.json").read_text())


def install_copy(prefix):
    """The real Ollama under another prefix. Returns its program."""
    libraries = prefix / "lib" / "ollama"
    libraries.mkdir(parents=True)
    for path in (layout.OLLAMA / "lib").iterdir():
        if path.name != "ollama":
            (prefix / "lib" / path.name).symlink_to(path)
    for path in (layout.OLLAMA / "lib" / "ollama").iterdir():
        (libraries / path.name).symlink_to(path)
    (prefix / "bin").mkdir()
    return shutil.copy(layout.OLLAMA / "bin" / "ollama", prefix / "bin" / "ollama")


def bundle(prefix, path, library="libollama_decoy.so"):
    """Adds a decoy backend to an installation, at a path within its library folder."""
    target = prefix / "lib" / "ollama" / path
    target.parent.mkdir(exist_ok=True)
    target.symlink_to((TEST_LIBRARIES / library).resolve(strict=True))


def settings_in(drop_in):
    return dict(re.findall(r'^Environment="(\w+)=(.*)"$', drop_in.read_text(), re.MULTILINE))


def snapshot(root):
    """Every name under `root`, with its mode and its bytes or the target of its link."""

    def contents(path):
        if path.is_symlink():
            return path.readlink()
        return path.read_bytes() if path.is_file() else None

    return {os.path.relpath(p, root): (p.lstat().st_mode, contents(p)) for p in root.rglob("*")}
