"""Products, factors and inverses."""

import contextlib

import numpy as np

from seqwire._shared.rules.checks import invalid
from seqwire_server.backends.matrix.copies import copy_lower_to_upper
from seqwire_server.backends.matrix.engine import Array, MatrixEngine
from seqwire_server.backends.matrix.members import (
    blended,
    identity,
    overload_of,
    procedure,
    scaled,
    times,
    unless_overwritten,
)
from seqwire_server.backends.matrix.structures import Blocks, Sparse


@overload_of("add_sp_mat")
@overload_of("add_mat_sp")
@overload_of("add_tp_mat")
@overload_of("add_mat_tp")
@procedure
def add_mat_mat(
    engine: MatrixEngine, t: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool
) -> None:
    if t.size and a.size and alpha:
        engine.multiply(t, a, b, alpha, beta, fast)
    else:
        engine.map(times, t, unless_overwritten(t, beta), beta)


@procedure
def add_mat_block(
    engine: MatrixEngine, t: Array, a: Array, b: Blocks, alpha: float, beta: float, fast: bool
) -> None:
    for rows, cols, block in b:
        add_mat_mat(engine, t[:, cols], a[:, rows], block, alpha, beta, fast)


@procedure
def add_smat_mat(
    engine: MatrixEngine, t: Array, a: Sparse, b: Array, alpha: float, beta: float
) -> None:
    if beta:
        engine.mix(blended, t, b, a.by_rows, alpha, beta)
    else:
        engine.mix(scaled, t, b, a.by_rows, alpha)


@procedure
def add_mat_smat(
    engine: MatrixEngine, t: Array, a: Array, b: Sparse, alpha: float, beta: float
) -> None:
    add_smat_mat(engine, t.T, b.T, a.T, alpha, beta)


@procedure
def sym_add_mat2(
    engine: MatrixEngine, t: Array, m: Array, alpha: float, beta: float, fast: bool
) -> None:
    if m.size and alpha:
        engine.multiply_lower(t, m, alpha, beta, fast)
    else:
        diagonal = engine.diagonal(t)
        engine.map(times, diagonal, unless_overwritten(diagonal, beta), beta)
        engine.map(times, t.T, unless_overwritten(t.T, beta), beta, above_diagonal=True)


def _factor(engine: MatrixEngine, t: Array) -> Array:
    """Waits for the device, since a failure must stop the commands that follow."""
    with contextlib.suppress(np.linalg.LinAlgError):
        lower = engine.cholesky(t)
        pivots = engine.backend.to_host(engine.diagonal(lower))
        if ((pivots > 0) & (pivots < np.inf)).all():
            return lower
    raise invalid("self", "not positive definite", "a lower triangle that defines one that is")


@procedure
def cholesky(engine: MatrixEngine, t: Array, inverse: bool, result: "Array | None") -> None:
    if t.size:
        lower = _factor(engine, t)
        if inverse:
            engine.invert_lower(lower, result)
        engine.map(identity, t, lower)


@procedure
def sym_invert_pos_def(engine: MatrixEngine, t: Array) -> None:
    if t.size:
        lower, inverse = _factor(engine, t), engine.backend.xp.empty(t.shape, t.dtype)
        engine.invert_lower(lower, inverse)
        engine.multiply_lower(t, inverse.T, 1.0, 0.0, False)
        copy_lower_to_upper(engine, t)
