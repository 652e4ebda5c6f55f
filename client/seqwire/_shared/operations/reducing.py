"""Reducing any axes of a tensor, with a formula that reduces one line."""

import functools
import math
from typing import Any

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Shape, Typed
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, Primitives, merged_axes

# Few, long lines would leave most of a GPU idle. So they are first reduced in parts, side by side.
# For lines along memory and across it: the fewest that are enough, and the elements of a part.
_ALONG, _ACROSS = (256, 4096), (4096, 512)
_NUMBERS = int, float


def line_sum(x: Array) -> Array:
    return x.sum(-1, keepdims=True)


def reduce(
    device: Primitives, formula: Formula, out: Array, *inputs: Any, merge: Formula | None = None
) -> None:
    """Reduce every axis on which `out` is shorter than the first input, which is not empty.

    The other inputs broadcast to that, or are numbers. Partial results, in float64 or int64, are
    reduced by `merge`, or else by the formula with the same numbers.
    """
    out, inputs = _with_fewest_axes(device, out, inputs)
    first = inputs[0]
    axes = [n for n, size in enumerate(first.shape) if out.shape[n] < size] or [0]
    axis = max(axes[::-1], key=first.shape.__getitem__)
    length, lines = first.shape[axis], [_swapped(x, axis) for x in inputs]
    enough, part = _ALONG if axis == first.ndim - 1 else _ACROSS
    # The rest is one to two parts long, so that one kernel takes it whatever the length.
    whole = (length - 1) // part - 1 if length > 8 * part and first.size < enough * length else 0
    if len(axes) == 1 and not whole:
        device.lines(formula, _swapped(out, axis), *lines)
        return

    shape = (*first.shape[:axis], whole + 1, *first.shape[axis + 1 :])
    parts = device.empty(shape, np.int64 if first.dtype.kind in "biu" else np.float64)
    ends = _swapped(parts, axis)
    if whole:
        device.lines(formula, ends[..., :whole, None], *(_head(x, whole, part) for x in lines))
        lines = [x[..., whole * part :] if _moves(x) else x for x in lines]
    device.lines(formula, ends[..., whole:], *lines)
    reduce(device, merge or formula, out, parts, *inputs[1:] * (merge is None))


def reduction_scratch(x: Typed) -> int:
    """Partial results. A GPU copies an operand whose axes do not merge into three."""
    partial = 16 * math.prod(x.shape) // max((*x.shape, 1))
    return partial + checks.nbytes(x.shape, x.dtype) * (len(x.shape) > 2)


def _is_array(value: Any) -> bool:
    return not isinstance(value, _NUMBERS)


def _moves(value: Any) -> bool:
    return _is_array(value) and value.shape[-1] > 1


def _swapped(value: Any, axis: int) -> Any:
    return value.swapaxes(axis, -1) if _is_array(value) and axis < value.ndim - 1 else value


def _head(value: Any, whole: int, part: int) -> Any:
    if _moves(value):
        return value[..., : whole * part].reshape(*value.shape[:-1], whole, part)
    return value[..., None] if _is_array(value) else value


def _with_fewest_axes(device: Primitives, out: Array, inputs: Any) -> tuple[Array, Any]:
    values = [*inputs, out]
    places = [n for n, x in enumerate(values) if _is_array(x)]
    forms = [((x := values[n]).itemsize, x.shape, x.strides) for n in places]
    for n, form, layout in zip(places, forms, _fewest_axes(*forms), strict=True):
        if layout != form[1:]:
            values[n] = device.restride(values[n], *layout)
    return values.pop(), values


@functools.lru_cache(1024)
def _fewest_axes(*forms: tuple[int, Shape, Shape]) -> list[tuple[Shape, Shape]]:
    """Shapes and strides, in the first array's order. Where nothing is reduced, they start with an
    axis of size 1."""
    axes = merged_axes(forms[0][1], forms)
    if all(axis[-1] for axis in axes):
        axes.insert(0, [1] + [0] * len(forms))
    sizes, *steps = zip(*axes, strict=True)
    return [
        (
            tuple([size if step or not n else 1 for size, step in zip(sizes, own, strict=True)]),
            tuple([step * form[0] for step in own]),
        )
        for n, (form, own) in enumerate(zip(forms, steps, strict=True))
    ]
