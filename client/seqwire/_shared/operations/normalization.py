"""Normalisation, and its backward pass."""

import math

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Typed
from seqwire._shared.operations.formulas import check_lines
from seqwire._shared.operations.parameters import Array, Real, Result, Row, Rows
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.reducing import line_sum
from seqwire._shared.operations.table import operation

_MAX_BLOCKS = 1024  # Of the backward kernel. A fixed number gives the same sums on every GPU.
_PIECE = 1 << 18  # Elements that the CPU takes at once, in float64.


def _check(x: Typed, eps: float) -> None:
    checks.number("eps", eps)
    check_lines(x.shape, [-1])


def _centred_and_scale(x: Array, eps: Array) -> tuple[Array, Array]:
    centred = x - x.mean(-1, keepdims=True)
    return centred, 1 / np.sqrt((centred * centred).mean(-1, keepdims=True) + eps)


def normalised(x: Array, weight: Array, bias: Array, eps: Array) -> Array:
    centred, scale = _centred_and_scale(x, eps)
    return centred * scale * weight + bias


@operation(results={"result": Result("*N")}, rule=_check, primitives_only=True)
def layer_norm(
    device: Primitives,
    result: Array,
    x: Rows,
    weight: Row = None,
    bias: Row = None,
    eps: Real = 1e-5,
) -> None:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis."""
    if x.size:
        affine = 1.0 if weight is None else weight, 0.0 if bias is None else bias
        device.lines(normalised, result, x, *affine, eps)


def _backward_scratch(x: Typed) -> int:
    """Dense copies of the operands, and each block's share of two sums."""
    shares = 2 * min(math.prod(x.shape[:-1]), _MAX_BLOCKS), x.shape[-1]
    return 2 * checks.nbytes(x.shape, x.dtype) + checks.nbytes(shares, checks.sum_dtype(x.dtype))


def _backward_on_cuda(
    device: Primitives,
    dx: Array,
    dweight: Array,
    dbias: Array,
    dy: Array,
    x: Array,
    weight: Array,
    eps: float,
) -> None:
    if not x.size:
        dweight[...] = dbias[...] = 0
        return
    width, rows = x.shape[-1], x.size // x.shape[-1]
    blocks = min(rows, _MAX_BLOCKS)
    shares = device.empty((2, blocks, width), "f8" if x.itemsize == 8 else "f4")
    dense = [a if a is None else device.dense(a) for a in (dy, x, weight)]
    device.launch("layer_norm.cu", "backward", x, blocks, 256, rows, width, eps, *dense, dx, shares)
    for total, parts in zip((dweight, dbias), shares, strict=True):
        device.lines(line_sum, total[:, None], parts.T)


@operation(
    results={"dx": Result("*N"), "dweight": Result("N"), "dbias": Result("N")},
    rule=_check,
    scratch=_backward_scratch,
    cuda=_backward_on_cuda,
    primitives_only=True,
)
def layer_norm_backward(
    dx: Array, dweight: Array, dbias: Array, dy: Rows, x: Rows, weight: Row = None, eps: Real = 1e-5
) -> None:
    """The gradients for layer_norm's x, weight and bias, given the gradient for its result."""
    width = max(x.shape[-1], 1)
    sums, step = np.zeros((2, x.shape[-1])), _PIECE // width + 1
    dx, dy, x = (each.reshape(-1, width) for each in (dx, dy, x))
    for rows in (slice(start, start + step) for start in range(0, len(x), step)):
        centred, scale = _centred_and_scale(x[rows].astype(np.float64), eps)
        normal, slope = centred * scale, dy[rows].astype(np.float64)
        sums += (slope * normal).sum(0), slope.sum(0)
        if weight is not None:
            slope *= weight.astype(np.float64)
        along = (slope * normal).mean(-1, keepdims=True)
        dx[rows] = scale * (slope - slope.mean(-1, keepdims=True) - normal * along)
    dweight[...], dbias[...] = sums
