"""Forks a job once for each fault, so PyTorch is imported once. As a program, it runs a command.

Each line of standard input is a JSON object of variables for one job. Each line of standard output
has that job's status, log and events. A job prints its events as lines of JSON: an `error`, a named
`result` with its `values`, and last what it still has `held` of the driver's.
"""

import ctypes
import gc
import json
import os
import signal
import sys
import tempfile

from oldflame import libraries

PATIENCE_SECONDS = 60


def emulator():
    return ctypes.CDLL(str(libraries.folder() / "liboldflame-emulator.so"))


def tell(**event):
    print(json.dumps(event), flush=True)


def tell_result(name, array):
    tell(result=name, values=" ".join(map(str, array.ravel().tolist())))


def tell_holdings():
    survey = (ctypes.c_int64 * 16)()
    emulator().oldflameEmulatorTakeSurvey(survey)
    tell(held=survey[:4])


def step(work, errors):
    """Gives `work` a second try, with the fault lifted. None if that fails too."""
    for _ in range(2):
        try:
            return work()
        except errors as error:
            tell(error=f"{type(error).__name__}: {error}")
        emulator().oldflameEmulatorFail(b"")
    return None


def run_each(job):
    gc.freeze()
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as events, tempfile.TemporaryFile("w+") as log:
            if (child := os.fork()) == 0:
                os.dup2(events.fileno(), 1)
                os.dup2(log.fileno(), 2)
                os.environ.update(json.loads(line))
                signal.alarm(PATIENCE_SECONDS)
                job()
                # Exit handlers meet a dead context only after these, and take longer than the job.
                is_sticky = not os.environ.get("OLDFLAME_EMULATOR_FAIL", "")[-1:].isdigit()
                (sys.exit if is_sticky else os._exit)(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            events.seek(0)
            log.seek(0)
            tell(status=status, events=events.read(), log=log.read())


if __name__ == "__main__":
    # `make sanitize` looks for no leaks in Python, but the command is not Python.
    os.environ["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=1"
    run_each(lambda: os.execv(sys.argv[1], sys.argv[1:]))
