"""Normalisation over any axes, of which batch, instance, group, layer and RMS norm are cases.

The statistics keep x's axes, with 1 for each that is reduced. They are float32, or float64 for
float64, and take two passes. Weights and biases broadcast to x, and may be of another type.
"""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Described, Shape, Typed, invalid
from seqwire._shared.operations.formulas import check_lines
from seqwire._shared.operations.parameters import Array, Flag, Parameter, Real, Result, SameShape
from seqwire._shared.operations.pieces import wide_bytes, wide_type
from seqwire._shared.operations.primitives import Formula, Primitives
from seqwire._shared.operations.reducing import line_sum, reduce
from seqwire._shared.operations.table import Arguments, operation

Beside: TypeAlias = Annotated[Array, Parameter("tensor", None, FLOATS, own_type=True)]


def _dot(a: Array, b: Array, count: Array) -> Array:
    return (a * b).sum(-1, keepdims=True) / count


def _squares(x: Array, mean: Array, count: Array) -> Array:
    return _dot(deviation := x - mean, deviation, count)


def _along(dy: Array, x: Array, mean: Array, scale: Array, weight: Array, count: Array) -> Array:
    return _dot(dy * weight, (x - mean) * scale, count)


def _scale(variance: Array, eps: Array) -> Array:
    return 1 / np.sqrt(variance + eps)


def _normalized(x: Array, mean: Array, scale: Array, weight: Array, bias: Array) -> Array:
    return (x - mean) * scale * weight + bias


def _gradient(
    dy: Array, x: Array, mean: Array, scale: Array, weight: Array, level: Array, along: Array
) -> Array:
    return scale * (dy * weight - level - (x - mean) * scale * along)


def _sum(device: Primitives, formula: Formula, out: Array, *inputs: Any) -> None:
    reduce(device, formula, out, *inputs, merge=line_sum)


def _beside(x: Array, other: Array, otherwise: float) -> Any:
    return otherwise if other is None else other[(None,) * (x.ndim - other.ndim) + (...,)]


def _check_operands(arguments: Arguments, shape: Shape, *names: str) -> None:
    for name in names:
        if (each := arguments[name]) is not None:
            checks.expands_to(name, each, shape)


def _statistics(x: Typed, axes: Shape) -> Described:
    gone = {checks.axis("axes", axis, x.shape) for axis in axes}
    if not 0 < len(gone) == len(axes):
        raise invalid("axes", axes, "at least one axis, and each at most once")
    for axis in range(len(x.shape)):
        check_lines(x.shape, [axis] if x.shape[axis] > 1 else [*gone])
    shape = tuple(1 if n in gone else size for n, size in enumerate(x.shape))
    return Described(shape, checks.sum_dtype(x.dtype))


def _check(arguments: Arguments) -> list[Described]:
    x, statistics = arguments["x"], _statistics(arguments["x"], arguments["axes"])
    if not math.isfinite(arguments["eps"]):
        raise invalid("eps", arguments["eps"], "a finite number")
    _check_operands(arguments, x.shape, "weight", "bias")
    _check_operands(arguments, statistics.shape, "fixed_mean", "fixed_variance")
    return [Described(x.shape, x.dtype), *[statistics] * 3]


def _scratch(x: Typed) -> int:
    """Partial sums. A GPU copies operands of more axes than three, if their strides differ."""
    size = math.prod(x.shape)
    return 16 * size // max(*x.shape, 1) + wide_bytes(x, size * (1 + (len(x.shape) > 3)))


