"""Elementwise operators. They use the eager kernels' functions, and round where those do."""

import functools
import itertools
import math
import string
from collections.abc import Callable
from typing import Any

import torch

from oldflame.torch.compilation.expressions import (
    FLOATS,
    Access,
    Expression,
    Index,
    apply,
    cast,
    expression,
    number,
    where,
)
from oldflame.torch.compilation.lowerings.body import LOWERINGS, Body, Lowering, lowers, overloads
from oldflame.torch.compilation.sizes import Symbolic, row_major
from oldflame.torch.compilation.steps import Loop
from oldflame.torch.compilation.values import Unfusable, Variable, View

Formula = Callable[..., Expression]


def _stand_in(argument: Any) -> Any:
    """Something that is promoted as the argument is."""
    if isinstance(argument, View):
        return torch.empty((1,) * min(argument.rank, 1), dtype=argument.dtype, device="meta")
    example = argument.example if isinstance(argument, Variable) else argument
    if isinstance(example, torch.Tensor):
        return torch.empty((), dtype=example.dtype, device="meta")
    kinds = {Symbolic: 0, torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    return kinds.get(type(example), example)


def _add(names: str, formula: Formula | str, *, tests: bool = False, wide: bool = False) -> None:
    """The formula gets the schema's arguments, with its operands promoted to the result's type.

    One that `tests` has its two operands' common type. A `wide` one takes a scalar beside halves
    with all its digits.
    """
    compute = functools.partial(apply, formula) if isinstance(formula, str) else formula

    def rule(promoted: list[bool], out: View, *arguments: Any) -> Loop:
        body = Body(out.sizes)
        dtype = torch.result_type(*map(_stand_in, arguments)) if tests else out.dtype

        def operand(argument: Any) -> Expression:
            is_scalar = not isinstance(argument, View) or argument.rank == 0
            return body.value(
                argument, torch.float32 if wide and is_scalar and dtype in FLOATS else dtype
            )

        values = (
            operand(argument) if promote and argument is not None else argument
            for argument, promote in zip(arguments, promoted, strict=True)
        )
        return body.store(out, compute(*values)).loop()

    for op in overloads(names):
        kinds = [str(argument.type) for argument in op._schema.arguments]
        promoted = ["Tensor" in kind or "number" in kind for kind in kinds]
        LOWERINGS[op] = Lowering(functools.partial(rule, promoted), True, False)


def _forms(name: str, *forms: str) -> str:
    return " ".join(f"{name}.{form}" for form in forms or ("Tensor", "Scalar"))


def _real(function: str, *constants: float) -> Formula:
    def formula(*operands: Expression) -> Expression:
        if not operands[0].dtype.is_floating_point:
            raise Unfusable
        return apply(function, *operands, *constants)

    return formula


def _plus(a: Expression, b: Expression, alpha: Expression) -> Expression:
    return a + b if _is(alpha, 1) else apply("AddScaled", a, b, alpha)


def _minus(a: Expression, b: Expression, alpha: Expression) -> Expression:
    return a - b if _is(alpha, 1) else apply("AddScaled", a, b, -alpha)


def _is(value: Expression, wanted: float) -> bool:
    return (value.operands[0] if value.op == "cast" else value).number == wanted


def _whole_division(function: str) -> Formula:
    def formula(a: Expression, b: Expression) -> Expression:
        if _is(b, 0) and not b.dtype.is_floating_point:
            raise Unfusable  # The eager operator raises.
        return apply(function, a, b)

    return formula


def _divide(a: Expression, b: Expression, rounding: str | None) -> Expression:
    return a / b if rounding is None else _whole_division(f"Div{rounding.title()}")(a, b)


def _power(base: Expression, exponent: Expression) -> Expression:
    special = {2: "Square", 3: "Cube", 0.5: "Sqrt", -0.5: "Rsqrt", -1: "Reciprocal"}
    for value, function in special.items():
        if _is(exponent, value) and (value in (2, 3) or base.dtype.is_floating_point):
            return apply(function, base)
    return apply("Pow", base, exponent)


def _clamp(x: Expression, low: Expression | None, high: Expression | None) -> Expression:
    if low is not None and high is not None:
        return apply("Clamp", x, low, high)
    bound = low or high
    assert bound is not None
    return apply("Max" if low else "Min", x, bound)


def _elu_backward(
    gradient: Expression,
    alpha: Expression,
    scale: Expression,
    input_scale: Expression,
    is_result: bool,
    x: Expression,
) -> Expression:
    function = "EluBackwardFromResult" if is_result else "EluBackward"
    return apply(function, gradient, x, alpha * scale, input_scale, scale)


def _gelu(suffix: str) -> Formula:
    return lambda *arguments: apply(
        ("GeluTanh" if arguments[-1] == "tanh" else "Gelu") + suffix, *arguments[:-1]
    )


_add(_forms("add"), _plus, wide=True)
_add(_forms("sub"), _minus, wide=True)
_add(_forms("rsub"), lambda a, b, alpha: _minus(b, a, alpha), wide=True)
_add(_forms("mul"), "Mul", wide=True)
_add(_forms("div"), "Div", wide=True)
_add(_forms("div", "Tensor_mode", "Scalar_mode"), _divide, wide=True)
_add("floor_divide floor_divide.Scalar", _whole_division("DivFloor"), wide=True)
_add(_forms("remainder"), _whole_division("Remainder"))
_add(_forms("fmod"), _whole_division("Fmod"))
_add("pow.Tensor_Scalar", _power)
_add("pow.Tensor_Tensor pow.Scalar", "Pow")
_add("addcmul", "AddProduct", wide=True)
_add("addcdiv", _real("AddQuotient"), wide=True)
_add(_forms("lerp"), _real("Lerp"), wide=True)
_add("abs", "Abs")
_add("neg", "Neg")
_add("sign sgn", "Sign")
_add("relu", "Relu")
_add("maximum clamp_min clamp_min.Tensor", "Max")
_add("minimum clamp_max clamp_max.Tensor", "Min")
_add("clamp clamp.Tensor hardtanh", _clamp)
_add("where.self", "Where")
_add(_forms("masked_fill"), lambda x, mask, value: where(mask, value, x))

for _name in [
    "reciprocal",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "erf",
    "erfc",
    "floor",
    "ceil",
    "trunc",
    "round",
    "frac",
    "tanh",
    "sigmoid",
    "silu",
    "mish",
    "softplus",
    "elu",
    "leaky_relu",
    "tanh_backward",
    "sigmoid_backward",
    "silu_backward",
    "mish_backward",
    "softplus_backward",
]:
    _add(
        _name,
        _real(string.capwords(_name, "_").replace("_", "")),
        wide=_name.startswith(("softplus", "elu", "leaky")),
    )
_add("hardswish", _real("HardSwish"))
_add("hardswish_backward", _real("HardSwishBackward"))
_add("hardsigmoid", _real("HardSigmoid", 1 / 6, 0.5))
_add("hardsigmoid_backward", _real("HardSigmoidBackward"))
_add("gelu", _gelu(""))
_add("gelu_backward", _gelu("Backward"))
_add("elu_backward", _elu_backward, wide=True)
_add("hardtanh_backward", "ClampBackward", wide=True)
_add("threshold", lambda x, limit, value: apply("Threshold", x, x, limit, value), wide=True)
_add("threshold_backward", lambda g, x, limit: apply("Threshold", x, g, limit, 0), wide=True)
_add(
    "leaky_relu_backward", lambda g, x, slope, _: apply("LeakyReluBackward", g, x, slope), wide=True
)
_add("_prelu_kernel", _real("LeakyRelu"))
_add("hardshrink", lambda x, limit: _real("HardShrink")(x, x, limit))
_add("fmax", "Fmax")
_add("fmin", "Fmin")
_add("xlogy.Tensor", _real("XLogY"))
_add("logaddexp", _real("LogAddExp", 1))
_add("native_dropout_backward", _real("MulScaled"))

for _name, _function in {
    "eq": "Equal",
    "ne": "NotEqual",
    "lt": "Less",
    "le": "LessEqual",
    "gt": "Greater",
    "ge": "GreaterEqual",
}.items():
    _add(_forms(_name), _function, tests=True)
for _name in ("and", "or", "xor"):
    _add(f"logical_{_name}", _name.title())
    _add(_forms(f"bitwise_{_name}"), f"Bit{_name.title()}")
_add("logical_not", lambda x: apply("Equal", x, 0))
_add(
    "bitwise_not",
    lambda x: apply("Equal", x, 0) if x.dtype == torch.bool else apply("BitXor", x, -1),
)


def _test(formula: Formula, out: View, x: View) -> Loop:
    if not x.dtype.is_floating_point:
        raise Unfusable
    body = Body(out.sizes)
    return body.store(out, formula(body.load(x))).loop()


for _name, _formula in {
    "isnan": _real("IsNan"),
    "isinf": _real("IsInfinite"),
    "isneginf": lambda x: apply("Equal", x, -math.inf),
    "isposinf": lambda x: apply("Equal", x, math.inf),
}.items():
    lowers(_name)(functools.partial(_test, _formula))


@lowers("nan_to_num")
def _nan_to_num(out: View, x: View, *given: float | None) -> Loop:
    if not x.dtype.is_floating_point:
        raise Unfusable
    usual = 0, torch.finfo(x.dtype).max, torch.finfo(x.dtype).min
    values = (other if own is None else own for own, other in zip(given, usual, strict=True))
    body = Body(out.sizes)
    return body.store(out, apply("NanToNumber", body.load(x), *values)).loop()


@lowers("glu")
def _glu(out: View, x: View, dim: int) -> Loop:
    starts = x.offset, x.offset + out.sizes[dim] * x.strides[dim]
    body = Body(out.sizes)
    halves = (body.load(View(x.variable, out.sizes, x.strides, start)) for start in starts)
    return body.store(out, apply("Glu", *halves)).loop()


_draws = itertools.count()


@lowers("native_dropout")
def _dropout(out: View | None, mask: View | None, x: View, chance: Any, train: bool | None) -> Loop:
    if x.dtype not in FLOATS or not isinstance(chance, float) or train is False or chance <= 0:
        raise Unfusable
    body = Body(x.sizes)
    if chance >= 1:  # Eager dropout then draws nothing.
        return body.store(out, body.load(x) * 0).store(mask, number(0, torch.bool)).loop()
    # The eager kernel numbers the elements as they lie in memory, if they leave no gaps.
    strides = x.strides if x.layout.is_dense() else row_major(x.sizes)
    places = Access(None, Index(0, body.index(View(x.variable, x.sizes, strides, 0)).strides))
    kept = expression("keep", torch.bool, access=places, detail=(next(_draws), chance))
    factor = where(kept, number(1 / (1 - chance), x.dtype), 0)
    return body.store(out, cast(body.load(x) * factor, x.dtype)).store(mask, kept).loop()
