"""Members that pick rows, columns or cells."""

from collections.abc import Iterator
from typing import Annotated, TypeAlias

import numpy as np

from seqwire._shared.checks import INTEGERS
from seqwire._shared.operations.matrix import cells
from seqwire._shared.operations.matrix.arithmetic import div_elements
from seqwire._shared.operations.matrix.members import (
    KC,
    RC,
    RK,
    N,
    Scale,
    added,
    identity,
    member,
    taken,
    times,
)
from seqwire._shared.operations.matrix.reductions import sum_up
from seqwire._shared.operations.matrix.selection import (
    Indexes,
    Integers,
    gathering,
    scattering,
    select,
    skipping,
    summing,
)
from seqwire._shared.operations.parameters import Array, Elements, Parameter, References, Result
from seqwire._shared.operations.primitives import Primitives


def _indexes(axes: str, below: str = "", kind: str = "indexes", skips: bool = False) -> Parameter:
    return Parameter(kind, axes, INTEGERS, True, below, skips)


_REFERENCES = _indexes("R2", kind="references")
Rows: TypeAlias = Annotated[Indexes, _indexes("R", "K", skips=True)]
Columns: TypeAlias = Annotated[Indexes, _indexes("C", "K", skips=True)]
RowRanges: TypeAlias = Annotated[Indexes, _indexes("R2", "K", "ranges")]
ColumnRanges: TypeAlias = Annotated[Indexes, _indexes("C2", "K", "ranges")]
Cells: TypeAlias = Annotated[Indexes, _indexes("N2", "RC")]
Weighted: TypeAlias = Annotated[Elements, _indexes("N2", "RC", "elements")]
Referred: TypeAlias = Annotated[References, _REFERENCES]


@member()
def copy_rows(device: Primitives, self: RC, src: KC, indexes: Rows) -> None:
    device.mix(taken, self, src, indexes.selection(device, gathering))


@member()
def add_rows(device: Primitives, self: RC, src: KC, indexes: Rows, alpha: Scale) -> None:
    device.mix(added, self, src, indexes.selection(device, skipping), alpha)


@member()
def mul_rows(device: Primitives, self: RC, src: KC, indexes: Rows) -> None:
    device.mix(times, self, src, indexes.selection(device, skipping))


@member(writes="dst")
def add_to_rows(device: Primitives, self: RC, indexes: Rows, dst: KC, alpha: Scale) -> None:
    device.mix(added, dst, self, indexes.selection(device, scattering), alpha)


@member()
def copy_cols(device: Primitives, self: RC, src: RK, indexes: Columns) -> None:
    copy_rows(device, self.T, src.T, indexes)


@member()
def add_cols(device: Primitives, self: RC, src: RK, indexes: Columns) -> None:
    add_rows(device, self.T, src.T, indexes, 1.0)


@member()
def add_row_ranges(device: Primitives, self: RC, src: KC, indexes: RowRanges) -> None:
    device.mix(added, self, src, indexes.selection(device, summing), 1.0)


@member()
def sum_column_ranges(device: Primitives, self: RC, src: RK, indexes: ColumnRanges) -> None:
    device.mix(taken, self.T, src.T, indexes.selection(device, summing))


# Row references


def _by_matrix(references: References) -> Iterator[tuple[Array, Integers, Integers]]:
    """Each matrix, the target's rows that refer to it, and the rows that they refer to."""
    which, rows = references.places.T
    order = which.astype(np.int16).argsort(kind="stable")  # A radix sort. MAX_PARTS fits.
    bounds = which[order].searchsorted(np.arange(len(references.matrices) + 1))
    for matrix, start, stop in zip(references.matrices, bounds, bounds[1:], strict=False):
        yield matrix, order[start:stop], rows[order[start:stop]]


@member("copy_rows")
def copy_referred_rows(device: Primitives, self: RC, src: Referred) -> None:
    for matrix, own, theirs in _by_matrix(src):
        device.mix(taken, self, matrix, select(device, sources=theirs, targets=own))
    nulls = np.flatnonzero(src.places[:, 0] < 0)
    device.mix(taken, self, self, select(device, sources=np.full_like(nulls, -1), targets=nulls))


@member("add_rows")
def add_referred_rows(device: Primitives, self: RC, src: Referred, alpha: Scale) -> None:
    for matrix, own, theirs in _by_matrix(src):
        device.mix(added, self, matrix, select(device, sources=theirs, targets=own), alpha)


@member(writes="dst")
def copy_to_rows(
    device: Primitives, self: RC, dst: Annotated[References, _REFERENCES._replace(distinct=True)]
) -> None:
    for matrix, own, theirs in _by_matrix(dst):
        device.mix(taken, matrix, self, select(device, sources=own, targets=theirs))


@member("add_to_rows", writes="dst")
def add_to_referred_rows(device: Primitives, self: RC, dst: Referred, alpha: Scale) -> None:
    for matrix, own, theirs in _by_matrix(dst):
        device.mix(added, matrix, self, scattering(device, theirs, own), alpha)


# Cells


def _ones(device: Primitives, t: Array) -> Array:
    """One for each row."""
    return device.restride(device.xp.ones(1, t.dtype), (len(t),), (0,))


def _log_of(t: Array, x: Array) -> Array:
    return np.log(x)


def _weighted_log(weights: Array, x: Array) -> Array:
    return weights * np.log(x)


@member(writes=None, gives=Result("N"))
def lookup(device: Primitives, self: RC, indexes: Cells, result: Array) -> None:
    cells.read(device, taken, result, self, indexes)


@member()
def add_to_elements(
    device: Primitives,
    self: RC,
    elements: Annotated[Indexes, _indexes("R", "C", skips=True)],
    alpha: Scale,
) -> None:
    cells.add(device, self, elements, _ones(device, self), alpha)


@member()
def add_elements(device: Primitives, self: RC, elements: Weighted, alpha: Scale) -> None:
    cells.add(device, self, elements.cells, elements.weights, alpha)


@member("add_elements")
def add_at_pairs(device: Primitives, self: RC, indexes: Cells, input: N, alpha: Scale) -> None:
    cells.add(device, self, indexes, input, alpha)


@member(gives=Result("R"))
def diff_xent(
    device: Primitives, self: RC, tgt: Annotated[Indexes, _indexes("R", "C")], result: Array
) -> None:
    cells.read(device, _log_of, result, self, tgt)
    add_to_elements(device, self, tgt, -1.0)


@member(gives=Result("2"))
def comp_objf_and_deriv(
    device: Primitives, self: RC, elements: Weighted, a: RC, result: Array
) -> None:
    weights = elements.weights[None]
    picked = device.xp.empty(weights.shape, self.dtype)
    cells.read(device, taken, picked[0], a, elements.cells)
    sum_up(device, result[0:1], _weighted_log, weights, picked)
    sum_up(device, result[1:2], identity, weights)
    device.map(div_elements, picked, weights, picked)
    cells.add(device, self, elements.cells, picked[0], 1.0)
