"""Training one model on the card and on the CPU, and comparing every step."""

import copy

import torch


def relative_error(actual, expected):
    """Over all the tensors together."""
    actual, expected = (
        torch.cat([tensor.detach().cpu().double().flatten() for tensor in tensors])
        for tensors in (actual, expected)
    )
    return float((actual - expected).norm() / expected.norm())


def assert_trains_as_on_the_cpu(model, make_optimiser, batches):
    """The reference is the CPU in float64. The CPU in float32 shows what rounding alone does.

    A deep network at a small size amplifies rounding by orders of magnitude, so each step starts
    all three from the card's own weights and statistics. The optimisers keep their own state.
    """
    ours, plain, exact = copy.deepcopy(model).to("oldflame"), model, copy.deepcopy(model).double()
    optimisers = {each: make_optimiser(each.parameters()) for each in (ours, plain, exact)}

    def step(each, images, labels):
        optimisers[each].zero_grad()
        like = next(each.parameters())
        loss = torch.nn.functional.cross_entropy(each(images.to(like)), labels.to(like.device))
        loss.backward()
        gradients = [parameter.grad.clone() for parameter in each.parameters()]
        optimisers[each].step()
        results = {"loss": [loss], "gradients": gradients, "weights": list(each.parameters())}
        for kind in ("running_mean", "running_var"):
            if found := [value for name, value in each.named_buffers() if name.endswith(kind)]:
                results[kind] = found
        return results

    for index, batch in enumerate(batches):
        for reference in (plain, exact):
            reference.load_state_dict(ours.state_dict())
        actual, rounded, expected = (step(each, *batch) for each in (ours, plain, exact))
        for name in expected:
            bound = max(1e-4, 4 * relative_error(rounded[name], expected[name]))
            assert bound < 0.05, f"the {name} of step {index} are too ill-conditioned to compare"
            assert relative_error(actual[name], expected[name]) < bound, f"{name}, step {index}"

    exact.load_state_dict(ours.state_dict())
    with torch.inference_mode():
        images = batches[0][0]
        scores = ours.eval()(images.to("oldflame"))
        assert relative_error([scores], [exact.eval()(images.double())]) < 1e-4
