"""conda-forge environments, made with whichever client the machine has or else with py-rattler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import List, Optional, Sequence

from tools import layout
from tools.setup import pins
from tools.setup.steps import Command, SetupError, call, forget, once, stamps_of

BOOTSTRAP = layout.ENV / "bootstrap"
RETRY = "Check the network and the free disk space, then run make again: it resumes."
GET_A_CLIENT = "put micromamba, mamba or conda on PATH"


def ensure(prefix: Path, name: str, specs: List[str], outdates: Sequence[str] = ()) -> None:
    """Installs `specs` unless they are in place. The steps in `outdates` must then run again."""

    def step() -> None:
        for other in outdates:
            forget(prefix, other)
        install(prefix, specs)

    _discard_if_unusable(prefix)
    once(prefix, f"{name}.conda", specs, step)


def _discard_if_unusable(prefix: Path) -> None:
    """Removes an environment that was cut off at birth, or that has moved since.

    Both are beyond repair: packages have their location written into them.
    """
    location = _location_file(prefix)
    moved = location.exists() and location.read_text() != str(prefix.resolve())
    if prefix.exists() and (moved or _creating_file(prefix).exists()):
        print(f"{prefix} {'has moved' if moved else 'is unfinished'}; making it anew", flush=True)
        _creating_file(prefix).touch()
        shutil.rmtree(prefix)


def install(prefix: Path, specs: List[str]) -> None:
    """Creates the environment, or brings it in line with `specs` where it stands."""
    exists = (prefix / "conda-meta").is_dir()
    if not exists:
        shutil.rmtree(prefix, ignore_errors=True)
        _creating_file(prefix).touch()
    client = _find_client()
    command: Command
    if client:
        verb = "install" if exists else "create"
        channel = ["--override-channels", "--channel", pins.CHANNEL]
        command = [client, verb, "--yes", "--quiet", "--prefix", prefix, *channel]
    else:
        _install_rattler()
        command = [sys.executable, "-m", "tools.setup.through_rattler", BOOTSTRAP, prefix]
    call([*command, *specs], RETRY, cwd=layout.ROOT)
    stamps_of(prefix).mkdir(exist_ok=True)
    _location_file(prefix).write_text(str(prefix.resolve()))
    if _creating_file(prefix).exists():
        _creating_file(prefix).unlink()


def _creating_file(prefix: Path) -> Path:
    # Beside the environment, because clients refuse to create one in a folder that holds files.
    return prefix.with_name(f"{prefix.name}.creating")


def _location_file(prefix: Path) -> Path:
    return stamps_of(prefix) / "location"


def _find_client() -> Optional[str]:
    # Where the client is a shell function, only these variables lead to its program.
    shell_hooks = [os.environ.get(name, "") for name in ("MAMBA_EXE", "CONDA_EXE")]
    candidates = filter(None, ["micromamba", "mamba", "conda", *shell_hooks])
    return next(filter(None, map(shutil.which, candidates)), None)


def _install_rattler() -> None:
    if sys.version_info < pins.RATTLER_NEEDS_PYTHON:
        needed = ".".join(map(str, pins.RATTLER_NEEDS_PYTHON))
        raise SetupError(
            f"there is no conda client, and Python {sys.version.split()[0]} is too old to do "
            f"without one.\nRun `make PYTHON=/path/to/python` with {needed} or newer, "
            f"or {GET_A_CLIENT}."
        )

    def fetch() -> None:
        shutil.rmtree(BOOTSTRAP, ignore_errors=True)
        options = ["--quiet", "--only-binary=:all:", "--target", str(BOOTSTRAP)]
        call([_python_with_pip(), "-m", "pip", "install", *options, pins.RATTLER], RETRY)

    once(BOOTSTRAP, "rattler", [pins.RATTLER], fetch)


def _python_with_pip() -> Path:
    def succeeds(*arguments: str) -> bool:
        quiet = subprocess.DEVNULL
        return subprocess.call([sys.executable, "-m", *arguments], stdout=quiet, stderr=quiet) == 0

    if succeeds("pip", "--version"):
        return Path(sys.executable)
    if succeeds("venv", str(BOOTSTRAP / "venv")):
        return BOOTSTRAP / "venv" / "bin" / "python"
    raise SetupError(
        f"there is no conda client, and {sys.executable} has neither pip nor venv to fetch one.\n"
        f"Install pip (the package python3-pip), or {GET_A_CLIENT}; micromamba is a single file "
        "and needs no root."
    )
