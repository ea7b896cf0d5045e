"""What every installation step shares: running a command, and remembering that it was done."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Callable, Dict, Optional, Sequence, Union

Command = Sequence[Union[str, Path]]

# Each of these would send packages elsewhere than into the environment we name.
MISLEADING_VARIABLES = ("PIP_PREFIX", "PIP_ROOT", "PIP_TARGET", "PYTHONHOME", "PYTHONPATH")


class SetupError(Exception):
    pass


def in_ci() -> bool:
    return os.environ.get("CI") == "true"


def environment() -> Dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in MISLEADING_VARIABLES}
    env.update(PIP_USER="0", PIP_REQUIRE_VIRTUALENV="0", PIP_ROOT_USER_ACTION="ignore")
    return env


def call(
    command: Command,
    remedy: str,
    cwd: Optional[Path] = None,
    variables: Optional[Dict[str, str]] = None,
) -> None:
    words = [str(word) for word in command]
    env = {**environment(), **(variables or {})}
    try:
        subprocess.run(words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, check=True)
    except subprocess.CalledProcessError as error:
        raise SetupError(
            f"`{' '.join(words)}` failed with status {error.returncode}.\n{remedy}"
        ) from error
    except OSError as error:
        raise SetupError(f"cannot run {words[0]}: {error.strerror}.\n{remedy}") from error


def stamps_of(directory: Path) -> Path:
    """Stamps lie inside what they describe, so deleting it deletes them."""
    return directory / ".installed"


def forget(directory: Path, name: str) -> None:
    with suppress(FileNotFoundError):
        (stamps_of(directory) / name).unlink()


def once(directory: Path, name: str, pins: Sequence[str], install: Callable[[], None]) -> None:
    """Calls `install`, unless it has already run to its end with these pins."""
    stamp = stamps_of(directory) / name
    text = "".join(f"{pin}\n" for pin in pins)
    if stamp.exists() and stamp.read_text() == text:
        return
    forget(directory, name)
    print(f"Installing in {directory}: {', '.join(pins)}", flush=True)
    install()
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.write_text(text)
