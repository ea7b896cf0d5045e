"""Things that some machines cannot have: a test that needs one is skipped, but never in CI."""

import pytest

from tools import layout
from tools.models.fetch import FetchError
from tools.onnx_models.files import python_path
from tools.setup.steps import in_ci


def unavailable(reason):
    if in_ci():
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def installed(prefix, program):
    """A program of one of the environments under .env/."""
    path = prefix / "bin" / program
    if not path.exists():
        unavailable(f"{path} is missing; `make test` or `make test-full` installs it")
    return path


def onnx_runtime_variables(release):
    """What lets the tools' Python import it."""
    if not (layout.ONNX_RUNTIMES / release).exists():
        unavailable("ONNX Runtime is missing; `make test` or `make test-full` installs it")
    return {"PYTHONPATH": python_path(release), "ORT_DISABLE_TELEMETRY": "1"}


def fetched(get, *arguments):
    """What `get` downloads."""
    try:
        return get(*arguments)
    except FetchError as error:
        return unavailable(str(error))


def debian_file(name):
    path = layout.DEBIAN / name
    if not path.exists():
        unavailable(f"{path} is missing; `make test` unpacks it on Debian only")
    return path
