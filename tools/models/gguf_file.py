"""Writing a GGUF file with the tensor types that llama.cpp expects."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from gguf import GGUFWriter
from numpy.typing import NDArray

from tools.files import atomically

Weights = NDArray[np.float32]

KEPT_IN_F32 = (
    ".bias",
    "position_embd.weight",
    "token_types.weight",
    "ffn_gate_inp.weight",
    "ssm_conv1d.weight",
)


@contextmanager
def writing(path: Path, architecture: str) -> Iterator[GGUFWriter]:
    """Yields a writer to fill. The file appears when the block succeeds."""
    with atomically(path) as partial, closing(GGUFWriter(partial, architecture)) as writer:
        yield writer
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def add_weights(writer: GGUFWriter, name: str, values: Weights) -> None:
    """Stores matrices as F16, and as F32 routers and whatever acts element by element."""
    is_matrix = values.ndim >= 2 and not name.endswith(KEPT_IN_F32)
    writer.add_tensor(name, np.ascontiguousarray(values, np.float16 if is_matrix else np.float32))
