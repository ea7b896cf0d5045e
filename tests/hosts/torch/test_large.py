"""Tensors of 2^31 elements and of 4 GiB. Untouched card memory costs the emulator nothing."""

import pytest
import torch
from torch.nn import functional

CARD = torch.device("oldflame:0")
LENGTH = 4096
ROWS = (1 << 19) + 3
MARKED = [0, ROWS // 2, ROWS // 2 + 1, 1 << 19, ROWS - 1]


@pytest.fixture(autouse=True)
def _memory_is_given_back():
    yield
    torch.oldflame.empty_cache()


def test_rows_of_a_table_of_over_four_gib(on_card):
    table = torch.empty(ROWS, LENGTH, dtype=torch.float16, device=CARD)
    values = torch.randint(-3, 4, (len(MARKED), LENGTH)).half()
    indices = torch.tensor(MARKED, device=CARD)
    table[indices] = values.to(CARD)
    assert torch.equal(table[-1].cpu(), values[-1])
    assert torch.equal(functional.embedding(indices, table).cpu(), values)

    ends, expected = table[:: ROWS - 1, :64], values[[0, -1], :64]
    assert torch.equal((ends @ ends.T).cpu(), expected @ expected.T)
    assert torch.equal(torch.cat([ends, ends]).cpu(), torch.cat([expected, expected]))
    torch.testing.assert_close(ends.softmax(1).cpu(), expected.softmax(1))
    classes = torch.tensor([5, 63])
    loss = functional.nll_loss(ends, classes.to(CARD))
    assert loss.item() == functional.nll_loss(expected, classes).item()


@pytest.mark.full
def test_every_element_of_a_tensor_beyond_two_to_the_31(on_card):
    count = ROWS * LENGTH
    host = torch.ones(count, dtype=torch.uint8)
    host[count - 7] = 9
    card = host.to(CARD)
    del host
    joined = torch.cat([card[:16], card])
    del card
    torch.oldflame.empty_cache()
    assert joined.argmax().item() == 16 + count - 7
    assert joined.cpu().min().item() == 1
