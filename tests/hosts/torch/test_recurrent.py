"""nn.LSTM, nn.GRU and nn.RNN, whole sequences at once and step by step."""

import copy
from functools import partial

import pytest
import torch
from test_layers import DEVICE, HALVES, like_cpu
from torch import nn

pytestmark = pytest.mark.usefixtures("on_card")
RELU = partial(nn.RNN, nonlinearity="relu")
KINDS = pytest.mark.parametrize(
    "kind", [nn.LSTM, nn.GRU, nn.RNN, RELU], ids=["lstm", "gru", "tanh", "relu"]
)


class Packing(nn.Module):
    def __init__(self, network, lengths=(2, 3)):
        super().__init__()
        self.network, self.lengths = network, list(lengths)

    def forward(self, x):
        out, state = self.network(nn.utils.rnn.pack_padded_sequence(x, self.lengths, False, False))
        return nn.utils.rnn.pad_packed_sequence(out)[0], state


class FromStates(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, *states):
        return self.network(x, states if len(states) == 2 else states[0])


@KINDS
@pytest.mark.parametrize("plain", [True, False])
def test_recurrent_networks(kind, plain):
    network = kind(5, 7, 2, bias=plain, batch_first=plain, bidirectional=not plain)
    x = torch.randn(3, 2, 5)
    like_cpu(network, x)
    with torch.inference_mode():
        expected = network(x)
        torch.testing.assert_close(network.to(DEVICE)(x.to(DEVICE)), expected, check_device=False)


@KINDS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_given_states_get_their_gradients(kind, dtype):
    states = [torch.randn(4, 2, 7, dtype=dtype) for _ in range(2 if kind is nn.LSTM else 1)]
    network = FromStates(kind(5, 7, 2, bidirectional=True)).to(dtype)
    like_cpu(network, torch.randn(3, 2, 5, dtype=dtype), *states)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_computed_in_float32(dtype):
    like_cpu(nn.LSTM(5, 8, bidirectional=True).to(dtype), torch.randn(6, 2, 5).to(dtype))


def test_a_layer_too_wide_for_one_block():
    like_cpu(nn.LSTM(3, 130), torch.randn(4, 1, 3))


def test_projections_packed_sequences_and_cells():
    x = torch.randn(3, 2, 5)
    like_cpu(nn.LSTM(5, 7, 2, proj_size=3, bidirectional=True), x)
    like_cpu(Packing(nn.LSTM(5, 7, bidirectional=True)), x)
    like_cpu(Packing(nn.GRU(5, 7)), x)
    like_cpu(Packing(RELU(5, 7, 2, bidirectional=True)), x)
    like_cpu(Packing(nn.LSTM(5, 7, proj_size=3)), x)
    like_cpu(nn.LSTMCell(5, 7), x[0])
    like_cpu(nn.GRUCell(5, 7), x[0])


@KINDS
@pytest.mark.parametrize("packed", [False, True])
def test_training_takes_as_many_launches_for_any_length(kind, packed):
    network = kind(8, 8, bidirectional=True).to(DEVICE)

    def launches(steps):
        x = torch.randn(steps, 2, 8)
        given = nn.utils.rnn.pack_padded_sequence(x, [steps, 2]) if packed else x
        given = given.to(DEVICE)
        before = torch.oldflame.launches()
        out = network(given)[0]
        out = out.data if packed else out
        torch.autograd.grad(out, list(network.parameters()), out.detach())
        return torch.oldflame.launches() - before

    assert launches(20) == launches(4) <= 24


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_float64_step_takes_two_launches(kind):
    network = kind(8, 8).to(DEVICE, torch.float64)

    def launches(steps):
        x = torch.randn(steps, 2, 8, dtype=torch.float64).to(DEVICE)
        before = torch.oldflame.launches()
        network(x)
        return torch.oldflame.launches() - before

    assert launches(7) - launches(4) == 2 * 3


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_autocast(kind):
    network = kind(8, 8).to(DEVICE)
    x = torch.randn(4, 2, 8).to(DEVICE)
    with torch.autocast(DEVICE, torch.float16):
        out = network(x)[0]
    out.sum().backward()
    assert network.weight_hh_l0.grad.isfinite().all()
    torch.testing.assert_close(out.float(), network(x)[0], rtol=0, atol=2**-9)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_gradient_penalty_has_its_own_gradient(kind):
    network = Packing(kind(3, 4, 2, bidirectional=True))
    x = torch.randn(3, 2, 3)

    def gradients(device):
        own, given = copy.deepcopy(network).to(device), x.to(device).requires_grad_()
        (slope,) = torch.autograd.grad(own(given)[0].square().sum(), given, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(own.parameters()))

    torch.testing.assert_close(gradients(DEVICE), gradients("cpu"), check_device=False)


def test_frozen_weights_an_unused_output_and_an_empty_batch():
    network = nn.GRU(3, 4).requires_grad_(False)
    x = torch.randn(5, 2, 3)

    def slope(device):
        given = x.to(device).requires_grad_()
        return torch.autograd.grad(network.to(device)(given)[1].sum(), given)

    torch.testing.assert_close(slope("cpu"), slope(DEVICE), check_device=False)
    assert network(x[:, :0].to(DEVICE))[0].shape == (5, 0, 4)
