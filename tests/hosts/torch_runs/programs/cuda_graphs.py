"""The ways of using CUDA graphs that PyTorch's manual describes, each held to eager mode."""

import copy
import sys

import torch
from parts import raises, run_all

# With this argument, the driver's graphs are turned off, or cannot be changed.
GRAPHS = 0 if sys.argv[1:] == ["refused"] else 1
BATCHES = [(torch.randn(6, 8), torch.randn(6, 4)) for _ in range(3)]


def network():
    layers = (torch.nn.Linear(8, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 4))
    return torch.nn.Sequential(*layers).cuda()


def warm_up(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        kept = [step() for _ in range(2)]
    torch.cuda.current_stream().wait_stream(side)
    return kept


def train(model, make_optimiser, graphed, scaled=False):
    """With a GradScaler, which waits for the card, the optimiser stays outside the graph."""
    optimiser = make_optimiser(model.parameters())
    scaler = torch.amp.GradScaler(init_scale=64.0, enabled=scaled)
    x, y = (each.cuda() for each in BATCHES[0])

    def update():
        scaler.step(optimiser)
        scaler.update()

    def step(whole=True):
        optimiser.zero_grad(set_to_none=True)
        with torch.autocast("cuda", enabled=scaled):
            loss = torch.nn.functional.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        if whole:
            update()
        return loss

    torch.manual_seed(0)
    losses = warm_up(step)  # which keeps autograd's nodes of the side stream alive
    if graphed:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            assert torch.cuda.is_current_stream_capturing()
            loss = step(whole=not scaled)
    for data, target in BATCHES:
        x.copy_(data)
        y.copy_(target)
        if graphed:
            graph.replay()
        else:
            loss = step(whole=not scaled)
        if scaled:
            update()
        losses.append(loss.clone())
    return [each.detach() for each in losses], model.state_dict()


def assert_trains_alike(make_optimiser, scaled=False):
    model, replays = network(), torch.oldflame.replays()
    graphed = train(copy.deepcopy(model), make_optimiser, True, scaled)
    assert torch.oldflame.replays() - replays == GRAPHS * len(BATCHES)
    torch.testing.assert_close(graphed, train(model, make_optimiser, False, scaled), rtol=0, atol=0)


def captures_a_whole_network():
    assert_trains_alike(lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9))
    assert_trains_alike(lambda weights: torch.optim.Adam(weights, 0.1, capturable=True))
    with raises(RuntimeError, "capturable is False"):
        train(network(), torch.optim.Adam, True)


def captures_mixed_precision():
    assert_trains_alike(lambda weights: torch.optim.SGD(weights, 0.1), scaled=True)


def captures_part_of_a_network():
    def gradients(model):
        torch.manual_seed(0)
        found = []
        for x, y in BATCHES:
            model.zero_grad()
            out = model(x.cuda())
            torch.nn.functional.mse_loss(out if out.sum() > 0 else -out, y.cuda()).backward()
            found.append([weight.grad.clone() for weight in model.parameters()])
        return found

    model, replays = network(), torch.oldflame.replays()
    sample = (torch.zeros(6, 8, device="cuda"),)
    pool = torch.cuda.graph_pool_handle()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(model), sample, pool=pool)
    torch.testing.assert_close(gradients(graphed), gradients(model), rtol=0, atol=0)
    assert not GRAPHS or torch.oldflame.replays() - replays == 2 * len(BATCHES)


def captures_by_hand_on_the_last_card():
    x = torch.ones(3, device=f"cuda:{torch.cuda.device_count() - 1}")
    graph = torch.cuda.graphs.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream(x.device)):
        graph.capture_begin()
        y = x * 2
        graph.capture_end()
    x.fill_(4)
    graph.replay()
    assert y.tolist() == [8] * 3
    if x.device.index > 0:
        with raises(RuntimeError, "between cards"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.to("cuda:0")


run_all(
    captures_a_whole_network,
    captures_mixed_precision,
    captures_part_of_a_network,
    captures_by_hand_on_the_last_card,
)
