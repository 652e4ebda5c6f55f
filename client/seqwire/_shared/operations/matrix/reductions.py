"""Members that reduce a matrix to a number, or to one for each row or column."""

from functools import partial

import numpy as np

from seqwire._shared.checks import Typed, fit, invalid
from seqwire._shared.operations.matrix.members import (
    RC,
    RR,
    C,
    R,
    Scale,
    identity,
    line_max,
    member,
    times,
    unless_overwritten,
)
from seqwire._shared.operations.parameters import Array, Flag, Real, Result
from seqwire._shared.operations.primitives import Formula, Primitives
from seqwire._shared.operations.reductions import sum as line_sum

_number = partial(member, writes=None, gives=Result(""))
_YES_OR_NO = Result("", "int32")


def _check_not_empty(self: Typed) -> None:
    if 0 in self.shape:
        raise invalid("self.shape", self.shape, "at least one element")


def _check_square(self: Typed, check_square: bool) -> None:
    if check_square:
        fit("self", self.shape, "RR", {})


def _check_tolerance(tol: float) -> None:
    if not tol >= 0:
        raise invalid("tol", tol, "0 or more")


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


def sum_up(device: Primitives, result: Array, formula: Formula, *inputs: Array) -> None:
    device.lines(line_sum, result.reshape(1, 1), device.total("sum", formula, *inputs))


@_number("sum")
def sum_all(device: Primitives, self: RC, result: Array) -> None:
    sum_up(device, result, identity, self)


@_number("max", rule=_check_not_empty)
def largest(device: Primitives, self: RC, result: Array) -> None:
    device.lines(line_max, result.reshape(1, 1), device.total("max", identity, self))


@_number("min", rule=_check_not_empty)
def smallest(device: Primitives, self: RC, result: Array) -> None:
    device.lines(_min, result.reshape(1, 1), device.total("min", identity, self))


@_number()
def frobenius_norm(device: Primitives, self: RC, result: Array) -> None:
    device.lines(_root_of_sum, result.reshape(1, 1), device.total("sum", _square, self))


@_number(rule=_check_square)
def trace(device: Primitives, self: RC, check_square: Flag, result: Array) -> None:
    sum_up(device, result, identity, device.diagonal(self))


@_number(gives=_YES_OR_NO, rule=_check_tolerance)
def is_unit(device: Primitives, self: RR, tol: Real, result: Array) -> None:
    n, item = len(self), self.itemsize
    tail = device.xp.zeros(2 * n + 1, self.dtype)[n:]
    device.map(identity, tail[None, :1], 1.0)
    unit = device.restride(tail, self.shape, (-item, item))
    errors = device.total("sum", _squared_distance, self, unit)
    device.lines(_sum_is_within, result.reshape(1, 1), errors, tol * n)


@_number(gives=_YES_OR_NO, rule=_check_tolerance)
def approx_equal(device: Primitives, self: RC, other: RC, tol: Real, result: Array) -> None:
    excess = device.total("sum", _excess, self, other, tol)
    device.lines(_sum_is_within, result.reshape(1, 1), excess, 0.0)


def _first_largest(x: Array) -> Array:
    x = np.where(x > -1e21, x, -np.inf)
    return np.where(line_max(x) > -np.inf, x.argmax(-1, keepdims=True), -1)


@member(writes=None, gives=Result("R", "int32"))
def find_row_max_id(device: Primitives, self: RC, result: Array) -> None:
    if self.size:
        device.lines(_first_largest, result[:, None], self)
    else:
        result.fill(-1)


def blend_sum(m: Array, t: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * line_sum(m)


@member()
def add_col_sum_mat(device: Primitives, self: R, m: RC, alpha: Scale, beta: Scale) -> None:
    out = self[:, None]
    if m.size:
        device.lines(blend_sum, out, m, unless_overwritten(out, beta), alpha, beta)
    else:
        device.map(times, out, unless_overwritten(out, beta), beta)


@member()
def add_row_sum_mat(device: Primitives, self: C, m: RC, alpha: Scale, beta: Scale) -> None:
    add_col_sum_mat(device, self, m.T, alpha, beta)
