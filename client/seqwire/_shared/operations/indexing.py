"""Reading by indexes. An index is from 0, or with `from_end` from minus the size of its axis."""

import math
from typing import Annotated, Any

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Described, Shape, Typed, invalid
from seqwire._shared.operations.formulas import distinct_axes
from seqwire._shared.operations.indexes import (
    Index,
    IndexList,
    bits,
    check_size,
    checked_along,
    checked_list,
    coordinate,
    selected_shape,
    shape_along,
)
from seqwire._shared.operations.parameters import Array, Flag, Integer, Mask, Parameter, Tensor
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import operation

_MAX_MESSAGE = 500  # Characters.


def _read(result: Array, x: Array, axis: int, arrays: list[Array]) -> None:
    if result.size:
        bits(result)[...] = bits(x)[(*[slice(None)] * axis, *arrays)].reshape(result.shape)


def _take_scratch(x: Typed, indexes: list[Any], axis: int) -> int:
    """The selection, and its indexes as int64."""
    count = math.prod(np.broadcast_shapes(*(index.shape for index in indexes)))
    selection = checks.nbytes(selected_shape("x", x, indexes, axis), x.dtype)
    return selection + 8 * (len(indexes) + 1) * count


@operation(
    rule=lambda x, indexes, axis: [Described(selected_shape("x", x, indexes, axis), x.dtype)],
    scratch=_take_scratch,
    replayable=False,
)
def take(
    device: Primitives,
    result: Array,
    x: Tensor,
    indexes: IndexList,
    axis: Integer = 0,
    from_end: Flag = False,
) -> None:
    """x[:, ..., indexes[0], indexes[1], ...], with the first at `axis`. The indexes broadcast."""
    axis %= x.ndim
    _read(result, x, axis, checked_list(device, indexes, x.shape[axis:], from_end))


@operation(
    rule=lambda x, index, axis: [Described(shape_along("x", x, index, axis), x.dtype)],
    scratch=lambda index: 3 * checks.nbytes(index.shape, "int64"),
    replayable=False,
)
def gather(
    device: Primitives,
    result: Array,
    x: Tensor,
    index: Index,
    axis: Integer = 0,
    from_end: Flag = False,
) -> None:
    """For each element of `index`, that of x at the same place, but at that index along `axis`."""
    _read(result, x, 0, checked_along(device, index, x.shape, axis, from_end))


def _check_flip(x: Typed, axes: Shape) -> list[Described]:
    distinct_axes(x.shape, axes)
    return [Described(x.shape, x.dtype)]


@operation(rule=_check_flip)
def flip(result: Array, x: Tensor, axes: Annotated[Shape, Parameter("integers")]) -> None:
    """A copy with the order along those axes reversed."""
    flipped = distinct_axes(x.shape, axes)
    steps = (slice(None, None, -1 if axis in flipped else 1) for axis in range(x.ndim))
    bits(result)[...] = bits(x)[(*steps, ...)]


def _check_nonzero(mask: Typed, count: int) -> list[Described]:
    check_size("mask", mask.shape)
    shape = checks.integer("count", count, 0), len(mask.shape)
    return [Described(checks.valid_shape("result.shape", shape), "int64")]


@operation(
    rule=_check_nonzero,
    scratch=lambda mask: 3 * checks.nbytes(mask.shape, "int64"),
    replayable=False,
)
def nonzero(device: Primitives, result: Array, mask: Mask, count: Integer) -> None:
    """The places of the first `count` true elements, one in each row. Rows left over are -1."""
    result.fill(-1)
    if result.size and mask.size:
        flat = device.xp.flatnonzero(mask)[:count]
        for axis, size in enumerate(mask.shape):
            step = math.prod(mask.shape[axis + 1 :])
            device.elementwise(coordinate, result[: len(flat), axis], flat, step, size)


@operation(results={}, scratch=lambda condition: math.prod(condition.shape), replayable=False)
def require(
    device: Primitives,
    condition: Mask,
    expected: Annotated[str, Parameter("text")] = "true for all",
) -> None:
    """Fail unless every element is true. The next read raises that, with what was `expected`."""
    if condition.size and not device.to_host(condition.all().reshape(1))[0]:
        raise invalid("condition", "false for some element", expected[:_MAX_MESSAGE])
