"""Arithmetic element by element."""

import numpy as np

from seqwire_server.backends.matrix.engine import Array, Folded, MatrixEngine, Picked
from seqwire_server.backends.matrix.members import (
    added,
    blended,
    elementwise,
    procedure,
    unless_overwritten,
)
from seqwire_server.backends.matrix.reductions import blend_sum, line_sum
from seqwire_server.backends.matrix.structures import Sparse

_MAX_FOLDED = 64  # Tiles that one thread may sum for an element.


@elementwise
def add(t: Array, value: Array) -> Array:
    return t + value


@elementwise
def scale(t: Array, value: Array) -> Array:
    return t * value


@elementwise
def invert_elements(t: Array) -> Array:
    return 1 / t


@elementwise
def mul_elements(t: Array, a: Array) -> Array:
    return t * a


@elementwise
def div_elements(t: Array, a: Array) -> Array:
    return t / a


@elementwise
def maximum(t: Array, a: Array) -> Array:
    return np.maximum(t, a)


@elementwise
def minimum(t: Array, a: Array) -> Array:
    return np.minimum(t, a)


@elementwise
def mul_cols_vec(t: Array, scale: Array) -> Array:
    return t * scale


@elementwise
def mul_rows_vec(t: Array, scale: Array) -> Array:
    return t * scale


@elementwise
def div_rows_vec(t: Array, div: Array) -> Array:
    return t / div


@elementwise
def set_mat_mat_div_mat(a: Array, b: Array, c: Array) -> Array:
    return np.where(c == 0, a, a * b / c)


@elementwise
def add_mat(t: Array, a: Array, alpha: Array) -> Array:
    return t + alpha * a


@elementwise
def add_vec_to_cols(t: Array, col: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * col


@elementwise
def add_vec_to_rows(t: Array, row: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * row


@elementwise
def add_vec_vec(t: Array, x: Array, y: Array, alpha: Array) -> Array:
    return t + alpha * x * y


@elementwise
def add_diag_vec_mat(t: Array, v: Array, m: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * v * m


@elementwise
def add_mat_diag_vec(t: Array, m: Array, v: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * m * v


@elementwise
def add_mat_mat_elements(t: Array, a: Array, b: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * a * b


@elementwise
def equal_element_mask(t: Array, mat: Array) -> Array:
    return np.where(t == mat, 1, 0)


@procedure
def add_to_diag(engine: MatrixEngine, t: Array, value: float) -> None:
    diagonal = engine.diagonal(t)
    engine.map(add, diagonal, diagonal, value)


@procedure
def add_smat(engine: MatrixEngine, t: Array, a: Sparse, alpha: float) -> None:
    a.add_to(engine, t, alpha)


def _add_many_tiles(engine: MatrixEngine, t: Array, a: Array, alpha: float) -> None:
    """Sum along the axis with more tiles, which leaves little, and then along the other."""
    if len(a) // len(t) > a.shape[1] // t.shape[1]:
        t, a = t.T, a.T
    (rows, cols), (down, across) = t.shape, a.strides
    narrow = engine.backend.xp.empty((len(a), cols, 1), t.dtype)
    shape = len(a), cols, a.shape[1] // cols
    engine.lines(line_sum, narrow, engine.restride(a, shape, (down, across, across * cols)))
    stacked, out = narrow.reshape(-1, rows, cols).transpose(1, 2, 0), t[:, :, None]
    engine.lines(blend_sum, out, stacked, out, alpha, 1.0)


@procedure
def add_mat_blocks(engine: MatrixEngine, t: Array, a: Array, alpha: float) -> None:
    if not t.size:
        return
    if a.size > _MAX_FOLDED * t.size:
        _add_many_tiles(engine, t, a, alpha)
    elif a.size >= t.size:
        engine.map(added, t, t, Folded(a), alpha)
    else:
        rows, cols = (
            None
            if whole == part
            else engine.backend.from_host(np.arange(whole, dtype=np.int32) % part)
            for whole, part in zip(t.shape, a.shape, strict=True)
        )
        engine.map(added, t, t, Picked(a, rows, cols), alpha)


@procedure
def add_vec(engine: MatrixEngine, t: Array, v: Array, alpha: float, beta: float) -> None:
    engine.map(blended, t[None], unless_overwritten(t[None], beta), v[None], alpha, beta)
