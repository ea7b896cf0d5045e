"""Interrupting a program at an exact step of its work on files."""

import os

from tests.support.process import run
from tools import layout

SOURCE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

static void step(void) {
  static int steps;
  if (++steps == atoi(getenv("INTERRUPTED_STEP"))) raise(atoi(getenv("INTERRUPTING_SIGNAL")));
}

typedef int Call(long, long, long);
#define STEP(name) \
  int name(long a, long b, long c) { step(); return ((Call*)dlsym(RTLD_NEXT, #name))(a, b, c); }
STEP(fsync) STEP(mkdir) STEP(remove) STEP(rename) STEP(rmdir)

int open(long path, long flags, long mode) {
  if ((flags & 020000000) && getenv("WITHOUT_O_TMPFILE")) return errno = EOPNOTSUPP, -1;
  return ((Call*)dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}
"""


class Interrupter:
    def __init__(self, folder):
        folder.mkdir()
        source, self._library = folder / "interrupter.c", folder / "interrupter.so"
        source.write_text(SOURCE)
        compiler = layout.tool("x86_64-conda-linux-gnu-gcc")
        run(compiler, "-shared", "-fPIC", source, "-ldl", "-o", self._library)

    def at(self, step, signal, like_nfs=False):
        """Variables under which a program gets the signal before that step, counted from 1."""
        return {
            "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')}:{self._library}",
            "INTERRUPTED_STEP": step,
            "INTERRUPTING_SIGNAL": int(signal),
        } | ({"WITHOUT_O_TMPFILE": 1} if like_nfs else {})
