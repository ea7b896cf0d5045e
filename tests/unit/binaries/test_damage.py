"""Bad files each get a message, and the scan goes on."""

import ctypes
import json
import os
import struct
import subprocess
import zipfile

from tests.support.process import environment
from tests.unit.binaries.samples import PTX, entry, fatbin, library, ptx, ptx_entry, report
from tools import layout


def patched(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


def test_damaged_files_are_named_and_the_rest_is_read(tmp_path):
    code = fatbin(ptx_entry())
    good = library(tmp_path / "z-good.so", code).read_bytes()
    at = good.index(code)
    with zipfile.ZipFile(tmp_path / "sum.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("lib.so", good)
    archive = (tmp_path / "sum.whl").read_bytes()
    record = archive.index(b"PK\1\2")
    cases = {
        "stump.so": (good[:20], "cut short"),
        "cut.so": (good[: at + 100], "cut short"),
        "tail.so": (good[:-100], "cut short"),
        "magic.so": (patched(good, at, b"oops"), "corrupt fat binary"),
        "size.so": (patched(good, at + 8, b"\xff" * 8), "claims"),
        "entry.so": (patched(good, at + 24, struct.pack("<Q", 2**64 - 64)), "claims"),
        "empty-entry.so": (patched(good, at + 20, bytes(12)), "claims"),
        "lz4.so": (patched(good, at + 96, b"\x0f\xff\xff"), "LZ4"),
        "zstd.fatbin": (patched(fatbin(ptx_entry(compression="zstd")), 96, b"oops"), "zstd"),
        "huge.fatbin": (fatbin(entry(PTX, 70, ptx(), "7.8", "zstd", 2**40)), "limit of 256 MiB"),
        "many.fatbin": (fatbin() * 250_001, "limit of 250000"),
        "cut.whl": (archive[:200], "no directory"),
        "text.whl": (b"404 Not Found", "no zip archive"),
        "sum.whl": (patched(archive, record + 16, b"oops"), "checksum"),
        "long.whl": (patched(archive, record + 24, b"\0\0\0\x7f"), "cut short"),
    }
    for name, (data, _) in cases.items():
        (tmp_path / name).write_bytes(data)
    expected = {name: message for name, (_, message) in cases.items()}
    for name, target, message in [
        ("a", "b", "loop"),
        ("b", "a", "loop"),
        ("up", "..", "loop"),
        ("libgone.so", "nothing", "does not exist"),
    ]:
        (tmp_path / name).symlink_to(target)
        expected[name] = message
    (tmp_path / "alias.so").symlink_to("z-good.so")
    os.mkfifo(tmp_path / "pipe")
    expected |= {"pipe": "regular file", "absent": "No such file"}

    found = report("v100", "inspect", tmp_path, tmp_path / "pipe", tmp_path / "absent", status=1)
    messages = {}
    for problem in found["problems"]:
        name = problem["path"].removeprefix(f"{tmp_path}/").split("/")[0]
        messages.setdefault(name, problem["message"])
    assert messages.keys() == expected.keys()
    for name, message in expected.items():
        assert message in messages[name], name
    sound = [(file["path"], file["verdict"]) for file in found["files"] if not file["damaged"]]
    assert sound == [(str(tmp_path / "z-good.so"), "ptx-too-new")]


def test_unreadable_files_and_odd_names(tmp_path):
    def obey_permissions():
        for capability in (1, 2):  # root's rights to ignore them, dropped with PR_CAPBSET_DROP
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)

    (tmp_path / "closed").mkdir(mode=0)
    (tmp_path / "secret.so").touch(mode=0)
    (tmp_path / os.fsdecode(b"\xff\x1b.ptx")).write_bytes(ptx())
    command = [layout.OLDFLAME, "--emulate", "v100", "inspect", tmp_path]
    options = {"capture_output": True, "env": environment(), "preexec_fn": obey_permissions}
    found = json.loads(subprocess.run([*command, "--json"], **options).stdout)
    text = subprocess.run(command, **options)
    (tmp_path / "closed").chmod(0o700)
    assert [p["message"] for p in found["problems"]] == ["cannot be read: Permission denied"] * 2
    assert [file["verdict"] for file in found["files"]] == ["ptx-too-new"]
    assert b"secret.so cannot be read" in text.stderr
    assert b"\x1b" not in text.stdout
