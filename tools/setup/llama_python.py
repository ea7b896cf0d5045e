"""llama-cpp-python, which has the newest ggml. PyPI has only its source, so this compiles it."""

import os
import shutil
from pathlib import Path

from tools import layout
from tools.setup import conda, pins
from tools.setup.steps import call, once

# Only the tests use it, on tiny models, so it is built for the least compile time.
CMAKE_OPTIONS = [
    "-DCMAKE_C_FLAGS_RELEASE=-O0",
    "-DCMAKE_CXX_FLAGS_RELEASE=-O0",
    "-DGGML_CPU_REPACK=OFF",
    "-DGGML_LLAMAFILE=OFF",
    "-DGGML_OPENMP=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAVA_BUILD=OFF",
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={Path(__file__).with_name('llama_library_only.cmake')}",
]


def install() -> None:
    # The options hold the checkout's path, so an environment that has moved is made anew.
    stamped = [*pins.LLAMA_PYTHON_PIP, pins.PYTHON, *CMAKE_OPTIONS]
    once(layout.LLAMA_PYTHON, "llama.pip", stamped, _build)


def _build() -> None:
    shutil.rmtree(layout.LLAMA_PYTHON, ignore_errors=True)
    call([layout.tool("python"), "-m", "venv", layout.LLAMA_PYTHON], conda.RETRY)
    print("Compiling it takes a few minutes.", flush=True)
    variables = {
        "PATH": f"{layout.TOOLS / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "CC": str(layout.tool("x86_64-conda-linux-gnu-gcc")),
        "CXX": str(layout.tool("x86_64-conda-linux-gnu-g++")),
        "CMAKE_ARGS": " ".join(CMAKE_OPTIONS),
    }
    # pip's cache would offer a wheel that was built with other options.
    pip = [str(layout.LLAMA_PYTHON / "bin" / "python"), "-s", "-m", "pip", "install", "--quiet"]
    options = ["--no-cache-dir", "--no-binary=llama-cpp-python"]
    call([*pip, *options, *pins.LLAMA_PYTHON_PIP], conda.RETRY, variables=variables)
