"""Copies and fills."""

import numpy as np

from seqwire_server.backends.matrix.engine import Array, MatrixEngine, Noise
from seqwire_server.backends.matrix.members import (
    identity,
    overload_of,
    procedure,
    taken,
)
from seqwire_server.backends.matrix.selection import (
    gathering,
)
from seqwire_server.backends.matrix.structures import Blocks, Sparse
from seqwire_server.backends.randomness import RandomSequence


@procedure
def copy_from_mat(engine: MatrixEngine, t: Array, src: Array) -> None:
    engine.map(identity, t, src)


@procedure
def assign(engine: MatrixEngine, t: Array, other: Array) -> None:
    engine.map(identity, t, other)


@procedure
def copy_from_general_mat(engine: MatrixEngine, t: Array, src: "Array | Sparse") -> None:
    if isinstance(src, Sparse):
        set_zero(engine, t)
        src.add_to(engine, t, 1.0)
    else:
        engine.map(identity, t, src)


@overload_of("copy_from_tp")
@procedure
def copy_from_sp(engine: MatrixEngine, t: Array, m: Array) -> None:
    engine.map(identity, t, m)


@procedure
def copy_from_block(engine: MatrixEngine, t: Array, b: Blocks) -> None:
    set_zero(engine, t)
    for rows, cols, block in b:
        engine.map(identity, t[rows, cols], block)


@procedure
def copy_lower_to_upper(engine: MatrixEngine, t: Array) -> None:
    engine.map(identity, t, t.T, above_diagonal=True)


@procedure
def copy_upper_to_lower(engine: MatrixEngine, t: Array) -> None:
    copy_lower_to_upper(engine, t.T)


@procedure
def copy_rows_from_vec(engine: MatrixEngine, t: Array, v: Array) -> None:
    whole = len(v) == t.size
    engine.map(identity, t, v.reshape(t.shape) if whole else v[None])


@procedure
def copy_cols_from_vec(engine: MatrixEngine, t: Array, v: Array) -> None:
    copy_rows_from_vec(engine, t.T, v)


@procedure
def copy_col_from_vec(engine: MatrixEngine, t: Array, v: Array, col: int) -> None:
    engine.map(identity, t[:, col : col + 1], v[:, None])


@procedure
def copy_range_from_mat_clamped(
    engine: MatrixEngine,
    t: Array,
    src: Array,
    start_range: int,
    end_range: int,
    clamp_low: int,
    clamp_high: int,
) -> None:
    rows = np.arange(start_range, end_range).clip(clamp_low, clamp_high)
    engine.mix(taken, t, src, gathering(engine, rows))


@procedure
def set_zero(engine: MatrixEngine, t: Array) -> None:
    engine.map(identity, t, 0.0)


@overload_of("set")
def set_all(engine: MatrixEngine, t: Array, value: float) -> None:
    engine.map(identity, t, value)


@procedure
def set_zero_above_diag(engine: MatrixEngine, t: Array) -> None:
    engine.map(identity, t, 0.0, above_diagonal=True)


@procedure
def set_randn(engine: MatrixEngine, t: Array, random: RandomSequence) -> None:
    engine.map(identity, t, Noise("normal", random.draw()))


@procedure
def set_rand_uniform(engine: MatrixEngine, t: Array, random: RandomSequence) -> None:
    engine.map(identity, t, Noise("uniform", random.draw()))
