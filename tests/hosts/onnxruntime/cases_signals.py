"""Fourier transforms, against NumPy's in float64, and their windows, against the CPU provider."""

import numpy as np
import onnxruntime
import pytest

from tests.support.onnx_graphs import HALF, assert_close, check, floats, launching, model, on_card


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def check_transform(body, inputs, expected, constants=None, opset=17, launches=None):
    dtype = inputs["x"].dtype
    parts = [expected.real, expected.imag] if np.iscomplexobj(expected) else [expected]
    session = on_card(model(body, inputs, "y", constants, opset))
    with launching() as counts:
        actual = session.run(None, inputs)
    tolerance = {2: HALF, 4: 1e-6, 8: 1e-14}[dtype.itemsize]
    assert_close(actual, [np.stack(parts, -1).astype(dtype)], tolerance)
    assert launches in (None, counts["launches"])


TRANSFORMS = [
    (1, 0, 0, np.fft.fft),
    (2, 0, 0, np.fft.fft),
    (1, 0, 1, np.fft.rfft),
    (1, 1, 0, np.fft.ifft),
    (2, 1, 0, np.fft.ifft),
]
if onnxruntime.__version__ >= "1.25":  # older releases do not load such a graph
    TRANSFORMS.append((2, 1, 1, np.fft.irfft))


@pytest.mark.parametrize(("parts", "inverse", "onesided", "transform"), TRANSFORMS)
@pytest.mark.parametrize(
    ("axis", "length", "dtype"),
    [(1, 10, np.float32), (-2, 13, np.float64), (0, 2, np.float16), (1, 22, np.float32)],
)
def test_dft_cuts_or_pads_any_axis(parts, inverse, onesided, transform, axis, length, dtype):
    x = floats(3, 10, 6, parts, dtype=dtype)
    check_transform(
        f"y = DFT<inverse = {inverse}, onesided = {onesided}>(x, length, axis)",
        {"x": x},
        transform(as_complex(x), length, axis % 4),
        {"length": length, "axis": axis},
        opset=20,
    )


def test_dft_of_pairs_that_a_view_has_put_out_of_line():
    x = floats(2, 8, 3)
    constants = {"first": [1], "end": [3], "last": [2]}
    body = "s = Slice(x, first, end, last) y = DFT(s)"
    check_transform(body, {"x": x}, np.fft.fft(as_complex(x[..., 1:])), constants)


@pytest.mark.parametrize(
    ("shape", "length", "step", "onesided"),
    [((1, 64), 20, 5, 1), ((2, 50, 1), 16, 17, 1), ((2, 31, 2), 7, 3, 0), ((1, 8, 1), 8, 4, 0)],
)
@pytest.mark.parametrize("windowed", [False, True])
def test_stft_reads_its_frames_in_place(shape, length, step, onesided, windowed):
    x, window = floats(*shape), floats(length)
    signal = as_complex(x.reshape(*shape[:2], -1))
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, 1)[:, ::step]
    check_transform(
        f"y = STFT<onesided = {onesided}>(x, step, {'window' if windowed else ', length'})",
        {"x": x},
        (np.fft.rfft if onesided else np.fft.fft)(frames * window if windowed else frames),
        {"step": step, "window": window, "length": length},
        launches=1 + windowed,
    )


def test_stft_of_a_signal_shorter_than_its_window():
    inputs = {"x": floats(1, 5, 1)}
    session = on_card(model("y = STFT(x, step, w)", inputs, constants={"step": 2, "w": floats(8)}))
    with pytest.raises(Exception, match="5 samples cannot be cut into frames of 8"):
        session.run(None, inputs)


@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(name, periodic):
    check(f"y = {name}Window<periodic = {periodic}>(size)", {"size": np.array(401)})


@pytest.mark.parametrize(("filters", "length"), [(80, 400), (5, 33)])
def test_mel_filters(filters, length):
    sizes = {"filters": np.array(filters), "length": np.array(length), "rate": np.array(16000)}
    edges = {"low": np.array(20, np.float32), "high": np.array(7600, np.float32)}
    check("y = MelWeightMatrix(filters, length, rate, low, high)", sizes | edges)


def test_an_empty_bin_has_a_phase_but_other_zeros_have_no_ratio():
    """Kokoro takes the phases of a constant signal in this way."""
    body = """
        s = STFT(x, hop, window) re = Gather<axis = 3>(s, zero) im = Gather<axis = 3>(s, one)
        r = Div(im, re) y = Atan(r) q = Div(x, x) z = Atan(q)"""
    x = np.float32([0, 0, 0, 0, 3, 2, 1, 0]).reshape(1, 8, 1)
    constants = {"hop": 4, "window": np.ones(4, "f"), "zero": 0, "one": 1}
    with launching():
        y, z = on_card(model(body, {"x": x}, "y z", constants)).run(None, {"x": x})
    np.testing.assert_allclose(y, np.angle(np.fft.rfft(x.reshape(1, 2, 4))), atol=1e-6)
    assert (np.isnan(z) == (x == 0)).all()
