"""The tarball's binaries under qemu-user, on processors from before AVX."""

import json
import signal

import pytest

from tests.support.card import assert_only_the_card_computed
from tests.support.dependencies import fetched, unavailable
from tests.support.launching import complete
from tests.support.models import quantised
from tests.support.onnx_limits import LIMITS
from tests.support.process import environment, run
from tools import layout
from tools.models import fetch
from tools.onnx_models import files
from tools.server import serving

pytestmark = pytest.mark.full

SYSROOT = layout.TOOLS / "x86_64-conda-linux-gnu" / "sysroot"
ON_GLIBC_2_17 = ("-L", SYSROOT, "-E", f"LD_LIBRARY_PATH={SYSROOT / 'lib64'}")
ONLY_SSE3 = "qemu64"
# For the hosts' own sake.
ONLY_SSE4 = "Nehalem"
# Its integer arithmetic is the least slow to emulate twice over.
P40 = ("--emulate", "p40")
CONTROL = r"""
#include <gnu/libc-version.h>
#include <unistd.h>
#include <cstring>
int main() {
  const char* version = gnu_get_libc_version();
  if (write(1, version, std::strlen(version)) > 0) asm volatile("vzeroupper");
}
"""


def on(processor, *words):
    if not layout.QEMU.exists():
        unavailable(f"{layout.QEMU} is missing; `make test-full` unpacks it on Debian only")
    return (layout.QEMU, "-cpu", processor, *words)


def launcher(unpacked, stats):
    """qemu does not follow a program into its children, so the command needs its own."""
    own = on(ONLY_SSE3, unpacked / "bin" / "oldflame")
    return (*own, *P40, "run", "--strict", "--stats", stats, "--")


def test_the_old_system_is_what_it_claims(tmp_path):
    (tmp_path / "control.cpp").write_text(CONTROL)
    run(layout.tool("x86_64-conda-linux-gnu-g++"), "control.cpp", "-o", "control", cwd=tmp_path)
    run(*on("max", "control"), cwd=tmp_path)
    for processor in (ONLY_SSE3, ONLY_SSE4):
        result = run(*on(processor, *ON_GLIBC_2_17, "control"), cwd=tmp_path, check=False)
        assert (result.stdout, result.returncode) == ("2.17", -signal.SIGILL)


def test_the_command_checks_its_kernels(unpacked):
    command = on(ONLY_SSE3, *ON_GLIBC_2_17, unpacked / "bin" / "oldflame")
    report = json.loads(run(*command, *P40, "selftest", "--quick", "--json", timeout=900).stdout)
    assert report["passed"]
    assert sum(check["launches"] for check in report["devices"][0]["checks"]) > 0


def test_llama_cpp_runs_a_real_model(unpacked, tmp_path):
    model = quantised(fetched(fetch.real_model), "Q8_0")
    server = (layout.llama_tool("llama-server"), "-m", model, "-t", 1, "-c", 256, "--no-warmup")

    def answer(*command):
        with serving([str(word) for word in command], tmp_path / "log", environment()) as running:
            return complete(running, "United States", 2, timeout=1800)

    stats = tmp_path / "stats.json"
    text = answer(*launcher(unpacked, stats), *on(ONLY_SSE4, *ON_GLIBC_2_17, *server))
    assert text.strip()
    assert text == answer(*server, "--device", "none")
    assert_only_the_card_computed(stats)


def test_the_onnx_runtime_plug_in_loads_on_the_old_glibc(unpacked):
    """ONNX Runtime's own wheel does not, so every symbol is bound here without it."""
    plug_in = unpacked / "lib" / "oldflame" / "libonnxruntime-oldflame.so"
    code = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_NOW).CreateEpFactories; "
    code += "print(os.confstr('CS_GNU_LIBC_VERSION'))"
    python = on(ONLY_SSE3, *ON_GLIBC_2_17, layout.tool("python"), "-I", "-S")
    env = {"LD_PRELOAD": layout.TOOLS / "lib" / "libstdc++.so.6"}
    assert run(*python, "-c", code, plug_in, env=env).stdout == "glibc 2.17\n"


def test_onnx_runtime_runs_a_real_model(unpacked, tmp_path):
    fetched(files.model_file, "minilm-int8")
    stats = tmp_path / "stats.json"
    measure = (layout.tool("python"), "-s", "-m", "tools.onnx_models.measure", "minilm-int8")
    env = {"PYTHONPATH": files.python_path("oldest")}
    result = run(*launcher(unpacked, stats), *on(ONLY_SSE4, *measure), env=env, timeout=1800)
    assert json.loads(result.stdout)["error"] <= LIMITS["minilm-int8"][1]
    assert_only_the_card_computed(stats)
