"""What a shipped binary may need of its machine."""

import re

from tests.support.process import run
from tools import layout

EMULATOR = layout.LIBRARIES / "liboldflame-emulator.so"
CORE = layout.LIBRARIES / "liboldflame-core.so"

GLIBC = {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
LOADER = "ld-linux-x86-64.so.2"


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


def assert_needs_no_library_but_glibc_and_the_hosts(binary):
    dynamic = inspect("readelf", "--dynamic", binary)
    needed = set(re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic))
    allowed = GLIBC | {LOADER}
    if binary.name == CORE.name or is_adapter(binary):
        allowed |= {"libgcc_s.so.1"}
    if is_adapter(binary):
        allowed |= {CORE.name, "libstdc++.so.6", "libc10.so", "libtorch_cpu.so"}
    assert {"libc.so.6"} <= needed <= allowed


def assert_searches_no_folder_of_the_build_machine(binary):
    """Such a folder would be searched first for the driver, on every user's machine."""
    dynamic = inspect("readelf", "--dynamic", binary)
    folders = re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", dynamic)
    assert folders == (["$ORIGIN"] if is_adapter(binary) else [])


def assert_needs_no_glibc_after_2_17(binary):
    versions = re.findall(r"Name: GLIBC_(\S+)", inspect("readelf", "--version-info", binary))
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 17)


def assert_needs_no_cxx_runtime_after_gcc_8(binary):
    listing = inspect("readelf", "--version-info", binary)
    for name, newest in (("GLIBCXX", (3, 4, 25)), ("CXXABI", (1, 3, 11))):
        for version in re.findall(rf"Name: {name}_([\d.]+)", listing):
            assert tuple(map(int, version.split("."))) <= newest, f"{name}_{version}"


PORTABILITY_CHECKS = (
    assert_needs_no_library_but_glibc_and_the_hosts,
    assert_searches_no_folder_of_the_build_machine,
    assert_needs_no_glibc_after_2_17,
    assert_needs_no_cxx_runtime_after_gcc_8,
)
