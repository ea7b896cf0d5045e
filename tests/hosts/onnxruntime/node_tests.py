"""Runs the onnx package's node tests on the provider, and prints each one's verdict as JSON.

Usage, under `oldflame run --stats FILE`: python -m tests.hosts.onnxruntime.node_tests [PATTERN]
"""

import ctypes
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import oldflame.onnx
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from tests.support.onnx_graphs import quiet_options, stats

# These hold the numbers that NumPy's generator happened to draw. cases_random.py judges ours.
DRAWN = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")
# These hold NumPy's FP32 result, with 2e-7 where the transform is exactly 0.
NOISY = re.compile(r"test_dft_inverse(_opset19)?")


def model_of(case):
    """Older packages ship their cases as files, and newer ones compute them."""
    return case.model or onnx.load(Path(case.model_dir) / "model.onnx")


def tensors(case, side):
    if case.data_sets is None:
        files = Path(case.model_dir).glob(f"test_data_set_0/{side}_*.pb")
        return [onnx.load_tensor(f) for f in sorted(files, key=lambda f: (len(f.name), f.name))]
    given = case.data_sets[0][side == "output"]
    return [x if isinstance(x, onnx.TensorProto) else numpy_helper.from_array(x) for x in given]


def to_value(tensor):
    array = numpy_helper.to_array(tensor)
    if array.dtype.isbuiltin == 1:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    packed = numpy_helper.from_array(array).raw_data
    assert len(packed) == value.tensor_size_in_bytes()
    ctypes.memmove(value.data_ptr(), packed, len(packed))
    return value


def to_array(value):
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return numpy_helper.to_array(tensor)


def expected_outputs(case):
    if not NOISY.fullmatch(case.name):
        return tensors(case, "output")
    x = numpy_helper.to_array(tensors(case, "input")[0]).astype(np.float64)
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    return [numpy_helper.from_array(np.stack([y.real, y.imag], -1).astype(np.float32))]


def check_run(case, session):
    names = [i.name for i in model_of(case).graph.input]
    feeds = dict(zip(names, map(to_value, tensors(case, "input")), strict=True))
    # The second run is a replay.
    for _ in range(2):
        outputs = session.run_with_ort_values(None, feeds)
        for value, tensor in zip(outputs, expected_outputs(case), strict=True):
            compare(case, value, tensor)


def compare(case, value, tensor):
    """With the tolerances of the package's own runner."""
    actual, expected = to_array(value), numpy_helper.to_array(tensor)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if DRAWN.fullmatch(case.name):
        return
    if tensor.data_type == onnx.TensorProto.BFLOAT16:
        np.testing.assert_allclose(np.float32(actual), np.float32(expected), 2**-6, case.atol)
    elif expected.dtype.isbuiltin != 1:
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def providers_that_ran(session):
    events = json.loads(Path(session.end_profiling()).read_text())
    return {event["args"].get("provider") for event in events if event["cat"] == "Node"}


def judge(case, folder):
    """Passed: we ran it. Folded: nothing ran. Declined: it needs the CPU. Unloadable: by ORT.

    Drawn: we ran it, but only its shapes and types can be compared. Corrected: it passed, against
    an answer in FP64. main() calls a pass without a kernel, such as a view's, no-launch.
    """
    options = quiet_options()
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = oldflame.onnx.session(model_of(case).SerializeToString(), options)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            return "declined", ""
        return "unloadable" if fails_without_us(case) else "failed", str(error)
    if not all(i.type.startswith("tensor") for i in session.get_inputs()):
        return "folded", ""
    try:
        check_run(case, session)
    except Exception as error:
        ours = oldflame.onnx.PROVIDER in providers_that_ran(session)
        return "failed" if ours or not fails_without_us(case) else "unloadable", str(error)
    if oldflame.onnx.PROVIDER not in providers_that_ran(session):
        return "folded", ""
    if DRAWN.fullmatch(case.name):
        return "drawn", ""
    return "corrected" if NOISY.fullmatch(case.name) else "passed", ""


def fails_without_us(case):
    try:
        on_cpu(model_of(case).SerializeToString())
    except Exception:
        return True
    return False


def cpu_misses(case):
    """Whether the CPU provider gives a result, and one that is beyond the tolerance."""
    try:
        check_run(case, on_cpu(model_of(case).SerializeToString()))
    except Exception as error:
        return isinstance(error, AssertionError)
    return False


def on_cpu(model):
    return onnxruntime.InferenceSession(model, quiet_options(), ["CPUExecutionProvider"])


def main():
    pattern = re.compile(sys.argv[1] if len(sys.argv) > 1 else "")
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        for case in sorted(load_model_tests(kind="node"), key=lambda case: case.name):
            if not pattern.search(case.name):
                continue
            before = stats()["launches"]
            verdict, reason = judge(case, Path(folder))
            if verdict == "passed" and stats()["launches"] == before:
                verdict = "no-launch"
            if verdict == "failed" and cpu_misses(case):
                verdict = "failed-like-cpu"
            print(json.dumps({"name": case.name, "verdict": verdict, "reason": reason}), flush=True)


if __name__ == "__main__":
    main()
