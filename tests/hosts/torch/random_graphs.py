"""Random functions of a few tensors, as Python source, for the property test of torch.compile."""

import copy
import math
import random
import re

import torch
import torch.nn.functional as F

REALS = [torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.float64]
TYPES = [*REALS, *REALS, torch.int64, torch.int32, torch.uint8, torch.bool]
SIZES = [1, 2, 3, 4, 6, 8]
MOST_ELEMENTS = 2**16

# The weight of each kind, and its forms. {a} and {b} are tensors, {d} and {e} dimensions of {a},
# and {n} is an index along {d}. Those that fail eagerly are left out of the function.
FORMS = [
    (
        4,
        """
        {a} + {b}; {a} - {b}; {a} * {b}; torch.add({a}, {b}, alpha=2); torch.maximum({a}, {b})
        {a} / ({b}.abs() + 1); torch.where({a} > {b}, {a}, {b} * 2); torch.addcmul({a}, {a}, {b})
        {a}.masked_fill({b} < 0, 3); {a} <= {b}; {a} & {b}; torch.lerp({a}, {b}, 0.25)
        """,
    ),
    (
        3,
        """
        {a} * 0.5; {a} + 3; 1 - {a}; -{a}; {a}.relu(); {a}.tanh(); {a}.sigmoid(); F.gelu({a})
        F.silu({a}); {a}.clamp(-1, 2); {a} ** 2; {a}.sin(); ({a}.abs() + 1).rsqrt(); ~{a}; {a} % 3
        {a} // 2; F.leaky_relu({a}, 0.1); {a}.tril(1); F.dropout({a}, 0.25)
        {a} + torch.ones_like({a}); {a} * torch.arange({a}.size(-1), device={a}.device)
        {a} * {a}.size({d})
        """,
    ),
    (2, "{a}.float(); {a}.half(); {a}.bfloat16(); {a}.double(); {a}.bool(); {a}.contiguous()"),
    (
        4,
        """
        {a}.transpose({d}, {e}); {a}.unsqueeze({d}); {a}.flatten(); {a}.reshape(-1, 2)
        {a}.flatten(1); {a}.select({d}, {n}); {a}.narrow({d}, {n}, {a}.size({d}) - {n})
        {a}[..., ::2]; {a}.unflatten({d}, (2, -1)); {a}.chunk(2, {d})[-1]; {a}.expand(2, *{a}.shape)
        {a}.diagonal()
        """,
    ),
    (
        1,
        """
        torch.cat([{a}, {b}], {d}); torch.cat({a}.chunk(2, {d})[::-1], {d}); F.pad({a}, (1, 2))
        torch.stack([{a}, {a} * 2], {d})
        {a}.index_select({d}, torch.arange({n}, -1, -1, device={a}.device))
        """,
    ),
    (
        2,
        """
        {a}.sum({d}); {a}.sum({d}, keepdim=True); {a} - {a}.mean({d}, keepdim=True); {a}.sum()
        {a}.amax({d}); {a}.softmax({d}); {a}.log_softmax(-1)
        F.layer_norm({a}, {a}.shape[-1:], eps=0.1); {a}.any({d}); {a}.cumsum({d})
        ({a} @ {a}.mT + 1).relu(); {a} @ {b}.mT + {a}[..., :1]
        """,
    ),
    (
        3,
        """
        {a}.add_({b}); {a}.mul_(2); {a}.copy_({b}); {a}.relu_(); {a}.select({d}, {n}).zero_()
        {a}.narrow({d}, {n}, 1).add_(1); {a}[..., :1].copy_({b}[..., -1:] + 1)
        {a}.index_copy_({d}, torch.full((1,), {n}, device={a}.device), {a}.narrow({d}, 0, 1) * 2)
        """,
    ),
]


def _input(chance, shape, types):
    """With its axes in any order, perhaps with gaps, and perhaps broadcast."""
    shape = [1 if chance.random() < 0.15 else size for size in shape[chance.choice([0, 0, 0, 1]) :]]
    axes = list(range(len(shape)))
    order = chance.sample(axes, len(axes)) if chance.random() < 0.4 else axes
    spare = chance.choice([0, 0, 1])
    whole = torch.randn([shape[axis] + spare for axis in order]) * 2
    dtype = chance.choice(types)
    whole = {torch.uint8: whole.abs(), torch.bool: whole > 0}.get(dtype, whole).to(dtype)
    return whole[(slice(spare, None),) * len(axes)].permute([order.index(axis) for axis in axes])


def random_function(seed, *, smooth=False, length=14):
    """Its source, and its inputs on the CPU. A smooth one has no updates, and no narrow types."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    shape = [chance.choice(SIZES) for _ in range(chance.choice([2, 3, 3, 4]))]
    if seed % 5 == 4:  # Some choices depend on the size.
        axis = chance.randrange(len(shape))
        shape[axis] *= chance.randint(MOST_ELEMENTS // 8, MOST_ELEMENTS // 2) // math.prod(shape)
    types = [torch.float32, torch.float32, torch.float64] if smooth else TYPES
    inputs = [_input(chance, shape, types) for _ in range(4)]
    names = [f"x{place}" for place in range(len(inputs))]
    head, lines = f"def function({', '.join(names)}):\n", []
    values = {"torch": torch, "F": F} | dict(zip(names, copy.deepcopy(inputs), strict=True))
    unused = set()
    while len(lines) < length:
        forms = chance.choices([text for _, text in FORMS], [weight for weight, _ in FORMS])[0]
        form = chance.choice(forms.strip().replace("\n", ";").split(";")).strip()
        a, b = chance.choice(names[-3:] if chance.random() < 0.6 else names), chance.choice(names)
        rank = max(values[a].dim(), 1)
        d, e = chance.randrange(rank), chance.randrange(rank)
        n = chance.randrange(values[a].size(d)) if values[a].dim() else 0
        call = form.format(a=a, b=b, d=d, e=e, n=n)
        if smooth and re.search(r"_\(|half|bfloat16|bool|//|%", form):
            continue
        if "@" in form and max(values[a].shape + values[b].shape, default=0) > 64:
            continue
        if "_(" in form and not _may_update(values[a], values[b] if "{b}" in form else None):
            continue
        try:
            result = eval(call, values)
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        if not 0 < result.numel() <= MOST_ELEMENTS:
            continue
        names.append(name := f"x{len(names)}")
        values[name] = result
        unused = unused - {a, b} | {name}
        lines.append(f"    {name} = {call}\n")
    returned = sorted(unused | {chance.choice(names)})
    return f"{head}{''.join(lines)}    return {', '.join(returned)},\n", inputs


def _may_update(target, source):
    """Eager results are undefined where the elements that are written overlap others."""
    repeats = any(
        size > 1 and stride == 0 for size, stride in zip(target.shape, target.stride(), strict=True)
    )
    memory = target.untyped_storage().data_ptr()
    return not repeats and (source is None or source.untyped_storage().data_ptr() != memory)
