"""A random graph as it grows. Its extents are numbers, or "b" and "n", which each run chooses."""

import dataclasses
import json
import random

import numpy as np
from onnx import helper

# One, and widths on both sides of a vector, a run of 16 bytes and a warp.
WIDTHS = (1, 1, 2, 3, 4, 7, 8, 16, 17, 33)


@dataclasses.dataclass
class Value:
    name: str
    shape: tuple
    # Both providers give the same bits, so a step such as rounding or sorting may follow.
    exact: bool

    def __str__(self):
        return self.name


class Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.dtype = np.dtype(np.float16 if self.chance(0.15) else np.float32)
        self.onnx_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.lines, self.values, self.inputs, self.constants = [], [], [], {}
        self.read = set()
        self.may_be_empty = True

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def width(self):
        return self.pick(WIDTHS)

    def any_shape(self):
        c, d = self.width(), self.width()
        return self.pick(
            [("n", c), ("b", "n", c), ("b", c, "n"), ("b", c, "n", d), ("b", 2, "n", d)]
        )

    def recent_value(self):
        return self.values[-1] if self.chance(0.7) else self.pick(self.values)

    def add_input(self, shape):
        self.inputs.append(Value(f"x{len(self.inputs)}", tuple(shape), True))
        self.values.append(self.inputs[-1])
        return self.inputs[-1]

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        return name

    def integers(self, *numbers):
        return self.constant(np.array(numbers, np.int64))

    def number(self, number):
        return self.constant(self.dtype.type(number))

    def weights(self, *shape, scale=1.0):
        return self.constant(self.numbers.normal(0, scale, shape).astype(self.dtype))

    def codes(self, dtype, *shape):
        return self.constant(self.numbers.integers(0, 256, shape).astype(dtype))

    def operand(self, shape):
        """An earlier value, a new input or a constant, which broadcasts to the shape."""
        alike = [value for value in self.values if value.shape == shape]
        if alike and self.chance(0.4):
            return self.pick(alike)
        tail = shape[self.pick(range(len(shape) + 1)) :]
        if self.chance(0.5):
            return self.add_input([1 if self.chance(0.2) else extent for extent in tail])
        fixed = tuple(extent if isinstance(extent, int) else 1 for extent in tail)
        return Value(self.weights(*fixed), fixed, True)

    def node(self, operator, *inputs, outputs=1, **attributes):
        """Gives the name of its output, or a list of several."""
        names = [f"t{len(self.lines)}_{i}" for i in range(outputs)]
        listed = ", ".join(f"{key} = {json.dumps(value)}" for key, value in attributes.items())
        head = f"{operator}<{listed}>" if attributes else operator
        self.lines.append(f"{', '.join(names)} = {head}({', '.join(map(str, inputs))})")
        self.read.update(map(str, inputs))
        return names[0] if outputs == 1 else names

    def give(self, name, shape, exact=False):
        """Offers a node's output to later layers."""
        self.values.append(Value(name, tuple(shape), exact))
        return self.values[-1]

    def outputs(self):
        made = [value.name for value in self.values if value not in self.inputs]
        return [name for name in made if name not in self.read or self.chance(0.15)]

    def feeds(self, sizes):
        shapes = {x.name: [sizes.get(extent, extent) for extent in x.shape] for x in self.inputs}
        return {
            name: np.array(self.numbers.normal(0, 1, shape), self.dtype)
            for name, shape in shapes.items()
        }
