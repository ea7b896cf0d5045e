"""Files that are made once and then shared between test runs and parallel workers."""

import hashlib

from filelock import FileLock

from tools import layout
from tools.files import atomically

DIRECTORY = layout.BUILD / "tests" / "cache"


def cached(name, inputs, make):
    """The file that `make(path)` writes. It is made anew when the repr of `inputs` changes."""
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    path = DIRECTORY / f"{digest}-{name}"
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with atomically(path) as partial:
                make(partial)
    return path


def identity(path):
    """Stands for a file's contents among the inputs of another."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns
