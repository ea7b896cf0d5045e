"""`attach ollama` and `detach ollama`, always on a tree that stands for a system."""

import itertools
import json
import os
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.interruption import Interrupter
from tests.support.launching import K80, PLUG_IN, assert_refused
from tests.support.ollama_server import settings_in, snapshot
from tests.support.process import environment, oldflame, run
from tools import layout

LIBRARIES = "usr/local/lib/ollama"
FOLDER = f"{LIBRARIES}/oldflame"
UNIT = "etc/systemd/system/ollama.service"
DROP_IN = f"{UNIT}.d/oldflame.conf"
NOBODY = 65534


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install_ollama(prefix):
    for name in ("bin/ollama", "lib/ollama/libggml-base.so.0", "lib/ollama/v12/libggml-cuda.so"):
        write(prefix / name, f"Ollama's {name}")


def make_system(root):
    install_ollama(root / "usr/local")
    write(root / UNIT, "[Service]\nExecStart=/usr/local/bin/ollama serve\nUser=ollama\n")
    return root


@pytest.fixture
def root(tmp_path):
    return make_system(tmp_path / "a 'root' $HOME %h")


def do(verb, root, *options, **how):
    return oldflame(*K80, verb, "ollama", "--root", root, *options, **how)


def report(verb, root, *options):
    return json.loads(do(verb, root, "--json", *options, check=False).stdout)


def test_attach_only_adds_and_detach_restores_every_byte(root):
    before = snapshot(root)
    words = (layout.OLDFLAME, *K80, "attach", "ollama", "--root", root)
    told = run("sh", "-c", 'umask 077 && exec "$@"', "sh", *words).stdout
    assert "systemctl daemon-reload" in told
    assert "again after each upgrade" in told
    attached = snapshot(root)
    assert attached.items() > before.items()
    added = {name: mode for name, (mode, _) in attached.items() if name not in before}
    assert set(added.values()) == {stat.S_IFDIR | 0o755, stat.S_IFREG | 0o644}
    assert (root / FOLDER / "libggml-cuda.so").read_bytes() == PLUG_IN.read_bytes()
    assert settings_in(root / DROP_IN) == {
        "OLLAMA_LLM_LIBRARY": "oldflame",
        "OLLAMA_FLASH_ATTENTION": "1",
        "OLDFLAME_EXCLUSIVE": "1",
        "OLDFLAME_EMULATE": "k80",
    }

    assert report("attach", root) == {
        "changed": False,
        "folder": str(root / FOLDER),
        "drop_in": str(root / DROP_IN),
        "settings": settings_in(root / DROP_IN),
        "warnings": [],
        "problems": [],
    }
    assert snapshot(root) == attached
    for changed in (True, False):
        assert report("detach", root)["changed"] is changed
        assert snapshot(root) == before


def test_attaching_again_replaces_our_own_files(root, tmp_path):
    do("attach", root)
    (root / FOLDER / "libggml-cuda.so").write_text("an older Oldflame")
    (tmp_path / "libcuda.so.1").touch()
    result = oldflame("attach", "ollama", "--root", root, env={"LD_LIBRARY_PATH": tmp_path})
    assert "warning: no usable NVIDIA driver" in result.stderr
    assert (root / FOLDER / "libggml-cuda.so").read_bytes() == PLUG_IN.read_bytes()
    assert not list((root / FOLDER).glob("*emulator*"))
    assert "OLDFLAME_EMULATE" not in settings_in(root / DROP_IN)


@pytest.mark.parametrize("kept", [None, "override.conf"])
def test_a_drop_in_folder_that_was_there_stays(kept, root):
    (root / DROP_IN).parent.mkdir()
    if kept:
        write((root / DROP_IN).with_name(kept), "[Service]\nEnvironment=OLLAMA_DEBUG=1\n")
    before = snapshot(root)
    do("attach", root)
    do("detach", root)
    assert snapshot(root) == before


def test_a_distributions_package(tmp_path):
    install_ollama(tmp_path / "usr")
    write(tmp_path / "usr/lib/ollama/libggml-cuda.so", "the package's")
    write(tmp_path / "usr/lib/systemd/system/ollama.service", "ExecStart=/usr/bin/ollama serve")
    before = snapshot(tmp_path)
    (warning,) = report("attach", tmp_path)["warnings"]
    assert "usr/lib/ollama/libggml-cuda.so' whatever its settings" in warning
    assert (tmp_path / DROP_IN).exists()
    do("detach", tmp_path)
    assert snapshot(tmp_path) == before


def test_the_service_says_which_ollama_is_meant(root):
    install_ollama(root / "opt/my ollama")
    write(
        root / f"{UNIT}.d/override.conf", 'ExecStart=\nExecStart="/opt/my ollama/bin/ollama" serve'
    )
    assert report("attach", root)["folder"] == str(root / "opt/my ollama/lib/ollama/oldflame")


def test_an_ollama_that_the_service_does_not_run(root):
    install_ollama(root / "opt")
    do("attach", root)
    before = snapshot(root)
    told = do("attach", root, "--program", "/opt/bin/ollama").stdout
    assert "No systemd service runs this Ollama" in told
    assert "OLLAMA_LLM_LIBRARY=oldflame" in told
    assert (root / "opt/lib/ollama/oldflame").is_dir()
    do("detach", root, "--program", "/opt/bin/ollama")
    assert snapshot(root) == before


def test_after_an_upgrade(root):
    before = snapshot(root)
    do("attach", root)
    attached = snapshot(root)
    shutil.rmtree(root / LIBRARIES)
    assert_refused(do("attach", root, check=False), "has no libggml-base.so")
    install_ollama(root / "usr/local")
    assert report("attach", root)["changed"]
    assert snapshot(root) == attached
    shutil.rmtree(root / "usr/local")
    do("detach", root)
    install_ollama(root / "usr/local")
    assert snapshot(root) == before


@pytest.mark.parametrize("name", [f"{FOLDER}/libggml-cuda.so", FOLDER, DROP_IN])
def test_what_is_not_ours_is_neither_overwritten_nor_removed(name, root):
    write(root / name, "someone else's")
    before = snapshot(root)
    assert_refused(do("attach", root, check=False), "is not Oldflame's. Move it away")
    assert "nothing was changed" in do("detach", root).stdout
    assert snapshot(root) == before


@pytest.mark.parametrize("verb", ["attach", "detach"])
def test_edits_to_the_drop_in_are_not_lost(verb, root):
    do("attach", root)
    write(root / DROP_IN, (root / DROP_IN).read_text().replace("ATTENTION=1", "ATTENTION=0"))
    before = snapshot(root)
    assert_refused(do(verb, root, check=False), "has been edited", "systemctl edit ollama")
    assert snapshot(root) == before


def test_a_file_that_was_put_in_our_folder_stays(root):
    do("attach", root)
    write(root / FOLDER / "notes", "mine")
    assert "holds files that are not Oldflame's" in do("detach", root).stderr
    assert (root / FOLDER / "notes").read_text() == "mine"
    assert not list((root / FOLDER).glob("*.so"))


@pytest.mark.parametrize("verb", ["attach", "detach"])
@pytest.mark.parametrize("like_nfs", [False, True])
def test_a_kill_at_any_step_blocks_neither_command(verb, like_nfs, root, tmp_path):
    interrupter = Interrupter(tmp_path / "interrupter")
    before = snapshot(root / LIBRARIES)
    do("attach", root)
    attached = snapshot(root / LIBRARIES)
    for step in itertools.count(1):
        if verb == "attach":
            do("detach", root)
        result = do(verb, root, env=interrupter.at(step, signal.SIGKILL, like_nfs), check=False)
        if result.returncode == 0:
            break
        assert result.returncode == -signal.SIGKILL
        do("attach", root)
        assert snapshot(root / LIBRARIES) == attached
        assert (root / DROP_IN).exists()
    assert step > 5
    do("detach", root)
    assert snapshot(root / LIBRARIES) == before


def test_a_link_out_of_the_root_is_not_followed(root, tmp_path):
    install_ollama(tmp_path / "outside")
    (root / "usr/local/bin/ollama").unlink()
    (root / "usr/local/bin/ollama").symlink_to(tmp_path / "outside/bin/ollama")
    before = snapshot(tmp_path)
    assert_refused(do("attach", root, check=False), "lies outside")
    assert snapshot(tmp_path) == before


def test_no_ollama(tmp_path):
    assert_refused(do("attach", tmp_path, check=False), "was not found", "--program")
    assert "was not found" in report("attach", tmp_path)["problems"][0]
    assert list(tmp_path.iterdir()) == []


def test_wrong_usage(root):
    assert_refused(oldflame("attach", "vllm", "--root", root, check=False), "ollama", status=2)
    assert_refused(do("attach", root / "gone", check=False), "is not a folder", status=2)


@pytest.mark.parametrize("closed", [LIBRARIES, "etc/systemd/system"])
def test_without_root_it_says_so_and_leaves_nothing(closed):
    # Another user could reach neither pytest's folders nor, perhaps, the checkout.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        root = make_system(folder / "root")
        shutil.copytree(layout.LIBRARIES, folder / "lib" / "oldflame")
        (folder / "bin").mkdir()
        program = shutil.copy(layout.OLDFLAME, folder / "bin")
        user = NOBODY if os.geteuid() == 0 else None
        for path in (folder, *folder.rglob("*")) if user else ():
            os.chown(path, user, user)
        (root / closed).chmod(0o555)
        before = snapshot(root)
        command = (program, *K80, "attach", "ollama", "--root", root)
        result = subprocess.run(
            command, user=user, env=environment(), capture_output=True, text=True
        )
        assert_refused(result, "Permission denied", "This needs root", "sudo")
        assert snapshot(root) == before
