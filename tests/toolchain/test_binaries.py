"""What users receive runs on CentOS 7 and on any x86-64 processor, and is a quiet guest."""

import re

import pytest

from tests.support.process import run
from tools import layout

PLUG_IN = layout.LIBRARIES / "libggml-oldflame.so"
EMULATOR = layout.LIBRARIES / "liboldflame-emulator.so"
CORE = layout.LIBRARIES / "liboldflame-core.so"

GLIBC = {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
LOADER = "ld-linux-x86-64.so.2"

every_binary = pytest.mark.parametrize(
    "binary",
    sorted({layout.OLDFLAME, PLUG_IN, EMULATOR, *layout.LIBRARIES.glob("*.so")}),
    ids=lambda path: path.name,
)


def is_adapter(binary):
    """It lives in a C++ host, and shares exceptions with it and with the core library."""
    return binary.name.startswith(("liboldflame-torch", "libonnxruntime-oldflame"))


def inspect(tool, *arguments):
    return run(
        layout.tool(f"x86_64-conda-linux-gnu-{tool}"), *arguments, env={"LC_ALL": "C"}
    ).stdout


def exports_of(library):
    listing = inspect("nm", "--dynamic", "--defined-only", "--just-symbols", library)
    return set(listing.split())


def functions_with_avx(binary):
    """By mangled name. Every AVX instruction's mnemonic starts with v, and no other that we use."""
    listing = inspect("objdump", "--disassemble", "--no-show-raw-insn", "--no-addresses", binary)
    functions = re.findall(r"^<(\S+)>:\n((?:.+\n)*)", listing, re.MULTILINE)
    assert "\tret" in listing
    assert functions
    return {name for name, code in functions if "\tv" in code}


@every_binary
def test_needs_no_library_but_glibc_and_the_hosts(binary):
    dynamic = inspect("readelf", "--dynamic", binary)
    needed = set(re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic))
    allowed = GLIBC | {LOADER}
    if binary.name == CORE.name or is_adapter(binary):
        allowed |= {"libgcc_s.so.1"}
    if is_adapter(binary):
        allowed |= {CORE.name, "libstdc++.so.6", "libc10.so", "libtorch_cpu.so"}
    assert {"libc.so.6"} <= needed <= allowed


@every_binary
def test_searches_no_folder_of_the_build_machine(binary):
    """Such a folder would be searched first for the driver, on every user's machine."""
    dynamic = inspect("readelf", "--dynamic", binary)
    folders = re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", dynamic)
    assert folders == (["$ORIGIN"] if is_adapter(binary) else [])


@every_binary
def test_needs_no_glibc_after_2_17(binary):
    versions = re.findall(r"Name: GLIBC_(\S+)", inspect("readelf", "--version-info", binary))
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 17)


@every_binary
def test_needs_no_cxx_runtime_after_gcc_8(binary):
    listing = inspect("readelf", "--version-info", binary)
    for name, newest in (("GLIBCXX", (3, 4, 25)), ("CXXABI", (1, 3, 11))):
        for version in re.findall(rf"Name: {name}_([\d.]+)", listing):
            assert tuple(map(int, version.split("."))) <= newest, f"{name}_{version}"


@every_binary
def test_has_no_avx_outside_the_emulators_dispatched_code(binary):
    functions = functions_with_avx(binary)
    if binary == EMULATOR:
        assert functions, "the emulator should have AVX2 code for the processors that run it"
        functions = {name for name in functions if "avx2" not in name.lower()}
    assert functions == set()


def test_the_plug_in_exports_only_its_entry_points():
    assert exports_of(PLUG_IN) == {"ggml_backend_init", "ggml_backend_score"}


def test_the_onnx_runtime_provider_exports_only_its_entry_points():
    provider = layout.LIBRARIES / "libonnxruntime-oldflame.so"
    assert exports_of(provider) == {"CreateEpFactories", "ReleaseEpFactory"}


def test_the_emulator_exports_only_the_drivers_calls_and_its_own():
    exports = exports_of(EMULATOR)
    assert "cuInit" in exports
    assert {name for name in exports if not name.startswith(("cu", "oldflameEmulator"))} == set()
