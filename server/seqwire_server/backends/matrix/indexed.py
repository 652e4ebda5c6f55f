"""Members that pick rows, columns or cells."""

from collections.abc import Iterator

import numpy as np

from seqwire._shared.rules.signatures import Elements, References
from seqwire_server.backends.matrix import cells
from seqwire_server.backends.matrix.arithmetic import div_elements
from seqwire_server.backends.matrix.engine import Array, MatrixEngine
from seqwire_server.backends.matrix.members import (
    added,
    identity,
    overload_of,
    procedure,
    taken,
    times,
)
from seqwire_server.backends.matrix.reductions import sum_up
from seqwire_server.backends.matrix.selection import (
    Indexes,
    Integers,
    gathering,
    scattering,
    select,
    skipping,
    summing,
)


@procedure
def copy_rows(engine: MatrixEngine, t: Array, src: Array, indexes: Indexes) -> None:
    engine.mix(taken, t, src, indexes.selection(engine, gathering))


@procedure
def add_rows(engine: MatrixEngine, t: Array, src: Array, indexes: Indexes, alpha: float) -> None:
    engine.mix(added, t, src, indexes.selection(engine, skipping), alpha)


@procedure
def mul_rows(engine: MatrixEngine, t: Array, src: Array, indexes: Indexes) -> None:
    engine.mix(times, t, src, indexes.selection(engine, skipping))


@procedure
def add_to_rows(engine: MatrixEngine, t: Array, indexes: Indexes, dst: Array, alpha: float) -> None:
    engine.mix(added, dst, t, indexes.selection(engine, scattering), alpha)


@procedure
def copy_cols(engine: MatrixEngine, t: Array, src: Array, indexes: Indexes) -> None:
    copy_rows(engine, t.T, src.T, indexes)


@procedure
def add_cols(engine: MatrixEngine, t: Array, src: Array, indexes: Indexes) -> None:
    add_rows(engine, t.T, src.T, indexes, 1.0)


@procedure
def add_row_ranges(engine: MatrixEngine, t: Array, src: Array, indexes: Indexes) -> None:
    engine.mix(added, t, src, indexes.selection(engine, summing), 1.0)


@procedure
def sum_column_ranges(engine: MatrixEngine, t: Array, src: Array, indexes: Indexes) -> None:
    engine.mix(taken, t.T, src.T, indexes.selection(engine, summing))


# Row references


def _by_matrix(references: References) -> Iterator[tuple[Array, Integers, Integers]]:
    """Each matrix, the target's rows that refer to it, and the rows that they refer to."""
    which, rows = references.places.T
    order = which.argsort(kind="stable")
    bounds = which[order].searchsorted(np.arange(len(references.matrices) + 1))
    for matrix, start, stop in zip(references.matrices, bounds, bounds[1:], strict=False):
        yield matrix, order[start:stop], rows[order[start:stop]]


@overload_of("copy_rows")
def copy_referred_rows(engine: MatrixEngine, t: Array, src: References) -> None:
    for matrix, own, theirs in _by_matrix(src):
        engine.mix(taken, t, matrix, select(engine, sources=theirs, targets=own))
    nulls = np.flatnonzero(src.places[:, 0] < 0)
    engine.mix(taken, t, t, select(engine, sources=np.full_like(nulls, -1), targets=nulls))


@overload_of("add_rows")
def add_referred_rows(engine: MatrixEngine, t: Array, src: References, alpha: float) -> None:
    for matrix, own, theirs in _by_matrix(src):
        engine.mix(added, t, matrix, select(engine, sources=theirs, targets=own), alpha)


@procedure
def copy_to_rows(engine: MatrixEngine, t: Array, dst: References) -> None:
    for matrix, own, theirs in _by_matrix(dst):
        engine.mix(taken, matrix, t, select(engine, sources=own, targets=theirs))


@overload_of("add_to_rows")
def add_to_referred_rows(engine: MatrixEngine, t: Array, dst: References, alpha: float) -> None:
    for matrix, own, theirs in _by_matrix(dst):
        engine.mix(added, matrix, t, scattering(engine, theirs, own), alpha)


# Cells


def _ones(engine: MatrixEngine, t: Array) -> Array:
    """One for each row."""
    return engine.restride(engine.backend.xp.ones(1, t.dtype), (len(t),), (0,))


def _log_of(t: Array, x: Array) -> Array:
    return np.log(x)


def _weighted_log(weights: Array, x: Array) -> Array:
    return weights * np.log(x)


@procedure
def lookup(engine: MatrixEngine, t: Array, indexes: Indexes, result: Array) -> None:
    cells.read(engine, taken, result, t, indexes)


@procedure
def add_to_elements(engine: MatrixEngine, t: Array, elements: Indexes, alpha: float) -> None:
    cells.add(engine, t, elements, _ones(engine, t), alpha)


@procedure
def add_elements(engine: MatrixEngine, t: Array, elements: Elements, alpha: float) -> None:
    cells.add(engine, t, elements.cells, elements.weights, alpha)


@overload_of("add_elements")
def add_at_pairs(
    engine: MatrixEngine, t: Array, indexes: Indexes, input: Array, alpha: float
) -> None:
    cells.add(engine, t, indexes, input, alpha)


@procedure
def diff_xent(engine: MatrixEngine, t: Array, tgt: Indexes, result: Array) -> None:
    cells.read(engine, _log_of, result, t, tgt)
    add_to_elements(engine, t, tgt, -1.0)


@procedure
def comp_objf_and_deriv(
    engine: MatrixEngine, t: Array, elements: Elements, a: Array, result: Array
) -> None:
    weights = elements.weights[None]
    picked = engine.backend.xp.empty(weights.shape, t.dtype)
    cells.read(engine, taken, picked[0], a, elements.cells)
    sum_up(engine, result[0:1], _weighted_log, weights, picked)
    sum_up(engine, result[1:2], identity, weights)
    engine.map(div_elements, picked, weights, picked)
    cells.add(engine, t, elements.cells, picked[0], 1.0)
