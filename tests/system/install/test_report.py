"""The whole of `oldflame report`, from the unpacked tarball, with no network."""

import re
import shutil

import pytest

from tests.support.dependencies import unavailable
from tests.support.process import run
from tests.support.report_owner import HOSTS, Owner, Report
from tools import layout
from tools.onnx_models.files import python_path

pytestmark = pytest.mark.full

# In a network of its own, which has only loopback, and with the build and the sources covered.
OFFLINE = """
import fcntl, os, socket, struct, subprocess, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
mount, root, *command = sys.argv[1:]
for name in ("build", "python", "src"):
    subprocess.run([mount, "-t", "tmpfs", "none", f"{root}/{name}"], check=True)
os.execv(command[0], command)
"""


def offline(*command):
    unshare = (shutil.which("unshare"), "--map-root-user", "--mount", "--net")
    prefix = (*unshare, layout.tool("python"), "-I", "-c", OFFLINE, shutil.which("mount"))
    tried = run(*prefix, layout.ROOT, shutil.which("true"), check=False)
    if tried.returncode != 0:
        unavailable(f"this machine cannot hide the network: {tried.stderr}")
    return (*prefix, layout.ROOT, *command)


# PyTorch and ONNX Runtime are installed for different Pythons, and a report takes the first.
@pytest.mark.parametrize(
    ("card", "sets", "python", "absent"),
    [("v100@495", 5, layout.TORCH, "ONNX Runtime"), ("k80", 1, layout.TOOLS, "PyTorch")],
    ids=["torch", "onnx"],
)
def test_every_step_passes(unpacked, tmp_path, card, sets, python, absent):
    owner = Owner(unpacked / "bin" / "oldflame", tmp_path)
    owner.add_to_path(python, layout.LLAMA, layout.OLLAMA, layout.WHISPER)
    owner.env["OLDFLAME_EMULATE"] = card
    if python == layout.TOOLS:
        owner.env["PYTHONPATH"] = python_path("newest").removesuffix(f":{layout.ROOT}")
    command = offline(owner.program, "report", "--json")
    result = run(*command, env=owner.env, cwd=owner.home, timeout=3700, check=False)
    report = Report(result, owner.file)

    assert report.steps.pop(absent)["status"] == "not run"
    assert [step for step in report.steps.values() if step["status"] != "passed"] == []
    assert report.returncode == 0
    assert len([name for name in report.steps if name.startswith("selftest, ")]) == sets
    for host in set(HOSTS) - {absent}:
        assert re.search(r"; [1-9]\d+ kernel launches$", report.steps[host]["summary"])
    assert "prefill.layer" in report.markdown
    assert str(tmp_path) not in report.markdown
    assert len(report.markdown) < 65000
