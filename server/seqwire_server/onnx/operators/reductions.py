"""Operators that reduce axes, or that work along one."""

import functools
import math
from collections.abc import Callable

import numpy as np

from seqwire._shared.checks import FLOATS
from seqwire._shared.operations.formulas import distinct_axes
from seqwire_server.onnx.operators.shapes import flatten
from seqwire_server.onnx.operators.table import Context, Known, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    call,
    cast,
    filled,
    padded,
    reshape,
    sliced,
    summed,
    where,
)

_Axes = tuple[int, ...]


def _sum(x: Value, axes: _Axes) -> Value:
    if x.dtype in FLOATS:
        return summed("total", x, axes) if axes else x
    return call("sum", x=x, axes=axes, keepdims=True)[0]


def _mean(x: Value, axes: _Axes) -> Value:
    return summed("average", _floating(x), axes) if axes else x


def _extreme(name: str, x: Value, axes: _Axes) -> Value:
    if x.size:
        return call(name, x=x, axes=axes, keepdims=True)[0]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return filled(shape, limits(x.dtype)[name == "min"], x.dtype)


def limits(dtype: str) -> tuple[float, float]:
    if dtype in FLOATS:
        return -math.inf, math.inf
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _floating(x: Value) -> Value:
    return x if x.dtype in FLOATS else cast(x, "float64")


def _log_sum_exp(x: Value, axes: _Axes) -> Value:
    largest = _extreme("max", x := _floating(x), axes)
    shift = where(apply("is_finite", largest), largest, 0)
    return apply("log", _sum(apply("exp", x - shift), axes)) + shift


# Each keeps the axes that it reduces.
REDUCTIONS: dict[str, Callable[[Value, _Axes], Value]] = {
    "L1": lambda x, axes: _sum(apply("absolute", x), axes),
    "L2": lambda x, axes: apply("sqrt", _floating(_sum(x * x, axes))),
    "LogSum": lambda x, axes: apply("log", _floating(_sum(x, axes))),
    "LogSumExp": _log_sum_exp,
    "Max": functools.partial(_extreme, "max"),
    "Mean": _mean,
    "Min": functools.partial(_extreme, "min"),
    "Prod": lambda x, axes: call("prod", x=x, axes=axes, keepdims=True)[0],
    "Sum": _sum,
    "SumSquare": lambda x, axes: _sum(x * x, axes),
}


def reduced(
    kind: str, x: Value, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    gone = tuple(distinct_axes(x.shape, axes or (() if noop_with_empty_axes else None)))
    result = cast(REDUCTIONS[kind](x, gone), x.dtype)
    kept = [size for axis, size in enumerate(x.shape) if axis not in gone]
    return result if keepdims else reshape(result, kept)


for _kind in REDUCTIONS:
    operator(f"Reduce{_kind}")(functools.partial(reduced, _kind))
operator("GlobalAveragePool")(lambda x: reduced("Mean", x, range(2, x.ndim)))
operator("GlobalMaxPool")(lambda x: reduced("Max", x, range(2, x.ndim)))


def _position(
    name: str, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    walked = sliced(x, axis, None, None, -1) if select_last_index else x
    [found] = call(name, x=walked, axis=axis, keepdims=bool(keepdims))
    return apply("subtract", x.shape[axis] - 1, found) if select_last_index else found


def _log_softmax(x: Value, axis: int) -> Value:
    """The table's would round a log-probability near 0 to that, which ONNX's tests do not allow."""
    lowered = x - _extreme("max", x, (axis,))
    is_largest = apply("equal", lowered, 0)
    ties = _sum(cast(is_largest, x.dtype), (axis,)) - 1
    others = _sum(where(is_largest, 0, apply("exp", lowered)), (axis,))
    return cast(lowered - apply("log1p", ties + others), x.dtype)


def _softmax(
    along: Callable[[Value, int], Value], x: Value, *, axis: int | None = None, context: Context
) -> Value:
    """Before opset 13, it is over all axes from `axis` on."""
    axis = (-1 if context.opset >= 13 else 1) if axis is None else axis
    [axis] = distinct_axes(x.shape, (axis,))
    if context.opset >= 13 or axis == x.ndim - 1:
        return along(x, axis)
    return reshape(along(flatten(x, axis=axis), 1), x.shape)


operator("ArgMax")(functools.partial(_position, "argmax"))
operator("ArgMin")(functools.partial(_position, "argmin"))
operator("Softmax")(functools.partial(_softmax, lambda x, n: call("softmax", x=x, axis=n)[0]))
operator("LogSoftmax")(functools.partial(_softmax, _log_softmax))


@operator("CumSum")
def _cumulative_sum(x: Value, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Value:
    [axis] = distinct_axes(x.shape, tuple(axis) if type(axis) is list else (axis,))
    x = sliced(x, axis, None, None, step := -1 if reverse else 1)
    if exclusive:
        x = sliced(padded(x, axis, 1, 0), axis, 0, -1)
    return sliced(call("scan", x=x, axis=axis)[0], axis, None, None, step)
