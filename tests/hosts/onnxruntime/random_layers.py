"""What random graphs are made of. A layer adds nodes that read the value `x` to graph `g`."""

import math

import numpy as np

LAYERS = []
PIXEL_MAPS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
)


def layer(*needs, ranks=(1, 5), weight=1):
    def register(function):
        row = (function, *ranks, lambda g, x: all(need(g, x) for need in needs))
        LAYERS.extend([row] * weight)
        return function

    return register


def exact(g, x):
    return x.exact


def single(g, x):
    return g.dtype == np.float32


def fixed(axis):
    return lambda g, x: isinstance(x.shape[axis], int)


def fixed_axes(x):
    return [axis for axis, extent in enumerate(x.shape) if isinstance(extent, int)]


def any_fixed(g, x):
    return bool(fixed_axes(x))


def replaced(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


# Elementwise


@layer(weight=3)
def activation(g, x):
    kind = g.pick(("Relu", "Neg", "Abs", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid"))
    bounds = [g.weights() for _ in range(g.pick((1, 2, 2)))] if kind == "Clip" else []
    g.give(g.node(kind, x, *bounds), x.shape, x.exact and kind in ("Relu", "Neg", "Abs", "Clip"))


@layer()
def gated_activation(g, x):
    if g.chance(0.5):
        return g.give(g.node("Mul", x, g.node("Sigmoid", x)), x.shape)
    gate = g.node("Add", g.node("Erf", g.node("Div", x, g.number(2**0.5))), g.number(1))
    return g.give(g.node("Mul", g.node("Mul", x, gate), g.number(0.5)), x.shape)


@layer(weight=3)
def arithmetic(g, x):
    kind, pair = g.pick(("Add", "Add", "Sub", "Mul", "Max", "Min")), [x, g.operand(x.shape)]
    g.random.shuffle(pair)
    is_exact = kind in ("Max", "Min") and all(value.exact for value in pair)
    g.give(g.node(kind, *pair), x.shape, is_exact)


@layer(exact)
def choice(g, x):
    test = g.node(g.pick(("Less", "GreaterOrEqual")), x, g.weights())
    g.give(g.node("Where", test, g.operand(x.shape), x), x.shape)


@layer(exact)
def whole_numbers(g, x):
    whole = g.node("Cast", g.node("Mul", x, g.number(4)), to=g.pick((6, 7)))
    result = g.node(g.pick(("Add", "Mul", "Max")), whole, g.node("Abs", whole))
    g.give(g.node("Mul", g.node("Cast", result, to=g.onnx_type), g.number(1 / 64)), x.shape)


def epilogue(g, x):
    for step in (arithmetic, arithmetic, activation, gated_activation):
        if g.chance(0.4):
            step(g, x)
            x = g.values[-1]


# Layout


@layer(ranks=(2, 5), weight=3)
def transpose(g, x):
    order = g.random.sample(range(len(x.shape)), len(x.shape))
    g.give(g.node("Transpose", x, perm=order), [x.shape[axis] for axis in order], x.exact)


@layer(any_fixed, weight=2)
def strided_slice(g, x):
    axis, step = g.pick(fixed_axes(x)), g.pick((1, 1, 2, -1, -3))
    start, end = g.pick(range(x.shape[axis])), 99 if step > 0 else -99
    name = g.node("Slice", x, *(g.integers(number) for number in (start, end, axis, step)))
    g.give(name, replaced(x.shape, axis, len(range(x.shape[axis])[start:end:step])), x.exact)


@layer(any_fixed)
def split(g, x):
    axis = g.pick(fixed_axes(x))
    first = g.pick(range(x.shape[axis]))
    sizes = (first, x.shape[axis] - first)
    names = g.node("Split", x, g.integers(*sizes), axis=axis, outputs=2)
    for name, size in zip(names, sizes, strict=True):
        if size > 0:
            g.give(name, replaced(x.shape, axis, size), x.exact)


@layer(any_fixed)
def concat(g, x):
    axis, extra = g.pick(fixed_axes(x)), g.pick((0, 1, 3))
    parts = [x, x] if g.chance(0.3) else [x, g.add_input(replaced(x.shape, axis, extra))]
    if parts[1].shape[axis] == 0:
        g.values.pop()
    shape = replaced(x.shape, axis, sum(part.shape[axis] for part in parts))
    g.give(g.node("Concat", *parts[:: g.pick((1, -1))], axis=axis), shape, x.exact)


@layer(any_fixed)
def pad(g, x):
    axis, mode = g.pick(fixed_axes(x)), g.pick(("constant", "edge", "reflect", "wrap"))
    pads = [g.pick(range(min(x.shape[axis], 3))) for _ in range(2)]
    before, after = (replaced((0,) * len(x.shape), axis, count) for count in pads)
    name = g.node("Pad", x, g.integers(*before, *after), g.number(0.5), mode=mode)
    g.give(name, replaced(x.shape, axis, x.shape[axis] + sum(pads)), x.exact)


@layer(ranks=(1, 4))
def expand(g, x):
    axis, count = g.pick(range(len(x.shape) + 1)), g.pick((1, 2, 3))
    to = replaced((1,) * (len(x.shape) + 1), axis, count)
    name = g.node("Expand", g.node("Unsqueeze", x, g.integers(axis)), g.integers(*to))
    g.give(name, (*x.shape[:axis], count, *x.shape[axis:]), x.exact)


@layer(fixed(-1), ranks=(1, 4), weight=2)
def reshape(g, x):
    """To a shape that is worked out in the graph, as exporters do it."""
    merged = 2 if len(x.shape) > 1 and fixed(-2)(g, x) else 1
    size = math.prod(x.shape[-merged:])
    factor = g.pick([n for n in range(1, size + 1) if size % n == 0])
    tail = g.pick([(size,), (factor, size // factor)])
    to = g.node("Concat", g.node("Shape", x, end=-merged), g.integers(*tail), axis=0)
    g.give(g.node("Reshape", x, to, allowzero=1), x.shape[:-merged] + tail, x.exact)


@layer(any_fixed, ranks=(2, 4))
def gather(g, x):
    axis, shape = g.pick(fixed_axes(x)), g.pick([(), (1,), (3,), (2, 2), (20,)])
    indices = g.constant(g.numbers.integers(-x.shape[axis], x.shape[axis], shape))
    g.give(g.node("Gather", x, indices, axis=axis), replaced(x.shape, axis, *shape), x.exact)


@layer(exact, fixed(-1), ranks=(2, 4))
def computed_indices(g, x):
    if g.chance(0.5):
        best, width = g.node("ArgMax", x, axis=-1, keepdims=0), g.width()
        table = g.weights(x.shape[-1], width)
        return g.give(g.node("Gather", table, best), (*x.shape[:-1], width), True)
    k = g.pick(range(x.shape[-1])) + 1
    _, best = g.node("TopK", x, g.integers(k), largest=g.pick((0, 1)), outputs=2)
    return g.give(g.node("GatherElements", x, best, axis=-1), (*x.shape[:-1], k), True)


@layer(any_fixed, single, weight=2)
def resize(g, x):
    axes = [axis for axis in fixed_axes(x) if g.chance(0.6)] or fixed_axes(x)
    shape = list(x.shape)
    for axis in axes:
        shape[axis] = max(int(shape[axis] * g.pick((0.5, 1, 1.5, 2, 3))), 1)
    # The CPU interpolates along the last two axes only.
    may_blend = len(shape) in (2, 4) and min(axes) >= len(shape) - 2
    attributes = {
        "mode": g.pick(("nearest", "linear", "cubic")) if may_blend else "nearest",
        "nearest_mode": g.pick(("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        "coordinate_transformation_mode": g.pick(PIXEL_MAPS),
    }
    sizes = g.integers(*(shape[axis] for axis in axes))
    g.give(g.node("Resize", x, "", "", sizes, axes=axes, **attributes), shape)


@layer(any_fixed)
def tile(g, x):
    axis = g.pick(fixed_axes(x))
    repeats = g.integers(*replaced((1,) * len(x.shape), axis, 2))
    g.give(g.node("Tile", x, repeats), replaced(x.shape, axis, 2 * x.shape[axis]), x.exact)


@layer(ranks=(2, 5))
def triangle(g, x):
    diagonal = g.constant(np.int64(g.pick((-1, 0, 2))))
    g.give(g.node("Trilu", x, diagonal, upper=g.pick((0, 1))), x.shape, x.exact)


@layer(exact, single, fixed(-1))
def scatter(g, x):
    best = g.node("ArgMin", x, axis=-1)
    places = g.node("Concat", best, best, axis=-1)
    updates = g.add_input((*x.shape[:-1], 2))
    reduction = g.pick(("add", "mul", "max", "min"))
    g.give(g.node("ScatterElements", x, places, updates, axis=-1, reduction=reduction), x.shape)


# Reductions and norms


@layer(ranks=(2, 5), weight=2)
def reduce(g, x):
    axis, keep = g.pick(range(len(x.shape))), g.pick((0, 1))
    kinds = ["ReduceSum", "ReduceL2"]
    if axis in fixed_axes(x):
        kinds += ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp"]
    name = g.node(g.pick(kinds), x, g.integers(axis), keepdims=keep)
    g.give(name, replaced(x.shape, axis, *[1] * keep))


@layer(ranks=(3, 5))
def sum_of_several_axes(g, x):
    axes = g.random.sample(range(len(x.shape)), 2)
    total = g.node("ReduceSum", g.node("Mul", x, g.number(1 / 8)), g.integers(*axes))
    g.give(total, [1 if axis in axes else extent for axis, extent in enumerate(x.shape)])


@layer(single)
def running_sum(g, x):
    axis = g.constant(np.int64(g.pick(range(len(x.shape)))))
    g.give(g.node("CumSum", x, axis, exclusive=g.pick((0, 1)), reverse=g.pick((0, 1))), x.shape)


@layer()
def softmax(g, x):
    g.give(g.node(g.pick(("Softmax", "LogSoftmax")), x, axis=g.pick(range(len(x.shape)))), x.shape)


@layer(fixed(-1), weight=2)
def layer_norm(g, x):
    scale, shift = g.weights(x.shape[-1]), g.weights(x.shape[-1])
    if g.chance(0.4):
        return g.give(g.node("LayerNormalization", x, scale, shift, epsilon=0.5), x.shape)
    last = g.integers(-1)
    centred = g.node("Sub", x, g.node("ReduceMean", x, last)) if g.chance(0.5) else x
    square = g.node("ReduceMean", g.node("Pow", centred, g.number(2)), last)
    normed = g.node("Div", centred, g.node("Sqrt", g.node("Add", square, g.number(0.5))))
    return g.give(g.node("Add", g.node("Mul", normed, scale), shift), x.shape)


@layer(fixed(1), ranks=(3, 4))
def channel_norm(g, x):
    scale, shift, mean = (g.weights(x.shape[1]) for _ in range(3))
    if g.chance(0.5):
        g.may_be_empty = False  # the CPU provider would crash
        return g.give(g.node("InstanceNormalization", x, scale, shift, epsilon=0.5), x.shape)
    variance = g.constant(g.numbers.uniform(1, 2, x.shape[1]).astype(g.dtype))
    return g.give(g.node("BatchNormalization", x, scale, shift, mean, variance), x.shape)


# Products


@layer(fixed(-1), weight=4)
def linear(g, x):
    """Up to three products of one input, which may be joined."""
    depth = x.shape[-1]
    for _ in range(g.pick((1, 1, 2, 3))):
        width = g.pick((g.width(), 8))
        if len(x.shape) == 2 and g.chance(0.6):
            turned = g.pick((0, 1))
            w = g.weights(*(depth, width)[:: 1 - 2 * turned], scale=depth**-0.5)
            factors = {"alpha": 0.5, "beta": 2.0} if g.chance(0.3) else {}
            bias = g.weights(*g.pick([(width,), (1, width), ()]))
            name = g.node("Gemm", x, w, bias, transB=turned, **factors)
        else:
            name = g.node("MatMul", x, g.weights(depth, width, scale=depth**-0.5))
        epilogue(g, g.give(name, (*x.shape[:-1], width)))


@layer(ranks=(2, 4))
def product_of_inputs(g, x):
    width = g.pick(("n", 1, 4))
    other = g.add_input((*x.shape[g.pick(range(len(x.shape) - 1)) : -2], x.shape[-1], width))
    product = g.node("Mul", g.node("MatMul", x, other), g.number(0.25))
    epilogue(g, g.give(product, (*x.shape[:-1], width)))


@layer(fixed(-1), ranks=(2, 4), weight=2)
def attention(g, x):
    rank, width = len(x.shape), g.pick((1, 4, 8))
    keys, values = g.add_input(x.shape), g.add_input((*x.shape[:-1], width))
    turned = g.node("Transpose", keys, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = g.node("Div", g.node("MatMul", x, turned), g.number(x.shape[-1]))
    if g.chance(0.6):
        scores = g.node("Add", scores, g.operand((*x.shape[:-1], x.shape[-2])))
    g.give(g.node("MatMul", g.node("Softmax", scores, axis=-1), values), values.shape)


@layer(fixed(-1), single, ranks=(2, 4))
def einsum(g, x):
    width = g.width()
    w = g.weights(width, x.shape[-1], scale=x.shape[-1] ** -0.5)
    name = g.node("Einsum", x, w, equation="...ij,kj->...ki")
    g.give(name, (*x.shape[:-2], width, x.shape[-2]))


@layer(fixed(-1), single, ranks=(3, 3))
def recurrent(g, x):
    (kind, gates), size = g.pick((("RNN", 1), ("GRU", 3), ("LSTM", 4))), g.pick((1, 4, 7))
    direction, count = g.pick((("forward", 1), ("reverse", 1), ("bidirectional", 2)))
    matrices = [g.weights(count, gates * size, n, scale=0.5 / n) for n in (x.shape[-1], size)]
    bias = g.weights(count, 2 * gates * size)
    g.may_be_empty = False  # the CPU provider would abort
    name = g.node(kind, x, *matrices, bias, hidden_size=size, direction=direction)
    g.give(name, (x.shape[0], count, x.shape[1], size))


def windows(g, x):
    """Attributes, and the output's extents. Along an axis that varies, the extent is kept."""
    taps, strides, dilations, pads, extents = [], [], [], [], []
    for extent in x.shape[2:]:
        is_fixed = isinstance(extent, int)
        taps.append(g.pick((1, 3)))
        strides.append(g.pick((1, 2)) if is_fixed else 1)
        dilations.append(g.pick((1, 1, 2)))
        pads.append(taps[-1] // 2 * dilations[-1])
        extents.append(-(-extent // strides[-1]) if is_fixed else extent)
    attributes = {"kernel_shape": taps, "strides": strides, "dilations": dilations}
    return attributes | {"pads": pads * 2}, extents


@layer(fixed(1), ranks=(3, 4), weight=3)
def convolution(g, x):
    (attributes, extents), groups = windows(g, x), g.pick((1, 1, x.shape[1]))
    channels = g.width() if groups == 1 else groups * g.pick((1, 2))
    kernel = (x.shape[1] // groups, *attributes["kernel_shape"])
    inputs = [g.weights(channels, *kernel, scale=math.prod(kernel) ** -0.5), g.weights(channels)]
    name = g.node("Conv", x, *inputs[: g.pick((1, 2))], group=groups, **attributes)
    epilogue(g, g.give(name, (x.shape[0], channels, *extents)))


@layer(fixed(1), ranks=(3, 4))
def transposed_convolution(g, x):
    axes, channels = len(x.shape) - 2, g.width()
    strides = [g.pick((1, 2)) if isinstance(extent, int) else 1 for extent in x.shape[2:]]
    w = g.weights(x.shape[1], channels, *[3] * axes, scale=(x.shape[1] * 3**axes) ** -0.5)
    name = g.node("ConvTranspose", x, w, g.weights(channels), strides=strides, pads=[1, 1] * axes)
    extents = [n if step == 1 else 2 * n - 1 for n, step in zip(x.shape[2:], strides, strict=True)]
    epilogue(g, g.give(name, (x.shape[0], channels, *extents)))


@layer(ranks=(3, 4))
def pool(g, x):
    attributes, extents = windows(g, x)
    del attributes["dilations"]
    attributes["pads"] = [taps // 2 for taps in attributes["kernel_shape"]] * 2
    kind = g.pick(("MaxPool", "AveragePool"))
    if kind == "AveragePool":
        attributes["count_include_pad"] = g.pick((0, 1))
    g.give(g.node(kind, x, **attributes), (*x.shape[:2], *extents))


# Quantised


def quantised(g, x):
    """Codes, their scale and their zero point."""
    if g.chance(0.4):
        return g.node("DynamicQuantizeLinear", x, outputs=3)
    scale, zero = g.number(1 / 32), g.constant(np.uint8(g.pick((0, 120, 128))))
    return g.node("QuantizeLinear", x, scale, zero), scale, zero


def quantised_weights(g, shape, axis, depth):
    """Likewise, with one scale or with one for each index of the axis."""
    each, dtype = g.pick([(), (shape[axis],)]), g.pick((np.uint8, np.int8))
    scale = g.numbers.uniform(0.5, 1, each) / (100 * depth**0.5)
    return g.codes(dtype, *shape), g.constant(np.float32(scale)), g.codes(dtype, *each)


@layer(exact, single, fixed(-1), weight=6)
def quantised_linear(g, x):
    depth, width = x.shape[-1], g.width()
    codes, scale, zero = quantised(g, x)
    w, w_scale, w_zero = quantised_weights(g, (depth, width), 1, depth)
    if g.chance(0.5):
        g.constants[w] //= 2  # without VNNI, the CPU's products of signed bytes would saturate
        sums = g.node("Cast", g.node("MatMulInteger", codes, w, zero, w_zero), to=1)
        name = g.node("Mul", sums, g.node("Mul", scale, w_scale))
    else:
        weights = g.node("DequantizeLinear", w, w_scale, w_zero, axis=1)
        name = g.node("MatMul", g.node("DequantizeLinear", codes, scale, zero), weights)
    epilogue(g, g.give(name, (*x.shape[:-1], width)))


@layer(exact, single, fixed(1), ranks=(3, 4), weight=4)
def quantised_convolution(g, x):
    (attributes, extents), channels = windows(g, x), g.width()
    shape = (channels, x.shape[1], *attributes["kernel_shape"])
    codes, scale, zero = quantised(g, x)
    if g.chance(0.4):
        w, w_zero = g.codes(np.uint8, *shape), g.codes(np.uint8)
        sums = g.node("Cast", g.node("ConvInteger", codes, w, zero, w_zero, **attributes), to=1)
        name = g.node("Mul", sums, g.number(1e-5))
    else:
        parts = quantised_weights(g, shape, 0, math.prod(shape[1:]))
        weights = g.node("DequantizeLinear", *parts, axis=0)
        image = g.node("DequantizeLinear", codes, scale, zero)
        name = g.node("Conv", image, weights, g.weights(channels), **attributes)
    epilogue(g, g.give(name, (x.shape[0], channels, *extents)))


@layer(fixed(-1), ranks=(2, 4), weight=2)
def matmul_nbits(g, x):
    depth, width, block = x.shape[-1], g.width(), g.pick((16, 32))
    blocks = -(-depth // block)
    inputs = [
        g.codes(np.uint8, width, blocks, block // 2),
        g.weights(width, blocks, scale=0.2 * depth**-0.5),
        g.codes(np.uint8, width, -(-blocks // 2)),
    ][: g.pick((2, 3))]
    name = g.node("com.microsoft.MatMulNBits", x, *inputs, K=depth, N=width, block_size=block)
    epilogue(g, g.give(name, (*x.shape[:-1], width)))
