"""Prints the errors of Kokoro's model up to its STFT, and after it: kokoro_halves.py MODEL.

The second half reads the phases of bins that hold only rounding noise. On the CPU alone, a change
of 1e-7 in the spectrum gives another waveform. So both providers go on from the CPU's spectrum.
"""

import json
import sys

import numpy as np
import onnx
import onnxruntime as ort

model = onnx.load(sys.argv[1])
(stft,) = (node for node in model.graph.node if node.op_type == "STFT")
spectrum = stft.output[0]
style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
feeds = {"input_ids": np.array([[0, 43, 0]]), "style": style, "speed": np.float32([2])}


def run(provider):
    return ort.InferenceSession(model.SerializeToString(), providers=[provider]).run(None, feeds)


model.graph.output.append(onnx.ValueInfoProto(name=spectrum))
expected = run("CPUExecutionProvider")
stft.output[0] = model.graph.output[-1].name = "computed"
model.graph.input.append(onnx.helper.make_tensor_value_info(spectrum, onnx.TensorProto.FLOAT, None))
feeds[spectrum] = expected[1]
actual = run("CUDAExecutionProvider")
audio_error, spectrum_error = (
    float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    for ours, theirs in zip(actual, expected, strict=True)
)
print(json.dumps({"spectrum": spectrum_error, "audio": audio_error}))
