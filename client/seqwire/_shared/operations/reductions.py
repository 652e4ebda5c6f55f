"""Operations that reduce axes away."""

import math
from typing import Annotated, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Described, Shape, Typed, invalid
from seqwire._shared.operations import functions
from seqwire._shared.operations.formulas import (
    as_lines,
    in_parts,
    is_long,
    one_copy,
    reduce_lines,
    reduced_shape,
    reduction,
)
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


def _fill_with_means(device: Primitives, result: Array, lines: Array) -> None:
    reduce_lines(device, _divided_sum, result, in_parts(device, sum, lines), lines.shape[-1])


@operation(
    rule=lambda x, axes, keepdims: [Described(reduced_shape(x, axes, keepdims), x.dtype)],
    scratch=one_copy,
)
def mean(
    device: Primitives, result: Array, x: Floats, axes: Axes = None, keepdims: Flag = False
) -> None:
    """The mean over `axes`, by default all. That of no elements is NaN."""
    if x.size:
        _fill_with_means(device, result, as_lines(x, axes))
    else:
        result.fill(math.nan)


def _deviations(x: Array, centre: Array, divisor: Array) -> Array:
    return ((x - centre) * (x - centre)).sum(-1, keepdims=True) / divisor


def _two_statistics(x: Typed, axes: Shape | None, keepdims: bool) -> list[Described]:
    return [Described(reduced_shape(x, axes, keepdims), checks.sum_dtype(x.dtype))] * 2


@operation(results={"mean": Result(), "variance": Result()}, rule=_two_statistics, scratch=one_copy)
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
    _fill_with_means(device, mean, lines := as_lines(x, axes))
    centre, count = mean.reshape(*lines.shape[:-1], 1), lines.shape[-1]
    divisor = count - correction if count > correction else 0.0
    if is_long(lines):
        parts = in_parts(device, _deviations, lines, centre, 1.0)
        reduce_lines(device, _divided_sum, variance, parts, divisor)
    else:
        reduce_lines(device, _deviations, variance, lines, centre, divisor)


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


@operation(rule=_check_norm, scratch=one_copy)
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
    parts = in_parts(device, formula, as_lines(x, axes), *numbers)
    reduce_lines(device, formula, result, parts, *numbers)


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


@operation(rule=_positions, scratch=_one_line)
def argmax(
    device: Primitives, result: Array, x: Tensor, axis: Integer = -1, keepdims: Flag = False
) -> None:
    """The position along `axis` of the first NaN, or else of the first largest element."""
    if x.size:
        reduce_lines(device, _first_largest, result, as_lines(x, (axis,)))


@operation(rule=_positions, scratch=_one_line)
def argmin(
    device: Primitives, result: Array, x: Tensor, axis: Integer = -1, keepdims: Flag = False
) -> None:
    """The position along `axis` of the first NaN, or else of the first smallest element."""
    if x.size:
        reduce_lines(device, _first_smallest, result, as_lines(x, (axis,)))
