"""Writing a model in whisper.cpp's own format, which is older than GGUF."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from tools.files import atomically
from tools.models.gguf_file import Weights

MAGIC = b"lmgg"
F32, F16 = 0, 1


@dataclass(frozen=True)
class Shape:
    """In the order of the file's header."""

    vocabulary: int
    audio_context: int
    audio_width: int
    audio_heads: int
    audio_layers: int
    text_context: int
    text_width: int
    text_heads: int
    text_layers: int
    mel_bands: int


def write(
    path: Path,
    shape: Shape,
    mel_filters: Weights,
    tokens: Sequence[bytes],
    tensors: Iterable[tuple[str, Weights]],
) -> None:
    """`tokens` may stop before the special ones. Tensors have OpenAI's names and shapes."""
    with atomically(path) as partial, partial.open("wb") as file:
        file.write(MAGIC + _integers(*astuple(shape), F16))
        file.write(_integers(*mel_filters.shape) + mel_filters.astype("<f4").tobytes())
        file.write(_integers(len(tokens)))
        file.writelines(_integers(len(token)) + token for token in tokens)
        file.writelines(_tensor_record(name, values) for name, values in tensors)


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _tensor_record(name: str, values: Weights) -> bytes:
    is_half = values.ndim > 1 and not name.endswith("positional_embedding")
    if name.startswith("encoder.conv") and name.endswith(".bias"):
        values = values[:, np.newaxis]
    header = _integers(values.ndim, len(name), F16 if is_half else F32, *reversed(values.shape))
    return header + name.encode() + values.astype("<f2" if is_half else "<f4").tobytes()
