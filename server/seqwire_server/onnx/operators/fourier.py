"""Fourier transforms of frames, as matrix products. The last axis is a number's parts."""

import math

from seqwire._shared import checks
from seqwire_server.onnx.operators.table import Context, Known, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    arange,
    call,
    cast,
    concatenate,
    padded,
    permute,
    reshape,
    sliced,
    where,
)

MAX_POINTS = 4096


def _transformed(x: Value, points: int, *, inverse: bool, onesided: bool) -> Value:
    """Along the last axis but one."""
    checks.integer("the transform's length", points, 1, MAX_POINTS)
    half, parts = points // 2 + 1, checks.integer("the last size", x.shape[-1], 1, 2)
    given, made = (half, points) if onesided and inverse else (points, half if onesided else points)
    x = sliced(x, -2, 0, given)
    x = padded(x, x.ndim - 2, 0, given - x.shape[-2])
    turns = cast(apply("remainder", arange(given, 3) * arange(made, 1), points), "float64")
    angles = turns * (2 * math.pi / points * (1 if inverse else -1))
    cos, sin = apply("cos", angles), apply("sin", angles)
    rows = [concatenate(pair, 3) for pair in ((cos, sin), (sin * -1, cos))]
    matrix = concatenate(rows[:parts], 1) / (points if inverse else 1)
    if onesided and inverse:  # The result is real, and most frequencies stand for two.
        is_single = apply("equal", apply("remainder", arange(given, 3) * 2, points), 0)
        matrix = sliced(where(is_single, matrix, matrix * 2), 3, 0, 1)
    flat = reshape(x, (*x.shape[:-2], given * parts))
    # In float64, which a model's float16 leaves alone: quiet frequencies need the range.
    [y] = call("matmul", a=cast(flat, "float64"), b=reshape(matrix, (given * parts, -1)))
    return reshape(cast(y, x.dtype), (*x.shape[:-2], *matrix.shape[2:]))


@operator("DFT")
def _dft(
    x: Value,
    length: Known = None,
    axis: Known = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    context: Context,
) -> Value:
    axis = (-2 if context.opset >= 20 else 1) if axis is None else axis
    axis = checks.axis("axis", axis, x.shape)
    order = [*(n for n in range(x.ndim - 1) if n != axis), axis, x.ndim - 1]
    size = 2 * x.shape[axis] - 2 if inverse and onesided else x.shape[axis]
    points = length[0] if type(length) is list else length or size
    y = _transformed(permute(x, order), points, inverse=bool(inverse), onesided=bool(onesided))
    return permute(y, [*map(order.index, range(x.ndim))])


@operator("STFT")
def _stft(
    x: Value, step: Known, window: Value | None = None, length: Known = None, *, onesided: int = 1
) -> Value:
    [step], [length] = (each if type(each) is list else [each] for each in (step, length))
    x = x if x.ndim == 3 else reshape(x, (*x.shape, 1))
    batch, samples, parts = x.shape
    size = checks.integer("frame_length", window.size if window else length or samples, 1, samples)
    count = (samples - size) // checks.integer("frame_step", step, 1) + 1
    frames = Value(
        "windows", [x], (batch, count, size, parts), x.dtype, axis=1, step=min(step, samples)
    )
    frames = frames * reshape(window, (size, 1)) if window else frames
    return _transformed(frames, size, inverse=False, onesided=bool(onesided))
