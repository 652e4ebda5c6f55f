"""A list with a (matrix, row) or None for each row of a target, as matrices and pairs of integers.

A list has thousands of entries, so it is read a column at a time. Only one that has a fault is
walked, to name the first.
"""

import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import MAX_PARTS, invalid
from seqwire._shared.operations.parameters import References, check_referred
from seqwire._tensor.references import Resident
from seqwire._tensor.uploads import integers, resident


def row_references(target: Resident, name: str, value: object) -> References:
    if isinstance(value, Resident) or not isinstance(value, Iterable):
        raise invalid(name, f"a {type(value).__name__}", "a list of (matrix, row), or indexes too")
    listed = value if type(value) is list else list(value)
    try:
        matrices, places = _read(target, name, listed)
    except (AttributeError, OverflowError, TypeError, ValueError):
        for index, reference in enumerate(listed):
            _check(target, f"{name}[{index}]", reference)
        raise
    if len(matrices) > MAX_PARTS:
        raise invalid(name, f"rows of {len(matrices)} matrices", f"at most {MAX_PARTS}")
    return References(matrices, integers(target._link, name, places, 2))


def _read(target: Resident, name: str, listed: list[Any]) -> tuple[list[Resident], NDArray[Any]]:
    """Raises one of Python's errors for any fault that `_check` names."""
    kinds = set(map(type, listed))
    pairs = [each for each in listed if each is not None] if type(None) in kinds else listed
    if not all(issubclass(kind, Sequence) for kind in kinds - {type(None)}):
        raise TypeError(f"{name} holds something other than pairs")
    named = [matrix for matrix, _ in pairs]
    rows = np.asarray(array.array("i", [row for _, row in pairs]))

    matrices: list[Resident] = []
    views: dict[object, int] = {}  # Equal views count once.
    positions = dict.fromkeys(named, 0)
    for matrix in positions:
        if (view := (matrix._handle, matrix._layout)) not in views:
            _check(target, name, (matrix, 0))
            views[view] = len(matrices)
            matrices.append(matrix)
        positions[matrix] = views[view]
    which = np.zeros(len(named), np.intp)
    if len(matrices) > 1:
        which = np.fromiter(map(positions.__getitem__, named), np.intp, len(named))
    heights = np.array([matrix.shape[0] for matrix in matrices], np.int64)
    if ((rows < 0) | (rows >= heights[which])).any():
        raise ValueError(f"{name} refers to a row that its matrix lacks")

    places = np.full((len(listed), 2), -1, np.int32)
    given: Any = slice(None)
    if len(pairs) < len(listed):
        given = np.frombuffer(bytes([each is not None for each in listed]), bool)
    places[given, 0], places[given, 1] = which, rows
    return matrices, places


def _check(target: Resident, where: str, reference: object) -> None:
    match reference:
        case None:
            pass
        case (Resident() as matrix, row):
            resident(target._link, where, matrix, None)
            check_referred(where, matrix, target.dtype, target.shape[-1])
            checks.integer(f"{where}[1]", row, 0, matrix.shape[0] - 1)
        case _:
            raise invalid(where, repr(reference), "a matrix on the server and a row, or None")
