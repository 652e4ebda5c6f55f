"""Checking the values of indexes, on the host."""

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Sizes, invalid
from seqwire._shared.operations.matrix.selection import Indexes, Integers
from seqwire._shared.operations.parameters import Parameter, References
from seqwire_server.objects.tensors import Resident, Value

_KEPT_VIEWS = 8  # Of one index tensor, with their checks and selections.


def checked(name: str, value: Value, parameter: Parameter, sizes: Sizes) -> Indexes:
    """Check indexes on the host. Resident ones wait for the device once after each write."""
    bounds = tuple(sizes[axis] for axis in parameter.below)
    if not isinstance(value, Resident):
        return _check_indexes(name, value, parameter, bounds)
    kept, key = value.storage.as_indexes, (value.storage.version, value.layout, parameter, bounds)
    if key not in kept:
        if len(kept) == _KEPT_VIEWS or any(version != key[0] for version, *_ in kept):
            kept.clear()
        kept[key] = _check_indexes(name, value, parameter, bounds)
    found: Indexes = kept[key]
    return found


def places(name: str, references: References, distinct: bool) -> Integers:
    """Check the pairs of row references. If `distinct`, no two may name one row."""
    # By columns, since each is used on its own.
    pairs: Integers = references.places.host().astype(np.int64, order="F")
    which, rows = pairs.T
    count = len(references.matrices)
    _refuse_column(name, pairs, 0, (which < -1) | (which >= count), f"-1 to {count - 1}, a matrix")
    heights = np.array([matrix.shape[0] for matrix in references.matrices] + [0])[which]
    _refuse_column(name, pairs, 1, (which >= 0) & ((rows < 0) | (rows >= heights)), "a row of it")
    if distinct:
        _check_distinct(name, references.matrices, pairs)
    return pairs


def _check_indexes(
    name: str, value: Value, parameter: Parameter, bounds: tuple[int, ...]
) -> Indexes:
    numbers = value.host().astype(np.int64)
    if parameter.kind == "ranges":
        expected = f"0 to {bounds[0]}, or -1 in both"
        wrong = (numbers < 0) & (numbers != -1).any(axis=1, keepdims=True) | (numbers > bounds[0])
        _refuse(name, numbers, wrong, expected)
        backwards = numbers[:, 1] < numbers[:, 0]
        _refuse_column(name, numbers, 1, backwards, "an end not before its start")
    else:
        lowest = -1 if parameter.skips else 0
        expected = " and ".join(f"{lowest} to {bound - 1}" for bound in bounds)
        expected += " for a row and a column" * (len(bounds) - 1)
        _refuse(name, numbers, (numbers < lowest) | (numbers >= bounds), expected)
    return Indexes(numbers)


def _check_distinct(name: str, matrices: list[Resident], pairs: Integers) -> None:
    """Rows are the same if they start at one element and step alike, under whatever view."""
    if not matrices or not matrices[0].shape[1]:
        return
    storages: dict[object, int] = {}
    table = np.array(
        [
            (
                storages.setdefault(each.storage, len(storages)),
                each.layout.offset,
                *each.layout.strides,
            )
            for each in matrices
        ]
    )
    given = np.flatnonzero(pairs[:, 0] >= 0)
    which, rows = (column[given] for column in pairs.T)
    storage, offset, down, across = (column[which] for column in table.T)
    keys = storage, offset + down * rows, across * (matrices[0].shape[1] > 1)
    if np.diff(np.sort(keys[1] + (storage << 48))).all():  # No two start at one element.
        return
    order = np.lexsort(keys)
    repeats = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
    if repeats.any():
        index = given[order[1:][repeats].min()]
        raise invalid(f"{name}[{index}]", "a row that came before", "each row at most once")


def _refuse_column(
    name: str, pairs: Integers, column: int, wrong: NDArray[np.bool_], expected: str
) -> None:
    if wrong.any():
        row = wrong.argmax()
        raise invalid(f"{name}[{row}][{column}]", pairs[row, column], expected)


def _refuse(name: str, numbers: Integers, wrong: NDArray[np.bool_], expected: str) -> None:
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        raise invalid(name + "".join(f"[{index}]" for index in place), numbers[place], expected)
