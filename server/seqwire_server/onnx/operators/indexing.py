"""Operators that read or write by indexes, or that find them."""

from typing import Any

from seqwire._shared import checks
from seqwire_server.onnx.operators.table import Context, Known, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    arange,
    call,
    cast,
    expand,
    filled,
    reshape,
    resized,
    selected,
    transposed,
    where,
)

_COMBINED = {"none": "replace", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


@operator("Gather")
def _gather(x: Value, indexes: Value, *, axis: int = 0) -> Value:
    axis = checks.axis("axis", axis, x.shape)
    if indexes.number is not None:
        return reshape(selected(x, axis, indexes.number), resized(x.shape, axis, *indexes.shape))
    return call("take", x=x, indexes=[indexes], axis=axis, from_end=True)[0]


@operator("GatherElements")
def _gather_elements(x: Value, indexes: Value, *, axis: int = 0) -> Value:
    return call("gather", x=x, index=indexes, axis=axis, from_end=True)[0]


def _columns(indexes: Value) -> list[Value]:
    count = checks.integer("the indexes' last size", indexes.shape[-1], 1, checks.MAX_RANK)
    return [selected(indexes, -1, n) for n in range(count)]


@operator("GatherND")
def _gather_nd(x: Value, indexes: Value, *, batch_dims: int = 0) -> Value:
    batch = [arange(indexes.shape[n], indexes.ndim - 2 - n) for n in range(batch_dims)]
    return call("take", x=x, indexes=batch + _columns(indexes), from_end=True)[0]


@operator("ScatterElements")
def _scatter_elements(
    x: Value, indexes: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scattered("scatter", x, updates, reduction, index=indexes, axis=axis)


@operator("ScatterND")
def _scatter_nd(x: Value, indexes: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scattered("put", x, updates, reduction, indexes=_columns(indexes))


def _scattered(name: str, x: Value, updates: Value, reduction: str, **places: Any) -> Value:
    if reduction != "mean":
        combine = _COMBINED[checks.choice("reduction", reduction, _COMBINED)]
        return call(name, target=x, values=updates, combine=combine, from_end=True, **places)[0]
    ones = filled(x.shape, 1, x.dtype), filled(updates.shape, 1, x.dtype)
    sums, counts = (_scattered(name, a, b, "add", **places) for a, b in ((x, updates), ones))
    return apply("divide" if x.dtype in checks.FLOATS else "floor_divide", sums, counts)


@operator("ReverseSequence")
def _reverse_sequence(
    x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    frames = arange(x.shape[time_axis], x.ndim - 1 - time_axis)
    ends = reshape(lengths, (x.shape[batch_axis], *[1] * (x.ndim - 1 - batch_axis)))
    places = expand(where(frames < ends, ends - frames - 1, frames), x.shape)
    return call("gather", x=x, index=places, axis=time_axis)[0]


@operator("NonZero")
def _nonzero(x: Value, *, context: Context) -> Value:
    mask = cast(x, "bool")
    count = context.known(call("sum", x=mask)[0]).item()
    return transposed(call("nonzero", mask=mask, count=count)[0])


@operator("OneHot")
def _one_hot(indexes: Value, depth: Known, values: Value, *, axis: int = -1) -> Value:
    depth, axis = int(depth[0] if type(depth) is list else depth), axis % (indexes.ndim + 1)
    places = reshape(cast(indexes, "int64"), (*indexes.shape[:axis], 1, *indexes.shape[axis:]))
    places = where(places < 0, places + depth, places)
    is_on = apply("equal", places, arange(depth, indexes.ndim - axis))
    return where(is_on, selected(values, 0, 1), selected(values, 0, 0))


@operator("TopK")
def _top_k(x: Value, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    [count] = k if type(k) is list else [k]
    if not count:
        shape = resized(x.shape, axis % x.ndim, 0)
        return [filled(shape, 0, dtype) for dtype in (x.dtype, "int64")]
    return call("sort", x=x, axis=axis, descending=bool(largest), count=count)
