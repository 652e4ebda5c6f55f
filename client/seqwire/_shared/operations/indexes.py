"""Tensors of indexes: the shapes that they select, and the check of their values."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import INTEGERS, MAX_SIZE, Shape, Typed, invalid
from seqwire._shared.operations import reductions
from seqwire._shared.operations.parameters import Array, Parameter
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.reducing import reduce

_MAX_ON_HOST = 1 << 16  # Elements. A small tensor may be broadcast to many more.
_INDEX = Parameter("tensor", None, INTEGERS, own_type=True, as_value=True)
Index: TypeAlias = Annotated[Any, _INDEX]
IndexList: TypeAlias = Annotated[list[Any], _INDEX._replace(kind="tensors")]


def selected_shape(name: str, x: Typed, indexes: Sequence[Typed], axis: int) -> Shape:
    """That of x[:, ..., indexes[0], indexes[1], ...], with the first index at `axis`."""
    axis = checks.axis("axis", axis, x.shape)
    checks.integer("len(indexes)", len(indexes), 1, len(x.shape) - axis)
    common: Shape = ()
    for number, index in enumerate(indexes):
        common = checks.broadcast(f"indexes[{number}].shape", index.shape, common)
    shape = *x.shape[:axis], *common, *x.shape[axis + len(indexes) :]
    check_size(name, x.shape)
    return check_size("the selection", checks.valid_shape("the selection.shape", shape))


def shape_along(name: str, x: Typed, index: Typed, axis: int) -> Shape:
    """That of an index with a position along `axis` for each element."""
    axis = checks.axis("axis", axis, x.shape)
    if len(index.shape) != len(x.shape) or any(
        own > size and n != axis
        for n, (own, size) in enumerate(zip(index.shape, x.shape))  # noqa: B905
    ):
        raise invalid("index.shape", index.shape, f"at most {x.shape} on every axis but {axis}")
    check_size(name, x.shape)
    return check_size("index", index.shape)


def check_size(name: str, shape: Shape) -> Shape:
    """CuPy's kernels for indexing and sorting count in 32 bits."""
    if math.prod(shape) > MAX_SIZE:
        raise invalid(f"{name}.shape", shape, f"at most {MAX_SIZE} elements")
    return shape


def checked_list(
    device: Primitives, indexes: list[Any], sizes: Shape, from_end: bool
) -> list[Array]:
    """Their arrays, broadcast, with at least one axis. Indexes that select nothing always pass."""
    shape = np.broadcast_shapes((1,), *(index.shape for index in indexes))
    for number, index in enumerate(indexes if all(shape) else ()):
        _check(device, f"indexes[{number}]", index, sizes[number], from_end)
    return [device.xp.broadcast_to(index.array, shape) for index in indexes]


def checked_along(
    device: Primitives, index: Any, shape: Shape, axis: int, from_end: bool
) -> list[Array]:
    """An index for every axis: the given one, and elsewhere each element's own position."""
    if not all(index.shape):
        return [index.array] * len(shape)
    _check(device, "index", index, shape[axis], from_end)
    every = [
        index.array
        if n == axis % len(shape)
        else device.xp.arange(size).reshape(size, *[1] * (len(shape) - n - 1))
        for n, size in enumerate(index.shape)
    ]
    return [device.xp.broadcast_to(each, index.shape) for each in every]


def bits(array: Array) -> Array:
    """Moving elements needs no arithmetic, of which CuPy has little for bfloat16."""
    return array.view(np.int16) if array.itemsize == 2 else array


def coordinate(flat: Array, step: Array, size: Array) -> Array:
    """A formula: the index on one axis of a position in row-major order."""
    return flat // step % size


def _check(device: Primitives, name: str, index: Any, size: int, from_end: bool) -> None:
    lowest, (low, high) = -size * from_end, _extremes(device, index)
    if low < lowest or high >= size:
        expected = f"indexes from {lowest} to {size - 1}, for an axis of size {size}"
        raise invalid(name, f"out of range, with {low if low < lowest else high}", expected)


def _extremes(device: Primitives, index: Any) -> tuple[int, int]:
    """The host keeps a copy of a small tensor, so it waits for that at most once."""
    array = index.array
    if index.storage is None or (index.storage.is_mirrored() and array.size <= _MAX_ON_HOST):
        values = index.host()
    else:
        array = array[(*(slice(None if step else 1) for step in array.strides), ...)]  # No repeats.
        both = device.empty((2, *[1] * array.ndim), np.int64)
        for place, formula in enumerate([reductions.min, reductions.max]):
            reduce(device, formula, both[place, ...], array)
        values = device.to_host(both)
    return int(values.min()), int(values.max())
