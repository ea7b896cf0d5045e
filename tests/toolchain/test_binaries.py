"""What users receive runs on CentOS 7 and on any x86-64 processor, and is a quiet guest."""

import re

import pytest

from scripts import layout
from tests.support.process import run

PLUG_IN = layout.LIBRARIES / "libggml-oldflame.so"
EMULATOR = layout.LIBRARIES / "liboldflame-emulator.so"

GLIBC = {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
LOADER = "ld-linux-x86-64.so.2"

every_binary = pytest.mark.parametrize(
    "binary",
    sorted({layout.OLDFLAME, PLUG_IN, EMULATOR, *layout.LIBRARIES.glob("*.so")}),
    ids=lambda path: path.name,
)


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
    assert len(functions) > 100
    return {name for name, code in functions if "\tv" in code}


@every_binary
def test_needs_no_library_but_glibc(binary):
    dynamic = inspect("readelf", "--dynamic", binary)
    needed = set(re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic))
    assert {"libc.so.6"} <= needed <= GLIBC | {LOADER}


@every_binary
def test_searches_no_folder_of_the_build_machine(binary):
    """Such a folder would be searched first for the driver, on every user's machine."""
    assert re.findall(r"\((?:RPATH|RUNPATH)\).*", inspect("readelf", "--dynamic", binary)) == []


@every_binary
def test_needs_no_glibc_after_2_17(binary):
    versions = re.findall(r"Name: GLIBC_(\S+)", inspect("readelf", "--version-info", binary))
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 17)


@every_binary
def test_has_no_avx_outside_the_emulators_dispatched_code(binary):
    functions = functions_with_avx(binary)
    if binary == EMULATOR:
        assert functions, "the emulator should have AVX2 code for the processors that run it"
        functions = {name for name in functions if "avx2" not in name.lower()}
    assert functions == set()


def test_the_plug_in_exports_only_its_entry_points():
    assert exports_of(PLUG_IN) == {"ggml_backend_init", "ggml_backend_score"}


def test_the_emulator_exports_only_the_drivers_calls_and_its_own():
    exports = exports_of(EMULATOR)
    assert "cuInit" in exports
    assert {name for name in exports if not name.startswith(("cu", "oldflameEmulator"))} == set()
