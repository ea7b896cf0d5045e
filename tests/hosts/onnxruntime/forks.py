"""Forks before and after the driver has started, as a server does for its workers."""

import multiprocessing
import sys

import numpy as np
import onnxruntime
import pytest

CUDA = "CUDAExecutionProvider"
X = np.eye(2, dtype="f")


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0


def compute():
    session = onnxruntime.InferenceSession(sys.argv[1], providers=[CUDA])
    assert (session.run(None, {"x": X})[0] == X).all()


def fail_to_compute():
    with pytest.raises(Exception, match="'spawn'"):
        compute()


assert CUDA in onnxruntime.get_available_providers()
in_child(compute)
compute()
in_child(fail_to_compute)
compute()
