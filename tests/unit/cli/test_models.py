"""Model files that cannot be served are turned away before the host starts."""

import os
import random
import shutil
import struct

import gguf
import numpy as np
import pytest

from tests.support.launching import K80, assert_refused, bench
from tests.support.process import oldflame, run


def serve(model, *flags, **how):
    return oldflame(*K80, "serve", model, *flags, check=False, timeout=10, **how)


def test_a_missing_model(tmp_path):
    assert_refused(serve(tmp_path / "gone.gguf"), "gone.gguf' does not exist", "Check the path")


def test_run_checks_the_models_of_llama_tools(small_model, tmp_path):
    models = f"{small_model},{tmp_path / 'gone.gguf'}"
    assert_refused(oldflame(*K80, "run", *bench(models), check=False), "gone.gguf' does not exist")


def test_what_is_not_a_file(tmp_path):
    assert_refused(serve(tmp_path), "is a directory", "Name the .gguf file")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(serve(tmp_path / "pipe"), "is not a regular file")


def header(tensors, entries, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, entries)


def name(text):
    return struct.pack("<Q", len(text)) + text


HUGE = 2**63


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"<!doctype html>", "is a web page"),
        (struct.pack("<Q", 2) + b"{}", "is not a GGUF file"),
        (header(0, 0, version=1), "obsolete"),
        (header(0, 0, version=3 << 24), "big-endian"),
        (header(HUGE, HUGE), "is truncated"),
        (header(0, 1) + struct.pack("<Q", HUGE), "is damaged"),
        (header(0, 1) + name(b"k") + struct.pack("<I", 99), "is damaged"),
        (header(0, 1) + name(b"k") + struct.pack("<IIQ", 9, 10, HUGE), "is damaged"),
        (header(0, 1) + name(b"k") + struct.pack("<IQ", 8, 2**64 - 1), "is truncated"),
        (header(0, 1) + name(b"general.alignment") + struct.pack("<II", 4, 0), "is damaged"),
        (header(1, 0) + name(b"t") + struct.pack("<IQQIQ", 2, HUGE, 4, 0, 0), "is damaged"),
        (header(1, 0) + name(b"t") + struct.pack("<IQIQ", 1, 4, 0, 2**64 - 8), "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_contents(contents, phrase, tmp_path):
    (tmp_path / "model.gguf").write_bytes(contents)
    assert_refused(serve(tmp_path / "model.gguf"), phrase)


@pytest.mark.parametrize("length", [6, 1000, 100_000, -1])
def test_a_truncated_model(length, small_model, tmp_path):
    (tmp_path / "model.gguf").write_bytes(small_model.read_bytes()[:length])
    assert_refused(serve(tmp_path / "model.gguf"), "is truncated", "Download it again")


def test_the_size_of_every_tensor_type_is_known(tmp_path):
    """Each file is whole when it has exactly its tensor's bytes, and truncated one byte sooner."""
    activation_only = {gguf.GGMLQuantizationType.Q8_1, gguf.GGMLQuantizationType.Q8_K}
    whole, short = [], []
    for kind, (elements, size) in gguf.GGML_QUANT_SIZES.items():
        if kind in activation_only:
            continue
        start = header(1, 0) + name(b"t") + struct.pack("<IQQIQ", 2, elements, 3, kind, 0)
        contents = start.ljust(gguf.GGUFWriter.ggml_pad(len(start), 32), b"\0") + bytes(3 * size)
        whole.append(tmp_path / f"{kind.name}.gguf")
        whole[-1].write_bytes(contents)
        short.append(tmp_path / f"{kind.name}-short.gguf")
        short[-1].write_bytes(contents[:-1])
    result = oldflame(*K80, "run", *bench(",".join(map(str, whole + short))), check=False)
    assert [line.split("'")[1] for line in result.stderr.splitlines()] == list(map(str, short))


def test_damaged_headers_never_crash_the_check(small_model, tmp_path):
    original = np.frombuffer(small_model.read_bytes()[:12_000], np.uint8)
    generator = random.Random(1)
    paths = [tmp_path / f"{index}.gguf" for index in range(200)]
    for path in paths:
        damaged = original.copy()
        damaged[generator.randrange(len(damaged))] = generator.randrange(256)
        path.write_bytes(damaged)
    result = oldflame(*K80, "run", *bench(",".join(map(str, paths))), check=False, timeout=20)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == len(paths)


@pytest.fixture(scope="module")
def split_model(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    run("llama-gguf-split", "--split-max-tensors", 8, small_model, folder / "model")
    return folder


def test_split_models(split_model, serve_arguments, tmp_path):
    first, second, third = sorted(shutil.copytree(split_model, tmp_path / "parts").iterdir())
    assert serve_arguments(first) == ["-m", str(first)]
    assert_refused(serve(second), "is part 2 of 3", "-00001-of-00003.gguf")
    os.truncate(third, third.stat().st_size - 100)
    assert_refused(serve(first), third.name, "is truncated")
    second.unlink()
    assert_refused(serve(first), second.name, "Download all parts")