@operation(
    results={name: Result() for name in ("y", "mean", "variance", "scale")},
    rule=_check,
    scratch=_scratch,
    primitives_only=True,
)
def normalize(
    device: Primitives,
    y: Array,
    mean: Array,
    variance: Array,
    scale: Array,
    x: SameShape,
    axes: Annotated[Shape, Parameter("integers")],
    weight: Beside = None,
    bias: Beside = None,
    eps: Real = 1e-5,
    fixed_mean: Beside = None,
    fixed_variance: Beside = None,
    centred: Flag = True,
) -> None:
    """(x - mean) * scale * weight + bias, with scale = 1 / sqrt(variance + eps) over `axes`."""
    count = float(math.prod(x.shape[axis] for axis in axes))
    if fixed_mean is not None:
        device.copy(mean, fixed_mean)
    elif centred and x.size:
        _sum(device, _dot, mean, x, 1.0, count)
    else:
        device.copy(mean, 0.0)
    if fixed_variance is not None:
        device.copy(variance, fixed_variance)
    elif x.size:
        _sum(device, _squares, variance, x, mean, count)
    else:
        variance.fill(math.nan)
    device.elementwise(_scale, scale, variance, eps)
    affine = _beside(x, weight, 1.0), _beside(x, bias, 0.0)
    device.elementwise(_normalized, y, x, mean, scale, *affine)


def _check_backward(arguments: Arguments) -> list[Described | None]:
    x, weight = arguments["x"], arguments["weight"]
    statistics = _statistics(x, arguments["axes"])
    for name in ("scale", "mean"):
        if arguments[name] is not None:
            checks.matches(name, arguments[name], *statistics)
    _check_operands(arguments, x.shape, "weight")
    own = None if weight is None else Described(weight.shape, weight.dtype)
    return [Described(x.shape, x.dtype), own, own]


def _backward_scratch(x: Typed, scale: Typed, weight: Typed | None) -> int:
    shared = checks.broadcast("weight.shape", () if weight is None else weight.shape, scale.shape)
    return _scratch(x) + 16 * math.prod(scale.shape) + 16 * math.prod(shared) * (shared != x.shape)


@operation(
    results={name: Result() for name in ("dx", "dweight", "dbias")},
    rule=_check_backward,
    scratch=_backward_scratch,
    primitives_only=True,
)
def normalize_backward(
    device: Primitives,
    dx: Array,
    dweight: Array,
    dbias: Array,
    dy: SameShape,
    x: SameShape,
    axes: Annotated[Shape, Parameter("integers")],
    scale: Beside,
    mean: Beside = None,
    weight: Beside = None,
    fixed: Flag = False,
) -> None:
    """The gradients for normalize's operands. Give the mean if `centred`; both may be `fixed`."""
    if not x.size:
        for each in (dweight, dbias) if weight is not None else ():
            each.fill(0)
        return
    centre, factor = _beside(x, mean, 0.0), _beside(x, weight, 1.0)
    plain, moment = dy, (dy, x, centre, scale)
    # Axes that both the statistics and the weight lack are summed once, for all four sums below.
    if (shared := np.broadcast_shapes(scale.shape, getattr(factor, "shape", ()))) != x.shape:
        plain, products = (device.empty(shared, np.float64) for _ in range(2))
        _sum(device, _dot, plain, dy, 1.0, 1.0)
        _sum(device, _along, products, *moment, 1.0, 1.0)
        moment = products, 1.0, 0.0, 1.0
    if weight is not None:
        _sum(device, _dot, dbias, plain, 1.0, 1.0)
        _sum(device, _along, dweight, *moment, 1.0, 1.0)
    if fixed:
        device.elementwise(_normalized, dx, dy, 0.0, scale, factor, 0.0)
        return
    count = float(x.size // scale.size)
    if count == 1 and mean is not None:  # A GPU's fused multiply-add would not cancel exactly.
        device.elementwise(_normalized, dx, dy, 0.0, scale, 0.0, 0.0)
        return
    level, along = 0.0, device.empty(scale.shape, wide_type(x))
    if mean is not None:
        _sum(device, _dot, level := device.empty(along.shape, along.dtype), plain, factor, count)
    _sum(device, _along, along, *moment, factor, count)
    device.elementwise(_gradient, dx, dy, x, centre, scale, factor, level, along)
