"""Operators that are a formula for each element."""

import functools
import math
from collections.abc import Callable

from seqwire._shared.checks import FLOATS, unsupported
from seqwire._shared.onnx_files import dtype_of
from seqwire_server.onnx.operators.table import Known, operator
from seqwire_server.onnx.values import Value, apply, cast, filled, where

_SAME_NAME = """
    Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor Less Log Log1p
    Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh Where
"""
_RENAMED = {
    "Abs": "absolute",
    "And": "bitwise_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Or": "bitwise_or",
    "Sub": "subtract",
    "Xor": "bitwise_xor",
}


def _softplus(x: Value) -> Value:
    return apply("maximum", x, 0) + apply("log1p", apply("exp", apply("absolute", x) * -1))


def _hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return apply("clamp", x * alpha + beta, 0, 1)


def _elu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > 0, x, apply("expm1", x) * alpha)


def _plain(name: str) -> Callable[..., Value]:
    return lambda *inputs: apply(name, *inputs)


def _joined(name: str) -> Callable[..., Value]:
    return lambda *inputs: functools.reduce(functools.partial(apply, name), inputs)


FORMULAS: dict[str, Callable[..., Value]] = {
    **{
        name: _plain(own)
        for name, own in ({each: each.lower() for each in _SAME_NAME.split()} | _RENAMED).items()
    },
    "BitwiseNot": lambda x: ~x,
    "Celu": lambda x, *, alpha=1.0: where(x > 0, x, apply("expm1", x / alpha) * alpha),
    "Div": lambda a, b: a / b,
    "Elu": _elu,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: apply("less_equal", b, a),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "Identity": lambda x: x,
    "IsNaN": lambda x: apply("not_equal", x, x),
    "LeakyRelu": lambda x, *, alpha=0.01: apply("leaky_relu", x, alpha),
    "Max": _joined("maximum"),
    "Mean": lambda *inputs: _joined("add")(*inputs) / len(inputs),
    "Min": _joined("minimum"),
    "Mish": lambda x: x * apply("tanh", _softplus(x)),
    "Mod": lambda a, b, *, fmod=0: apply("fmod" if fmod else "remainder", a, b),
    "Not": lambda x: ~x,
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "Reciprocal": lambda x: apply("divide", 1, x),
    "Relu": lambda x: apply("maximum", x, 0),
    "Selu": lambda x, *, alpha=1.6732632, gamma=1.050701: _elu(x, alpha=alpha) * gamma,
    "Shrink": lambda x, *, bias=0.0, lambd=0.5: where(
        x < -lambd, x + bias, where(x > lambd, x - bias, 0)
    ),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (apply("absolute", x) + 1),
    "Sum": _joined("add"),
    "Swish": lambda x, *, alpha=1.0: x * apply("sigmoid", x * alpha),
    "ThresholdedRelu": lambda x, *, alpha=1.0: where(x > alpha, x, 0),
}
for _name, _formula in FORMULAS.items():
    operator(_name)(_formula)


@operator("Gelu")
def _gelu(x: Value, *, approximate: str = "none") -> Value:
    return apply("gelu", x, approximate="tanh" if approximate == "tanh" else "none")


@operator("Clip")
def _clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


@operator("Pow")
def _power(x: Value, exponent: Value) -> Value:
    if exponent.ndim <= x.ndim and exponent.number in (2, 3):
        return x * x if exponent.number == 2 else x * x * x
    if x.dtype not in FLOATS and exponent.dtype in FLOATS:
        return cast(apply("power", cast(x, "float64"), cast(exponent, "float64")), x.dtype)
    return apply("power", x, cast(exponent, x.dtype))


@operator("IsInf")
def _is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    sides = [-math.inf] * bool(detect_negative) + [math.inf] * bool(detect_positive)
    found = [apply("equal", x, each) for each in sides]
    return _joined("bitwise_or")(*found) if found else filled(x.shape, False, "bool")


# The attributes of these two concern only 8-bit floats.
@operator("Cast")
def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, dtype_of("the result", to))


@operator("CastLike")
def _cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, like.dtype)


@operator("Dropout")
def _dropout(
    x: Value, ratio: Known = 0.5, training_mode: Known = False, *, seed: int = 0
) -> list[Value]:
    if training_mode and ratio != 0:
        raise unsupported("training_mode", True, "a graph that was exported for inference")
    return [x, filled(x.shape, True, "bool")]
