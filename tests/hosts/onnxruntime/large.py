"""Makes a tensor of over 4 GiB on the card, reads rows of it and searches 2^31 of its elements."""

import numpy as np

from tests.support.onnx_graphs import model, on_card

LENGTH, ROWS = 4096, 1 << 20
SEARCHED = (1 << 19) + 2
BODY = """
    same = Expand(row, shape) table = Concat<axis = 0>(same, last) rows = Gather(table, chosen)
    tail = Slice(table, start, end) flat = Reshape(tail, line) place = ArgMax(flat)"""

row = (np.arange(LENGTH) % 100).astype(np.uint8)[None]
last = row[:, ::-1].copy()
last[0, 77] = 200
inputs = {"row": row, "last": last, "chosen": np.array([0, ROWS // 2, ROWS - 1, ROWS])}
constants = {"shape": [ROWS, LENGTH], "start": [-SEARCHED], "end": [ROWS + 1], "line": [-1]}
rows, place = on_card(model(BODY, inputs, "rows place", constants)).run(None, inputs)
np.testing.assert_array_equal(rows, np.concatenate([row, row, row, last]))
assert place.tolist() == [(SEARCHED - 1) * LENGTH + 77]
