"""Operators that make constants, or rearrange elements by their positions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, MAX_PARTS, invalid
from seqwire._shared.onnx_files import dtype_of
from seqwire._shared.operations.formulas import distinct_axes
from seqwire_server.onnx import values
from seqwire_server.onnx.operators.table import Context, Known, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    arange,
    call,
    cast,
    concatenate,
    expand,
    literal,
    permute,
    reshape,
    sliced,
    where,
)


@operator("Constant")
def _constant(
    *,
    value: Value | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    others = zip(
        (value_float, value_floats, value_int, value_ints),
        ("float32",) * 2 + ("int64",) * 2,
        strict=True,
    )
    [given] = [value] if value else [literal(*pair) for pair in others if pair[0] is not None]
    return given


@operator("ConstantOfShape")
def _constant_of_shape(shape: Known, *, value: Value | None = None) -> Value:
    return expand(reshape(value or literal(0, "float32"), ()), tuple(shape))


@operator("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return literal(x.shape[start:end], "int64")


@operator("Size")
def _size(x: Value) -> Value:
    return literal(x.size, "int64")


@operator("Range")
def _range(
    start: Value, limit: Value, delta: Value, *, context: Context, stash_type: int = 1
) -> Value:
    first, end, step = (context.known(each).item() for each in (start, limit, delta))
    count = math.ceil((end - first) / step) if start.dtype in FLOATS else -((first - end) // step)
    dtype = start.dtype if start.dtype in checks.NUMBERS else "int64"
    [made] = call("arange", count=max(count, 0), dtype=dtype, start=float(first), step=float(step))
    return cast(made, start.dtype)


@operator("EyeLike")
def _eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    rows, columns = x.shape
    diagonal = apply("equal", arange(rows, 1) + k, arange(columns))
    return cast(diagonal, dtype_of("the result", dtype) if dtype else x.dtype)


@operator("Trilu")
def _triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = arange(x.shape[-2], 1) + (k or 0), arange(x.shape[-1])
    return where(columns < rows if upper else rows < columns, 0, x)


@operator("Reshape")
def _reshape(x: Value, shape: Known, *, allowzero: int = 0) -> Value:
    return reshape(x, [size if size or allowzero else x.shape[n] for n, size in enumerate(shape)])


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def _squeeze(x: Value, axes: Known = None) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    gone = ones if axes is None else distinct_axes(x.shape, axes)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@operator("Unsqueeze")
def _unsqueeze(x: Value, axes: Known) -> Value:
    axes = [axes] if isinstance(axes, int) else axes
    rank, sizes = x.ndim + len(axes), iter(x.shape)
    new = distinct_axes(checks.valid_shape("the result", (1,) * rank), axes)
    return reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])


@operator("Transpose")
def _transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return permute(x, range(x.ndim)[::-1] if perm is None else perm)


@operator("Expand")
def _expand(x: Value, shape: Known) -> Value:
    return expand(x, checks.broadcast("shape", checks.valid_shape("shape", tuple(shape)), x.shape))


def repeated(x: Value, axis: int, count: int, *, each: bool) -> Value:
    """So many times `each` element along an axis, or else the whole axis."""
    if count == 1:
        return x
    size, order = x.shape[axis], 1 if each else -1
    lifted, spread = (values.resized(x.shape, axis, *(size, n)[::order]) for n in (1, count))
    return reshape(expand(reshape(x, lifted), spread), values.resized(x.shape, axis, size * count))


@operator("Tile")
def _tile(x: Value, repeats: Known) -> Value:
    for axis, count in zip(range(x.ndim), repeats, strict=True):
        x = repeated(x, axis, count, each=False)
    return x


@operator("Slice")
def _slice(x: Value, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Value:
    axes = range(len(starts)) if axes is None else axes
    distinct_axes(x.shape, tuple(axes))
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(starts), strict=True):
        x = sliced(x, axis, max(start, -x.shape[axis]), end, step)
    return x


@operator("Split")
def _split(
    x: Value, split: Known = None, *, axis: int = 0, num_outputs: int = 0, context: Context
) -> list[Value]:
    size, count = x.shape[axis], checks.integer("the outputs", len(context.outputs), 1, MAX_PARTS)
    step = -(-size // count)
    return split_up(x, axis, split or [min(step, max(size - n * step, 0)) for n in range(count)])


def split_up(x: Value, axis: int, sizes: list[int]) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0 or len(sizes) > MAX_PARTS:
        raise invalid("split", sizes, f"at most {MAX_PARTS} sizes that add up to {x.shape[axis]}")
    ends = itertools.accumulate(sizes, initial=0)
    return [sliced(x, axis, *pair) for pair in itertools.pairwise(ends)]


def stacked(parts: Sequence[Value], axis: int) -> Value:
    """Along a new axis."""
    return concatenate([_unsqueeze(each, [axis]) for each in parts], axis)


@operator("Concat")
def _concat(*parts: Value, axis: int) -> Value:
    return concatenate(parts, axis)


@operator("Pad")
def _pad(
    x: Value,
    pads: Known,
    value: Value | float | None = None,
    axes: Known = None,
    *,
    mode: str = "constant",
) -> Value:
    checks.choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    axes = range(x.ndim) if axes is None else [checks.axis("axes", n, x.shape) for n in axes]
    distinct_axes(x.shape, tuple(axes))
    fill = reshape(value, ()) if isinstance(value, Value) else value or 0
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        more = max(before, 0), max(after, 0)
        if mode == "constant":  # A negative pad may take away some of the other side's.
            x = values.padded(x, axis, *more, fill)
        x = sliced(x, axis, max(-before, 0), after if after < 0 else None)
        if mode != "constant" and any(more):
            x = _extended(x, axis, *more, mode)
    return x


def _extended(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    size = x.shape[axis]
    if mode == "reflect" and max(before, after) < size:
        sides = (
            sliced(x, axis, before, 0, -1),
            sliced(sliced(x, axis, -2, None, -1), axis, 0, after),
        )
        return concatenate([sides[0], x, sides[1]], axis)
    places = arange(before + size + after) - before
    if mode == "wrap":
        places = apply("remainder", places, size)
    elif mode == "reflect" and size > 1:
        places = apply(
            "absolute", apply("remainder", places + (size - 1), 2 * size - 2) - (size - 1)
        )
    else:
        places = apply("clamp", places, 0, size - 1)
    return call("take", x=x, indexes=[places], axis=axis)[0]


@operator("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, _, height, width), n = x.shape, blocksize
    depth, order = ((n, n, -1), (3, 4, 1, 5, 2)) if mode == "DCR" else ((-1, n, n), (1, 4, 2, 5, 3))
    x = permute(reshape(x, (batch, *depth, height, width)), (0, *order))
    return reshape(x, (batch, -1, height * n, width * n))


@operator("SpaceToDepth")
def _space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, depth, height, width), n = x.shape, blocksize
    x = reshape(x, (batch, depth, height // n, n, width // n, n))
    x = permute(x, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(x, (batch, -1, height // n, width // n))
