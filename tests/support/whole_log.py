"""Keeps llama.cpp's tools from losing the end of their output. See flush_log.cpp."""

from pathlib import Path

from tests.support.cache import cached
from tests.support.process import run
from tools import layout

SOURCE = Path(__file__).with_name("flush_log.cpp")


def whole_log():
    """The variables to add to a tool's environment."""
    compiler = (layout.tool("x86_64-conda-linux-gnu-g++"), "-shared", "-fPIC", "-Wl,--as-needed")
    library = cached(
        "flush_log.so", SOURCE.read_text(), lambda path: run(*compiler, SOURCE, "-ldl", "-o", path)
    )
    return {"LD_PRELOAD": library}
