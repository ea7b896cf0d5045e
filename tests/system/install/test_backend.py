"""What pip asks of the repository before a build, and the builds that are refused at once."""

import json
import shutil
import sys
import tarfile

import pytest

from tests.support.process import oldflame, run
from tools import layout
from tools.package import backend


@pytest.fixture
def clone(tmp_path):
    """Enough of the repository for the backend to start. With no Makefile, it cannot build."""
    folder = tmp_path / "clone"
    shutil.copytree(layout.ROOT / "tools", folder / "tools")
    (folder / "python").mkdir()
    for name in ("pyproject.toml", "CMakeLists.txt", "README.md", "python/entry_points.txt"):
        shutil.copy(layout.ROOT / name, folder / name)
    return folder


def test_pip_learns_the_version_with_no_build_and_no_download(clone):
    words = ("install", "--no-index", "--dry-run", "--ignore-installed", "--quiet", "--report", "-")
    (item,) = json.loads(run(sys.executable, "-m", "pip", *words, clone).stdout)["install"]
    assert oldflame("--version").stdout == "{name} {version}\n".format(**item["metadata"])
    assert not (clone / ".env").exists()


@pytest.mark.parametrize(
    ("folder", "settings", "env", "phrase"),
    [
        ("a b", None, {}, "has a space in its path. pip builds a repository under TMPDIR"),
        ("plain", None, {"PATH": "/nonexistent"}, "make is not on PATH"),
        ("plain", {"adapters": "some"}, {}, "adapters=installed|all|none"),
        ("plain", {"adaptors": "all"}, {}, "adapters=installed|all|none"),
        ("plain", None, {}, "the build failed"),
    ],
)
def test_a_build_that_cannot_work_says_why(clone, folder, settings, env, phrase):
    code = f"from tools.package import backend; backend.build_wheel('dist', {settings})"
    moved = clone.rename(clone.with_name(folder))
    result = run(sys.executable, "-S", "-c", code, cwd=moved, env=env, check=False)
    assert result.returncode == 1
    assert phrase in result.stderr.splitlines()[-1]


@pytest.mark.full
def test_a_source_archive_holds_the_sources_alone(tmp_path):
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as archive:
        tops = {name.split("/")[1] for name in archive.getnames()}
    assert {"PKG-INFO", "pyproject.toml", "Makefile", "src"} <= tops
    assert not {".env", "build", ".git"} & tops
