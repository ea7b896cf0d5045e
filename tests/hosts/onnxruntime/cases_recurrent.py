"""RNN, GRU, LSTM and DynamicQuantizeLSTM, against the CPU provider."""

import numpy as np
import onnxruntime
import pytest

from tests.support.onnx_graphs import (
    HALF,
    assert_close,
    check,
    codes,
    floats,
    model,
    on_card,
    on_cpu,
)

BOTH = 'direction = "bidirectional"'
LAYERS = {
    "lstm": ("LSTM", ""),
    "lstm-reverse": ("LSTM", 'direction = "reverse"'),
    "lstm-options": (
        "LSTM",
        'clip = 0.75, input_forget = 1, activations = ["HardSigmoid", "LeakyRelu", "Relu"], '
        "activation_alpha = [0.3, 0.1], activation_beta = [0.4]",
    ),
    "lstm-peepholes": ("LSTM", f"{BOTH}, clip = 2.0"),
    "gru": ("GRU", f"{BOTH}, linear_before_reset = 1"),
    "gru-reset-first": ("GRU", BOTH),
    "gru-options": (
        "GRU",
        'linear_before_reset = 1, clip = 0.75, activations = ["HardSigmoid", "Relu"]',
    ),
    "rnn": ("RNN", BOTH),
    "rnn-options": ("RNN", 'clip = 0.75, activations = ["Relu"]'),
}


def layer(name, size=5, lengths=(4, 2, 0), dtype=np.float32, more=""):
    """The arguments of check(), with every input that the operator has."""
    kind, attributes = LAYERS[name]
    if kind == "RNN" and onnxruntime.__version__ < "1.25":
        # Its CPU provider leaves the last state of an empty sequence unwritten.
        lengths = [max(length, 1) for length in lengths]
    ways, rows = 1 + (BOTH in attributes), size * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    shapes = {"w": (ways, rows, 3), "r": (ways, rows, size), "b": (ways, 2 * rows)}
    constants = {
        key: floats(*shape, dtype=dtype, scale=size**-0.5) for key, shape in shapes.items()
    }
    inputs = {"x": floats(4, len(lengths), 3, dtype=dtype), "n": np.array(lengths, np.int32)}
    states = ["h0", "c0"][: 1 + (kind == "LSTM")]
    inputs |= {state: floats(ways, len(lengths), size, dtype=dtype) for state in states}
    if "peepholes" in name:
        constants["p"] = floats(ways, 3 * size, dtype=dtype)
    outputs = ["y", "h", "c"][: 1 + len(states)]
    listed = ", ".join(filter(None, (f"hidden_size = {size}", attributes, more)))
    arguments = ", ".join(["x, w, r, b, n", *states, *(["p"] if "p" in constants else [])])
    body = f"{', '.join(outputs)} = {kind}<{listed}>({arguments})"
    return body, inputs, " ".join(outputs), constants


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_a_gemm_and_two_more_launches(name):
    check(*layer(name), launches=3)


@pytest.mark.parametrize("name", LAYERS)
def test_doubles_go_step_by_step(name):
    """The CPU provider lacks them, so it takes the same numbers as floats."""
    body, inputs, outputs, constants = layer(name)
    expected = on_cpu(model(body, inputs, outputs, constants)).run(None, inputs)
    inputs, constants = (
        {key: x.astype(np.float64) if x.dtype.kind == "f" else x for key, x in arrays.items()}
        for arrays in (inputs, constants)
    )
    actual = on_card(model(body, inputs, outputs, constants)).run(None, inputs)
    assert_close(actual, [x.astype(np.float64) for x in expected])


def test_halves():
    check(*layer("lstm-peepholes", dtype=np.float16), tolerance=HALF)


@pytest.mark.parametrize("name", ["lstm", "gru-reset-first"])
def test_a_layer_too_wide_for_one_block(name):
    check(*layer(name, size=140, lengths=(3,)), launches=3)


def test_batches_may_come_first():
    """The CPU provider lacks this layout."""
    body, inputs, outputs, constants = layer("lstm-peepholes")
    y, *states = on_cpu(model(body, inputs, outputs, constants)).run(None, inputs)
    turned = {key: x.swapaxes(0, 1).copy() if x.ndim == 3 else x for key, x in inputs.items()}
    body = layer("lstm-peepholes", more="layout = 1")[0]
    assert_close(
        on_card(model(body, turned, outputs, constants)).run(None, turned),
        [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)],
    )


def test_a_state_of_the_wrong_shape_is_named():
    body, inputs, outputs, constants = layer("gru")
    session = on_card(model(body, inputs, outputs, constants))
    with pytest.raises(Exception, match=r"input 5 has the shape \[2, 1, 5\], but must have"):
        session.run(None, inputs | {"h0": floats(2, 1, 5)})


def quantised_lstm(dtype, by_column, lengths, size=9):
    shape = (2, 4 * size) if by_column else (2,)
    constants = {
        "w": codes(2, 3, 4 * size, dtype=dtype),
        "r": codes(2, size, 4 * size, dtype=dtype),
    }
    for name in "wr":
        if dtype is np.int8:
            constants[name] //= 2  # with all eight bits, the CPU's sums of pairs saturate on AVX2
        constants[f"{name}s"] = np.abs(floats(*shape, scale=0.002)) + 0.002
        constants[f"{name}z"] = np.full(shape, 131 if dtype is np.uint8 else 0, dtype)
    constants["b"] = floats(2, 8 * size, scale=0.2)
    inputs = {"x": floats(5, len(lengths), 3), "n": np.array(lengths, np.int32)}
    inputs["x"][4] *= 5  # which coarsens all the others, if any sequence is so long
    inputs["h0"] = floats(2, len(lengths), size, scale=0.5)
    body = (
        f"y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size = {size}, {BOTH}>"
        '(x, w, r, b, n, h0, "", "", ws, wz, rs, rz)'
    )
    return body, inputs, "y h c", constants


@pytest.mark.parametrize(
    ("dtype", "by_column", "length"), [(np.uint8, False, 5), (np.int8, True, 4)]
)
def test_a_quantised_lstm_rounds_as_the_cpu_does(dtype, by_column, length):
    check(*quantised_lstm(dtype, by_column, [length]))


def test_a_quantised_lstm_gives_each_sequence_of_a_batch_its_own_scale():
    """The CPU provider shares one among a thread's sequences, so they differ by their rounding."""
    check(*quantised_lstm(np.uint8, True, [5, 3, 4]), tolerance=2 / 255)
