"""Writing by indexes. Values for one place are combined in a fixed order, with no atomics."""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Shape, Typed
from seqwire._shared.operations import arithmetic
from seqwire._shared.operations.indexes import (
    Index,
    IndexList,
    bits,
    checked_along,
    checked_list,
    coordinate,
    selected_shape,
    shape_along,
)
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array, Flag, Integer, Tensor, choice
from seqwire._shared.operations.primitives import Formula, Primitives
from seqwire._shared.operations.scans import Accumulate, accumulate_on_cpu, accumulate_on_cuda
from seqwire._shared.operations.table import Arguments, operation

_FORMULAS: dict[str, Formula] = {
    "sum": arithmetic.add,
    "prod": arithmetic.multiply,
    "max": arithmetic.maximum,
    "min": arithmetic.minimum,
}
Combine: TypeAlias = Annotated[str, choice("replace", *_FORMULAS)]


def _extended_key(key: Array, index: Array, size: Array) -> Array:
    return key * size + np.where(index < 0, index + size, index)


def _write(
    accumulate: Accumulate,
    device: Primitives,
    target: Array,
    axis: int,
    indexes: list[Array],
    values: Array,
    combine: str,
) -> None:
    """`values` has the selection's shape. All that go to one place write the same result there."""
    if not values.size:
        return
    xp, sizes = device.xp, target.shape[axis : axis + len(indexes)]
    keys = xp.zeros(indexes[0].shape, np.int64)
    for index, size in zip(indexes, sizes, strict=True):
        device.elementwise(_extended_key, keys, keys, index, size)
    keys = keys.reshape(-1)
    if combine == "replace" and not any(values.strides):
        bits(target)[_places(device, axis, keys, sizes)] = bits(values)[(0,) * values.ndim]
        return

    keys = keys[order := xp.argsort(keys, kind="stable")]
    places, last = _places(device, axis, keys, sizes), xp.searchsorted(keys, keys, "right") - 1
    shape = *target.shape[:axis], len(keys), *target.shape[axis + len(indexes) :]
    rows = bits(values).reshape(math.prod(target.shape[:axis]), len(keys), -1)
    if combine == "replace":
        bits(target)[places] = rows[:, order[last]].reshape(shape)
        return
    wide = "i8" if target.dtype.kind in "biu" else "f8" if target.itemsize == 8 else "f4"
    device.elementwise(
        identity, terms := xp.empty(rows.shape, wide), rows[:, order].view(values.dtype)
    )
    accumulate(device, terms, combine, keys)
    new = bits(target)[places].view(target.dtype)
    device.elementwise(_FORMULAS[combine], new, new, terms[:, last].reshape(shape))
    bits(target)[places] = bits(new)


def _places(device: Primitives, axis: int, keys: Array, sizes: Shape) -> tuple[Any, ...]:
    """New indexes, since those that were given may lie in the target."""
    indexes = device.xp.empty((len(sizes), len(keys)), np.int64)
    for number, size in enumerate(sizes):
        device.elementwise(coordinate, indexes[number], keys, math.prod(sizes[number + 1 :]), size)
    return *[slice(None)] * axis, *indexes


def _scratch(target: Typed, shape: Shape, indexes: list[Typed], axes: int) -> int:
    """Two copies of the values and two of the terms, and the keys with what sorts them."""
    count = math.prod(np.broadcast_shapes(*(index.shape for index in indexes)))
    return 2 * (checks.ITEM_BYTES[target.dtype] + 8) * math.prod(shape) + 8 * (6 + axes) * count


def _put(
    accumulate: Accumulate,
    device: Primitives,
    target: Array,
    indexes: list[Any],
    values: Array,
    axis: int,
    combine: str,
    from_end: bool,
) -> None:
    axis %= target.ndim
    values = device.xp.broadcast_to(values, selected_shape("target", target, indexes, axis))
    arrays = checked_list(device, indexes, target.shape[axis:], from_end)
    _write(accumulate, device, target, axis, arrays, values, combine)


def _scatter(
    accumulate: Accumulate,
    device: Primitives,
    target: Array,
    index: Any,
    values: Array,
    axis: int,
    combine: str,
    from_end: bool,
) -> None:
    arrays = checked_along(device, index, target.shape, axis, from_end)
    values = device.xp.broadcast_to(values, index.shape)
    _write(accumulate, device, target, 0, arrays, values, combine)


def _on_cuda(write: Any, index: str) -> Any:
    def definition(arguments: Arguments) -> None:
        names = "device", "target", index, "values", "axis", "combine", "from_end"
        write(accumulate_on_cuda, *map(arguments.get, names))

    return definition


@operation(
    writes="target",
    rule=lambda target, indexes, values, axis: checks.expands_to(
        "values", values, selected_shape("target", target, indexes, axis)
    ),
    scratch=lambda target, indexes, axis: _scratch(
        target, selected_shape("target", target, indexes, axis), indexes, len(indexes)
    ),
    replayable=False,
    cuda=_on_cuda(_put, "indexes"),
)
def put(
    device: Primitives,
    target: Tensor,
    indexes: IndexList,
    values: Tensor,
    axis: Integer = 0,
    combine: Combine = "replace",
    from_end: Flag = False,
) -> None:
    """Combine `values` into the elements that `take` would read. In replacing, the last wins."""
    _put(accumulate_on_cpu, device, target, indexes, values, axis, combine, from_end)


@operation(
    writes="target",
    rule=lambda target, index, values, axis: checks.expands_to(
        "values", values, shape_along("target", target, index, axis)
    ),
    scratch=lambda target, index: _scratch(target, index.shape, [index], len(index.shape)),
    replayable=False,
    cuda=_on_cuda(_scatter, "index"),
)
def scatter(
    device: Primitives,
    target: Tensor,
    index: Index,
    values: Tensor,
    axis: Integer = 0,
    combine: Combine = "replace",
    from_end: Flag = False,
) -> None:
    """Combine `values` into the elements that `gather` would read. In replacing, the last wins."""
    _scatter(accumulate_on_cpu, device, target, index, values, axis, combine, from_end)
