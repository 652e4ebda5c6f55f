"""Members that reduce a matrix to a number, or to one for each row or column."""

import numpy as np

from seqwire_server.backends.matrix.engine import (
    Array,
    Formula,
    MatrixEngine,
)
from seqwire_server.backends.matrix.members import (
    identity,
    line_max,
    overload_of,
    procedure,
    times,
    unless_overwritten,
)


def line_sum(x: Array) -> Array:
    return x.sum(-1, keepdims=True)


def _min(x: Array) -> Array:
    return x.min(-1, keepdims=True)


def _root_of_sum(x: Array) -> Array:
    return np.sqrt(line_sum(x))


def _sum_is_within(x: Array, bound: Array) -> Array:
    return np.where(line_sum(x) <= bound, 1, 0)


def _square(x: Array) -> Array:
    return x * x


def _squared_distance(x: Array, y: Array) -> Array:
    return _square(x - y)


def _excess(x: Array, y: Array, tol: Array) -> Array:
    return _square(x - y) - _square(tol * x)


def sum_up(engine: MatrixEngine, result: Array, formula: Formula, *inputs: Array) -> None:
    engine.lines(line_sum, result.reshape(1, 1), engine.total("sum", formula, *inputs))


@overload_of("sum")
def sum_all(engine: MatrixEngine, t: Array, result: Array) -> None:
    sum_up(engine, result, identity, t)


@overload_of("max")
def largest(engine: MatrixEngine, t: Array, result: Array) -> None:
    engine.lines(line_max, result.reshape(1, 1), engine.total("max", identity, t))


@overload_of("min")
def smallest(engine: MatrixEngine, t: Array, result: Array) -> None:
    engine.lines(_min, result.reshape(1, 1), engine.total("min", identity, t))


@procedure
def frobenius_norm(engine: MatrixEngine, t: Array, result: Array) -> None:
    engine.lines(_root_of_sum, result.reshape(1, 1), engine.total("sum", _square, t))


@procedure
def trace(engine: MatrixEngine, t: Array, check_square: bool, result: Array) -> None:
    sum_up(engine, result, identity, engine.diagonal(t))


@procedure
def is_unit(engine: MatrixEngine, t: Array, tol: float, result: Array) -> None:
    # Each row of the identity is a window on one vector, which is 1 in the middle.
    n, item = len(t), t.itemsize
    tail = engine.backend.xp.zeros(2 * n + 1, t.dtype)[n:]
    engine.map(identity, tail[None, :1], 1.0)
    unit = engine.restride(tail, t.shape, (-item, item))
    errors = engine.total("sum", _squared_distance, t, unit)
    engine.lines(_sum_is_within, result.reshape(1, 1), errors, tol * n)


@procedure
def approx_equal(engine: MatrixEngine, t: Array, other: Array, tol: float, result: Array) -> None:
    excess = engine.total("sum", _excess, t, other, tol)
    engine.lines(_sum_is_within, result.reshape(1, 1), excess, 0.0)


def _first_largest(x: Array) -> Array:
    x = np.where(x > -1e21, x, -np.inf)
    return np.where(line_max(x) > -np.inf, x.argmax(-1, keepdims=True), -1)


@procedure
def find_row_max_id(engine: MatrixEngine, t: Array, result: Array) -> None:
    if t.size:
        engine.lines(_first_largest, result[:, None], t)
    else:
        result.fill(-1)


def blend_sum(m: Array, t: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * line_sum(m)


@procedure
def add_col_sum_mat(engine: MatrixEngine, t: Array, m: Array, alpha: float, beta: float) -> None:
    out = t[:, None]
    if m.size:
        engine.lines(blend_sum, out, m, unless_overwritten(out, beta), alpha, beta)
    else:
        engine.map(times, out, unless_overwritten(out, beta), beta)


@procedure
def add_row_sum_mat(engine: MatrixEngine, t: Array, m: Array, alpha: float, beta: float) -> None:
    add_col_sum_mat(engine, t, m.T, alpha, beta)
