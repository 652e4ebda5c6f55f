"""Operations that reduce axes away."""

import math
from typing import Annotated, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Described, Shape, Typed, invalid
from seqwire._shared.operations import arithmetic, functions
from seqwire._shared.operations.formulas import reduced_shape, reduction, with_axes
from seqwire._shared.operations.parameters import (
    Array,
    Flag,
    Floats,
    Integer,
    Parameter,
    Real,
    Result,
    Tensor,
)
from seqwire._shared.operations.primitives import Formula, Primitives
from seqwire._shared.operations.reducing import reduce, reduction_scratch
from seqwire._shared.operations.table import operation

Axes: TypeAlias = Annotated[Shape | None, Parameter("integers")]


@reduction(empty=0, integers="int64")
def sum(x: Tensor) -> Array:
    """The sum over `axes`, by default all. That of integers or booleans is int64."""
    return x.sum(-1, keepdims=True)


@reduction(empty=1, integers="int64")
def prod(x: Tensor) -> Array:
    """The product over `axes`, by default all. That of integers or booleans is int64."""
    return x.prod(-1, keepdims=True)


@reduction(empty=None)
def max(x: Tensor) -> Array:
    """The largest element over `axes`, by default all, or NaN if there is one."""
    return x.max(-1, keepdims=True)


@reduction(empty=None)
def min(x: Tensor) -> Array:
    """The smallest element over `axes`, by default all, or NaN if there is one."""
    return x.min(-1, keepdims=True)


def _divided_sum(x: Array, divisor: Array) -> Array:
    return x.sum(-1, keepdims=True) / divisor


def _fill_with_means(device: Primitives, means: Array, x: Array) -> None:
    reduce(device, _divided_sum, means, x, x.size // means.size, merge=sum)


@operation(
    rule=lambda x, axes, keepdims: [Described(reduced_shape(x, axes, keepdims), x.dtype)],
    scratch=reduction_scratch,
    primitives_only=True,
)
def mean(
    device: Primitives, result: Array, x: Floats, axes: Axes = None, keepdims: Flag = False
) -> None:
    """The mean over `axes`, by default all. That of no elements is NaN."""
    if x.size:
        _fill_with_means(device, with_axes(result, x, axes), x)
    else:
        result.fill(math.nan)


def _deviations(x: Array, centre: Array) -> Array:
    return ((x - centre) * (x - centre)).sum(-1, keepdims=True)


def _two_statistics(x: Typed, axes: Shape | None, keepdims: bool) -> list[Described]:
    return [Described(reduced_shape(x, axes, keepdims), checks.sum_dtype(x.dtype))] * 2


@operation(
    results={"mean": Result(), "variance": Result()},
    rule=_two_statistics,
    scratch=reduction_scratch,
    primitives_only=True,
)
def moments(
    device: Primitives,
    mean: Array,
    variance: Array,
    x: Floats,
    axes: Axes = None,
    keepdims: Flag = False,
    correction: Real = 0.0,
) -> None:
    """Mean and variance over `axes`, in float32 or wider. The divisor is count - `correction`."""
    if not x.size:
        mean.fill(math.nan)
        variance.fill(math.nan)
        return
    mean, variance, count = *(with_axes(a, x, axes) for a in (mean, variance)), x.size // mean.size
    _fill_with_means(device, mean, x)
    reduce(device, _deviations, squares := device.empty(mean.shape, "f8"), x, mean, merge=sum)
    divisor = count - correction if count > correction else 0.0
    device.elementwise(arithmetic.divide, variance, squares, divisor)


def _any_norm(x: Array, order: Array, inverse: Array) -> Array:
    return functions.power(functions.power(np.abs(x), order).sum(-1, keepdims=True), inverse)


_NORMS: dict[float, Formula] = {
    1: lambda x: np.abs(x).sum(-1, keepdims=True),
    2: lambda x: np.sqrt((x * x).sum(-1, keepdims=True)),
    math.inf: lambda x: np.abs(x).max(-1, keepdims=True),
    -math.inf: lambda x: np.abs(x).min(-1, keepdims=True),
}


def _check_norm(x: Typed, axes: Shape | None, keepdims: bool, order: float) -> list[Described]:
    if not abs(order) > 0:
        raise invalid("order", order, "a number other than 0")
    return [Described(reduced_shape(x, axes, keepdims, 0 < order < math.inf), x.dtype)]


@operation(rule=_check_norm, scratch=reduction_scratch, primitives_only=True)
def norm(
    device: Primitives,
    result: Array,
    x: Floats,
    axes: Axes = None,
    keepdims: Flag = False,
    order: Real = 2.0,
) -> None:
    """sum(abs(x) ** order) ** (1 / order) over `axes`, by default all. `order` may be infinite."""
    if not x.size:
        result.fill(0)
        return
    formula, numbers = (_NORMS[order], ()) if order in _NORMS else (_any_norm, (order, 1 / order))
    reduce(device, formula, with_axes(result, x, axes), x, *numbers)


def _first_of(x: Array, extreme: Array) -> Array:
    return np.where((x == extreme) | (x != x), 1.0, 0.0).argmax(-1, keepdims=True)


def _first_largest(x: Array) -> Array:
    return _first_of(x, max(x))


def _first_smallest(x: Array) -> Array:
    return _first_of(x, min(x))


def _positions(x: Typed, axis: int, keepdims: bool) -> list[Described]:
    axes = (checks.axis("axis", axis, x.shape),)
    return [Described(reduced_shape(x, axes, keepdims, may_be_empty=False), "int64")]


def _one_line(x: Typed, axis: int) -> int:
    """The CPU widens it, and marks its extremes."""
    return 18 * x.shape[axis]


def _find(device: Primitives, formula: Formula, result: Array, x: Array, axis: int) -> None:
    device.lines(formula, with_axes(result, x, (axis,)).swapaxes(axis, -1), x.swapaxes(axis, -1))


@operation(rule=_positions, scratch=_one_line, primitives_only=True)
def argmax(
    device: Primitives, result: Array, x: Tensor, axis: Integer = -1, keepdims: Flag = False
) -> None:
    """The position along `axis` of the first NaN, or else of the first largest element."""
    if x.size:
        _find(device, _first_largest, result, x, axis)


@operation(rule=_positions, scratch=_one_line, primitives_only=True)
def argmin(
    device: Primitives, result: Array, x: Tensor, axis: Integer = -1, keepdims: Flag = False
) -> None:
    """The position along `axis` of the first NaN, or else of the first smallest element."""
    if x.size:
        _find(device, _first_smallest, result, x, axis)
