"""A convolution and an attention layer in ONNX Runtime, on the card and on the CPU provider."""

from typing import Any

import numpy as np
import onnxruntime

from oldflame import onnx
from oldflame.report import write_worst

IMAGES = (2, 3, 8, 8)
CHANNELS, WIDTH = 16, 64
FLOAT, INT64 = 1, 7
IR_VERSION, OPSET = 8, 17
# The second run is recorded, and the third replayed.
RUNS = 3


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, *values: int | str | bytes) -> bytes:
    """A field of a protobuf message. ONNX Runtime comes without the package that writes models."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def node(output: str, operator: str, *inputs: str) -> bytes:
    return field(1, *inputs) + field(2, output) + field(4, operator)


def initializer(name: str, array: Any) -> bytes:
    element = INT64 if array.dtype == np.int64 else FLOAT
    return field(1, *array.shape) + field(2, element) + field(8, name) + field(9, array.tobytes())


def value_info(name: str, shape: tuple[int, ...]) -> bytes:
    dimensions = field(1, *(field(1, extent) for extent in shape))
    return field(1, name) + field(2, field(1, field(1, FLOAT) + field(2, dimensions)))


def make_model(random: np.random.Generator) -> bytes:
    def weights(*shape: int) -> Any:
        return random.normal(0, 0.2, shape).astype(np.float32)

    constants = {
        "filters": weights(CHANNELS, IMAGES[1], 3, 3),
        "bias": weights(CHANNELS),
        "rows": np.array([IMAGES[0], CHANNELS, 36], np.int64),
        "embedding": weights(36, WIDTH),
        "scale": 1 + weights(WIDTH),
        "keys": weights(WIDTH, CHANNELS),
    }
    nodes = [
        node("convolved", "Conv", "images", "filters", "bias"),
        node("features", "Relu", "convolved"),
        node("flat", "Reshape", "features", "rows"),
        node("tokens", "MatMul", "flat", "embedding"),
        node("normed", "LayerNormalization", "tokens", "scale"),
        node("scores", "MatMul", "normed", "keys"),
        node("attention", "Softmax", "scores"),
        node("mixed", "MatMul", "attention", "normed"),
        node("result", "Add", "mixed", "tokens"),
    ]
    graph = (
        field(1, *nodes)
        + field(2, "report")
        + field(5, *(initializer(name, array) for name, array in constants.items()))
        + field(11, value_info("images", IMAGES))
        + field(12, value_info("result", (IMAGES[0], CHANNELS, WIDTH)))
    )
    return field(1, IR_VERSION) + field(7, graph) + field(8, field(2, OPSET))


def main() -> None:
    onnxruntime.disable_telemetry_events()
    random = np.random.default_rng(1)
    model = make_model(random)
    card = onnx.session(model)
    cpu = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    errors = []
    for _ in range(RUNS):
        feeds = {"images": random.normal(size=IMAGES).astype(np.float32)}
        (ours,), (theirs,) = card.run(None, feeds), cpu.run(None, feeds)
        errors.append(float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)))
    write_worst(errors)


if __name__ == "__main__":
    main()
