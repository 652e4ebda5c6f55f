"""Sorting, and searching what is sorted. NaN counts as the largest value."""

import math
from typing import Annotated

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import DTYPES, Described, Typed
from seqwire._shared.operations.indexes import bits, check_size
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array, Flag, Integer, Parameter, Result, Tensor
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import operation


def _comparable(device: Primitives, x: Array) -> Array:
    """A dense copy, in a type that both NumPy and CuPy sort."""
    keys = device.xp.empty(x.shape, x.dtype if x.itemsize > 2 else np.float32)
    if x.itemsize > 2:
        keys[...] = x  # Unlike a formula on a GPU, this keeps subnormal numbers.
    else:
        device.elementwise(identity, keys, x)
    return keys


def _sorted(x: Typed, axis: int, count: int | None) -> list[Described]:
    axis, shape = checks.axis("axis", axis, x.shape), [*check_size("x", x.shape)]
    if count is not None:
        shape[axis] = checks.integer("count", count, 0, shape[axis])
    return [Described(tuple(shape), x.dtype), Described(tuple(shape), "int64")]


@operation(
    results={"values": Result(), "indexes": Result(dtype="int64")},
    rule=_sorted,
    scratch=lambda x: 64 * math.prod(x.shape),  # On a GPU: keys, lines and positions, twice.
    replayable=False,
)
def sort(
    device: Primitives,
    values: Array,
    indexes: Array,
    x: Tensor,
    axis: Integer = -1,
    descending: Flag = False,
    count: Integer = None,
) -> None:
    """The first `count` elements in order along `axis`, and where they were. It is stable."""
    if not values.size:
        return
    values, indexes, x = (each.swapaxes(axis, -1) for each in (values, indexes, x))
    way = slice(None, None, -1 if descending else 1)
    order = device.xp.argsort(_comparable(device, x[..., way]), -1, kind="stable")
    order = order[..., way][..., :count]
    indexes[...] = x.shape[-1] - 1 - order if descending else order
    bits(values)[...] = device.xp.take_along_axis(bits(x), indexes, -1)


def _check_search(values: Typed) -> list[Described]:
    return [Described(check_size("values", values.shape), "int64")]


@operation(
    results={"result": Result(dtype="int64")},
    rule=_check_search,
    scratch=lambda boundaries, values: 8 * boundaries.shape[0] + 16 * math.prod(values.shape),
    replayable=False,
)
def search_sorted(
    device: Primitives,
    result: Array,
    boundaries: Annotated[Array, Parameter("tensor", "N", DTYPES)],
    values: Tensor,
    right: Flag = False,
) -> None:
    """How many of the ascending boundaries are below each value, or with `right` not above it."""
    if not (boundaries.size and values.size):
        result.fill(0)
        return
    given = _comparable(device, boundaries), _comparable(device, values).reshape(-1)
    result.reshape(-1)[...] = device.xp.searchsorted(*given, "right" if right else "left")
