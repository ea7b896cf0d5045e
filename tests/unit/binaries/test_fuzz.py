"""libFuzzer on the readers and the writer, under the address and undefined-behaviour sanitizers."""

import os
import re
import zipfile

import pytest

from tests.support.process import run
from tests.unit.binaries.samples import cubin_entry, fatbin, library, ptx, ptx_entry
from tools import layout

PARTS = ["compression", "elf", "fatbin", "mend", "ptx", "scan", "verdict", "zip"]
SOURCES = [
    *(f"src/binaries/{part}.cpp" for part in PARTS),
    *("src/base/elf.cpp", "src/base/files.cpp", "src/base/source.cpp", "src/cards/cards.cpp"),
    *("tests/unit/binaries/exercise.cpp", "tests/unit/binaries/fuzzer.cpp"),
]


def build_fuzzer(folder):
    unit = folder / "unit.cpp"
    unit.write_text("".join(f'#include "{layout.ROOT / source}"\n' for source in SOURCES))
    includes = [layout.ROOT / "src", layout.TOOLS / "include", layout.COMPRESSION / "include"]
    run(
        layout.tool("clang++"),
        *("-std=c++20", "-O1", "-gline-tables-only", "-DFMT_HEADER_ONLY", "-D_GLIBCXX_ASSERTIONS"),
        *("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"),
        *(f"-I{include}" for include in includes),
        unit,
        *(layout.COMPRESSION / "lib" / f"lib{name}.a" for name in ("lz4", "z", "zstd")),
        *(f"-Wl,-rpath,{layout.TOOLS / 'lib'}", "-o", folder / "fuzzer"),
        timeout=600,
    )
    return folder / "fuzzer"


def write_seeds(folder):
    code = fatbin(ptx_entry(), cubin_entry(80, "zstd")) + fatbin(ptx_entry(compression="none"))
    path = library(folder / "libk.so", code, "-s", "-Wl,-z,noseparate-code", "-lm")
    (folder / "text").write_bytes(ptx() + ptx(arch=35))
    for name in ("none", "lz4", "zstd"):
        entries = ptx_entry(compression=name), cubin_entry(52, name), ptx_entry("7.8", 80, name)
        (folder / name).write_bytes(fatbin(*entries) + fatbin(cubin_entry(70, name)))
    with zipfile.ZipFile(folder / "k.whl", "w") as wheel:
        wheel.write(path, "a", zipfile.ZIP_DEFLATED)
        wheel.writestr("b", code)


@pytest.mark.full
def test_fuzzer_finds_nothing(tmp_path, record_property):
    seconds = int(os.environ.get("FUZZ_SECONDS", "60"))
    write_seeds(tmp_path / "seeds")
    options = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=16384"]
    result = run(build_fuzzer(tmp_path), "seeds", *options, cwd=tmp_path, timeout=seconds + 120)
    runs = int(re.search(r"Done (\d+) runs", result.stderr)[1])
    record_property("inputs", runs)
    assert runs > 1000
