"""Reading an image at a grid of places, each from -1 to 1 along every axis, the last axis first."""

import functools
import itertools
import math
from collections.abc import Callable
from operator import add

from seqwire._shared import checks
from seqwire_server.onnx.operators.products import matmul
from seqwire_server.onnx.operators.shapes import stacked
from seqwire_server.onnx.operators.table import Known, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    arange,
    call,
    cast,
    expand,
    filled,
    permute,
    reshape,
    selected,
    transposed,
    where,
)

_SLOPE = -0.75  # Of Keys's cubic at 1.


@operator("AffineGrid")
def _affine_grid(theta: Value, size: Known, *, align_corners: int = 0) -> Value:
    shape, columns = checks.valid_shape("size", tuple(size))[2:], []
    for axis, count in enumerate(shape):
        places = cast(arange(count, len(shape) - 1 - axis), theta.dtype) * 2 + (not align_corners)
        columns.append(expand(places / (max(count - 1, 1) if align_corners else count) - 1, shape))
    points = stacked([*columns[::-1], filled(shape, 1, theta.dtype)], -1)
    moved = matmul(reshape(points, (-1, len(shape) + 1)), transposed(theta))
    return reshape(moved, (theta.shape[0], *shape, len(shape)))


@operator("GridSample")
def _grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = checks.choice("mode", mode.removeprefix("bi"), ("nearest", "linear", "cubic"))
    checks.choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    sizes = x.shape[2 : 2 + checks.integer("the image's axes", x.ndim - 2, 1, 3)]
    checks.matches("grid", grid, (x.shape[0], *grid.shape[1:-1], len(sizes)), *checks.FLOATS)
    grid, axes = cast(grid, checks.sum_dtype(grid.dtype)), []
    for axis, size in enumerate(sizes):
        span = size - 1 if align_corners else size
        places = (selected(grid, -1, -1 - axis) * span + (size - 1)) / 2
        axes.append(_taps(places, mode, functools.partial(_inside, size, span, padding_mode), size))
    batch, terms = arange(x.shape[0], grid.ndim - 2), []
    pixels = permute(x, (0, *range(2, x.ndim), 1))
    for taps in itertools.product(*axes):
        [read] = call("take", x=pixels, indexes=[batch, *(index for index, _ in taps)])
        weight = math.prod((each for _, each in taps[1:]), start=taps[0][1])
        terms.append(cast(read, grid.dtype) * reshape(weight, (*weight.shape, 1)))
    y = cast(functools.reduce(add, terms), x.dtype)
    return permute(y, (0, y.ndim - 1, *range(1, y.ndim - 1)))


def _inside(size: int, span: int, padding: str, places: Value) -> Value:
    """Reflection is about the ends of the span, which is centred on the axis."""
    if padding == "reflection" and span:
        low = (size - 1 - span) / 2
        places = apply("absolute", apply("remainder", places - low + span, 2 * span) - span) + low
    return places if padding == "zeros" else apply("clamp", places, 0, size - 1)


def _taps(
    places: Value, mode: str, inside: Callable[[Value], Value], size: int
) -> list[tuple[Value, Value]]:
    """Along one axis: the indexes to read, and their weights."""
    places = places if mode == "cubic" else inside(places)
    first, taps = apply("round" if mode == "nearest" else "floor", places), []
    for step in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        d = apply("absolute", (tap := first + step) - places)
        if mode == "cubic":
            near, far = (d * (_SLOPE + 2) - (_SLOPE + 3)) * d * d + 1, ((d - 5) * d + 8) * d - 4
            weight = near if step in (0, 1) else far * _SLOPE
        else:
            weight = apply("subtract", 1, d) if mode == "linear" else filled(d.shape, 1, d.dtype)
        is_real = ((tap := inside(tap)) > -1) & (tap < size)
        taps.append((cast(where(is_real, tap, 0), "int64"), where(is_real, weight, 0)))
    return taps
