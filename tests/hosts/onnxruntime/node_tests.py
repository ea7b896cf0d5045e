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

from tests.support.onnx_graphs import quiet_options, stats

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
# The tolerance of the package's own runner.
RELATIVE, ABSOLUTE = 1e-3, 1e-7


def tensors(case, prefix):
    files = sorted(case.glob(f"test_data_set_0/{prefix}_*.pb"), key=lambda f: (len(f.name), f.name))
    return [onnx.load_tensor(file) for file in files]


def to_value(tensor):
    array = numpy_helper.to_array(tensor)
    if tensor.data_type != onnx.TensorProto.BFLOAT16:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    bits = array.view(np.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, tensor.data_type)


def compare(value, tensor):
    expected = numpy_helper.to_array(tensor)
    assert (tuple(value.shape()), value.element_type()) == (expected.shape, tensor.data_type)
    if tensor.data_type == onnx.TensorProto.BFLOAT16:
        raw = ctypes.string_at(value.data_ptr(), expected.nbytes)
        actual = np.frombuffer(raw, expected.dtype).reshape(expected.shape).astype(np.float32)
        np.testing.assert_allclose(actual, expected.astype(np.float32), 2**-6, ABSOLUTE)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(value.numpy(), expected, RELATIVE, ABSOLUTE)
    else:
        np.testing.assert_array_equal(value.numpy(), expected)


def providers_that_ran(session):
    events = json.loads(Path(session.end_profiling()).read_text())
    return {event["args"].get("provider") for event in events if event["cat"] == "Node"}


def judge(case, folder):
    """Passed: we ran it. Folded: nothing ran. Declined: it needs the CPU. Unloadable: by ORT.

    main() calls a pass without a kernel, such as a view's, no-launch.
    """
    options = quiet_options()
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = oldflame.onnx.session(case / "model.onnx", options)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            return "declined", ""
        return "unloadable" if fails_without_us(case) else "failed", str(error)
    if not all(i.type.startswith("tensor") for i in session.get_inputs()):
        return "folded", ""
    try:
        inputs = tensors(case, "input")
        names = [i.name for i in onnx.load(case / "model.onnx").graph.input]
        feeds = dict(zip(names, map(to_value, inputs), strict=True))
        # The second run is a replay.
        for _ in range(2):
            outputs = session.run_with_ort_values(None, feeds)
            for value, tensor in zip(outputs, tensors(case, "output"), strict=True):
                compare(value, tensor)
    except Exception as error:
        ours = oldflame.onnx.PROVIDER in providers_that_ran(session)
        return "failed" if ours or not fails_without_us(case) else "unloadable", str(error)
    return "passed" if oldflame.onnx.PROVIDER in providers_that_ran(session) else "folded", ""


def fails_without_us(case):
    try:
        onnxruntime.InferenceSession(case / "model.onnx", quiet_options(), ["CPUExecutionProvider"])
    except Exception:
        return True
    return False


def main():
    pattern = re.compile(sys.argv[1] if len(sys.argv) > 1 else "")
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        for case in sorted(case for case in FOLDER.iterdir() if pattern.search(case.name)):
            before = stats()["launches"]
            verdict, reason = judge(case, Path(folder))
            if verdict == "passed" and stats()["launches"] == before:
                verdict = "no-launch"
            print(json.dumps({"name": case.name, "verdict": verdict, "reason": reason}), flush=True)


if __name__ == "__main__":
    main()
