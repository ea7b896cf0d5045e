"""A private machine: its own users, network, mounts and processes, which all end with it.

Its root is an unprivileged user outside, so a kubelet in it cannot change the machine's settings.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.dependencies import unavailable
from tests.support.process import run
from tools import layout

FIRST_USER = 1 << 30  # beyond those that useradd hands out
USERS = 65536
ENGINES = layout.ENGINES.resolve()
KUBERNETES = layout.KUBERNETES.resolve()
VARIABLES = {
    "PATH": f"{ENGINES}/usr/bin:{ENGINES}/usr/sbin:{KUBERNETES}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LD_LIBRARY_PATH": f"{ENGINES}/usr/lib/x86_64-linux-gnu",
    "XTABLES_LIBDIR": f"{ENGINES}/usr/lib/x86_64-linux-gnu/xtables",
    "HOME": "/var/lib/home",
    "TMPDIR": "/var/lib/tmp",
}


def not_tested(reason):
    unavailable(f"not tested: {reason}")


def eventually(condition, what, patience=60, explain=lambda: ""):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {patience} s for {what}\n{explain()}", pytrace=False)
        time.sleep(0.5)
    return value


class Sandbox:
    def __init__(self, folder, first_process):
        self.folder = folder
        self.variables = dict(VARIABLES)
        self._first_process = first_process
        self._daemons = []

    def outside(self, path):
        """Where we see a path under the sandbox's /var/lib."""
        return self.folder / Path(path).relative_to("/var")

    def write(self, path, content, mode=0o644):
        """`content` is text, a file to copy, or what JSON can hold."""
        file = self.outside(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, file)
        else:
            file.write_text(content if isinstance(content, str) else json.dumps(content))
        file.chmod(mode)
        for part in (file, *file.parents):
            if part.is_relative_to(self.folder):
                os.chown(part, FIRST_USER, FIRST_USER)
        return path

    def adopt(self, path):
        """Gives the sandbox's root a tree that we made."""
        run("chown", "-hR", f"{FIRST_USER}:{FIRST_USER}", self.outside(path))

    def _entering(self, command):
        enter = ["nsenter", f"--target={self._first_process}", "-U", "-n", "-m", "-p", "-i", "-u"]
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        return [*enter, "env", "-i", *variables, *map(str, command)]

    def run(self, *command, **options):
        return run(*self._entering(command), **options)

    def start(self, program, *arguments):
        """Starts a daemon, and returns its process id in the sandbox."""
        script = f'echo $$; exec "$@" >>/var/lib/logs/{program} 2>&1'
        command = self._entering(["sh", "-c", script, "sh", program, *arguments])
        daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        self._daemons.append(daemon)
        with daemon.stdout:
            return int(daemon.stdout.readline())

    def logs(self):
        tails = (
            f"== {log.name}\n{log.read_text(errors='replace')[-1500:]}"
            for log in self.outside("/var/lib/logs").iterdir()
        )
        return "\n".join(tails)

    def fetch(self, url, body=None, key=None):
        """The answer of a server in the sandbox's network, or None."""
        posting = ["-H", "Content-Type: application/json", "-d", json.dumps(body)] if body else []
        proof = ["-H", f"Authorization: Bearer {key}"] if key else []
        result = self.run("curl", "-sf", "--max-time", "100", *posting, *proof, url, check=False)
        return result.stdout if result.returncode == 0 else None

    def wait_for_daemons(self):
        for daemon in self._daemons:
            daemon.wait()


@contextmanager
def sandbox():
    if os.geteuid() != 0:
        not_tested("only root can give a private user namespace a range of users")
    if not (ENGINES / "usr/bin/podman").exists() or not (KUBERNETES / "bin/kubelet").exists():
        not_tested("`make test-full` unpacks podman and containerd on Debian 12 only")
    for program in ("nsenter", "ip", "curl"):
        if not shutil.which(program):
            not_tested(f"{program} is not installed")
    if any(not folder.stat().st_mode & 0o001 for folder in ENGINES.parents):
        not_tested(f"an unprivileged user cannot reach {ENGINES}")

    with tempfile.TemporaryDirectory(prefix="oldflame-sandbox-") as name:
        folder = Path(name)
        for part in ("sys", "lib/home", "lib/tmp", "lib/logs"):
            (folder / part).mkdir(parents=True)
        run("chown", "-R", f"{FIRST_USER}:{FIRST_USER}", folder)
        command = [sys.executable, "-I", Path(__file__).with_name("sandbox_init.py"), folder]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, text=True, bufsize=1, **pipes) as init:
            if not init.stdout.readline():
                not_tested(f"the machine refuses private namespaces: {init.stderr.read()}")
            for kind in ("uid", "gid"):
                Path(f"/proc/{init.pid}/{kind}_map").write_text(f"0 {FIRST_USER} {USERS}")
            init.stdin.write("mapped\n")
            first_process, state = sorted(init.stdout.readline().strip() for _ in range(2))
            if state != "ready":
                not_tested(f"the machine refuses private mounts: {init.stderr.read()}")
            made = Sandbox(folder, int(first_process))
            try:
                yield made
            finally:
                init.stdin.close()
                init.wait()
                made.wait_for_daemons()
