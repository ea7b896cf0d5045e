"""The packages, as `make package` writes them, and hosts that were installed apart from ours."""

import sys

import pytest

pytest.register_assert_rewrite("tests.system.install.elsewhere")

from tests.support.process import run  # noqa: E402
from tools import layout  # noqa: E402
from tools.setup import conda, pins  # noqa: E402


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "tools.package", "--output", folder, cwd=layout.ROOT)
    return folder


@pytest.fixture(scope="session")
def tarball(dist):
    (path,) = dist.glob("*.tar.gz")
    return path


@pytest.fixture(scope="session")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def unpacked(tarball, tmp_path_factory):
    """The tarball's top folder, moved after it was unpacked."""
    folder = tmp_path_factory.mktemp("tarball")
    run("tar", "-xf", tarball, "-C", folder)
    (top,) = folder.iterdir()
    return top.rename(folder / "Ada's old  cards")


@pytest.fixture(scope="session")
def other_llama(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("llama") / "prefix"
    conda.install(prefix, pins.LLAMA_CONDA)
    return prefix
