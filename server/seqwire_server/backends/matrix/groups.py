"""Members that treat each run of columns as a group."""

import numpy as np

from seqwire_server.backends.matrix.arithmetic import equal_element_mask
from seqwire_server.backends.matrix.engine import (
    Array,
    Formula,
    MatrixEngine,
    Picked,
)
from seqwire_server.backends.matrix.members import (
    line_max,
    procedure,
    times,
)


def _reduce_groups(
    engine: MatrixEngine, formula: Formula, t: Array, src: Array, *scalars: float
) -> None:
    if t.size:
        size, (down, across) = src.shape[1] // t.shape[1], src.strides
        groups = engine.restride(src, (*t.shape, size), (down, across * size, across))
        engine.lines(formula, t[:, :, None], groups, *scalars)


def _spread(engine: MatrixEngine, t: Array, *narrow: Array) -> list[Picked]:
    """Narrow matrices with each column repeated over its group."""
    count = narrow[0].shape[1]
    cols = np.arange(count, dtype=np.int32).repeat(t.shape[1] // max(count, 1))
    table = engine.backend.from_host(cols)
    return [Picked(each, cols=table) for each in narrow]


def _count(x: Array) -> Array:
    return np.where(x == 0, 0.0, 1.0).sum(-1, keepdims=True)


def _norm_1(x: Array) -> Array:
    return np.abs(x).sum(-1, keepdims=True)


def _norm_infinity(x: Array) -> Array:
    return np.abs(x).max(-1, keepdims=True)


def _unit(x: Array, tiny: Array) -> Array:
    """A scale under which no power of a group overflows, and not all underflow."""
    return np.minimum(np.maximum(_norm_infinity(x), tiny), 1 / tiny)


def _norm_2(x: Array, tiny: Array) -> Array:
    unit = _unit(x, tiny)
    shares = x * (1 / unit)
    return unit * np.sqrt((shares * shares).sum(-1, keepdims=True))


def _norm(x: Array, tiny: Array, power: Array) -> Array:
    unit = _unit(x, tiny)
    total = np.exp2(power * np.log2(np.abs(x) * (1 / unit))).sum(-1, keepdims=True)
    return unit * np.exp2(np.log2(total) * (1 / power))


@procedure
def group_max(engine: MatrixEngine, t: Array, src: Array) -> None:
    _reduce_groups(engine, line_max, t, src)


@procedure
def group_pnorm(engine: MatrixEngine, t: Array, src: Array, power: float) -> None:
    tiny = float(np.finfo(t.dtype).tiny)
    if plain := {0: _count, 1: _norm_1, np.inf: _norm_infinity}.get(power):
        _reduce_groups(engine, plain, t, src)
    elif power == 2:
        _reduce_groups(engine, _norm_2, t, src, tiny)
    else:
        _reduce_groups(engine, _norm, t, src, tiny, power)


def _slope_1(x: Array, y: Array, d: Array) -> Array:
    return d * np.sign(x)


def _slope_2(x: Array, y: Array, d: Array) -> Array:
    return np.where(y == 0, 0, d * (x / y))


def _slope_infinity(x: Array, y: Array, d: Array) -> Array:
    return np.where(np.abs(x) == y, d * np.sign(x), 0)


def _slope(x: Array, y: Array, d: Array, power: Array) -> Array:
    slope = np.where(x < 0, -d, d) * np.exp2((power - 1) * np.log2(np.abs(x / y)))
    return np.where(y == 0, 0, slope)


@procedure
def diff_group_pnorm(
    engine: MatrixEngine,
    t: Array,
    in_value: Array,
    out_value: Array,
    out_deriv: Array,
    power: float,
) -> None:
    spread = _spread(engine, t, out_value, out_deriv)
    if plain := {1: _slope_1, 2: _slope_2, np.inf: _slope_infinity}.get(power):
        engine.map(plain, t, in_value, *spread)
    else:
        engine.map(_slope, t, in_value, *spread, power)


@procedure
def group_max_deriv(engine: MatrixEngine, t: Array, input: Array, output: Array) -> None:
    engine.map(equal_element_mask, t, input, *_spread(engine, t, output))


@procedure
def mul_rows_group_mat(engine: MatrixEngine, t: Array, src: Array) -> None:
    engine.map(times, t, t, *_spread(engine, t, src))
