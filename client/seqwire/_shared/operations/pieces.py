"""For definitions that compute in float32 or float64, and take a large temporary in pieces."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Shape, Typed
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.slices import pause

# Elements of a piece. The CPU gains by staying in its cache, and a GPU by fewer launches.
_ON_THE_CPU, _ON_A_GPU = 1 << 21, 1 << 24


def pieces(device: Primitives, shape: Shape, cost: int) -> Iterator[tuple[slice, ...]]:
    """Cover a shape in row-major order, where each of its elements needs `cost` in a temporary."""
    room = (_ON_THE_CPU if device.xp is np else _ON_A_GPU) // max(cost, 1)
    counts = [
        -(-size // max(room // max(math.prod(shape[n + 1 :]), 1), 1))
        for n, size in enumerate(shape)
    ]
    for number in range(math.prod(counts)):
        pause()
        axes = zip(shape, counts, map(int, np.unravel_index(number, counts)), strict=True)
        yield tuple(slice(size * n // count, size * (n + 1) // count) for size, count, n in axes)


def piece_size(shape: Shape, cost: int) -> int:
    """The most elements in such a temporary."""
    return min(math.prod(shape) * cost, max(_ON_A_GPU, cost))


def wide_bytes(like: Typed, *counts: int) -> int:
    """For so many elements of the type in which `like` is computed."""
    return checks.nbytes((sum(counts),), checks.sum_dtype(like.dtype))


def wide_type(array: Array) -> Any:
    return np.float64 if array.itemsize == 8 else np.float32


def widened(device: Primitives, array: Array) -> Array:
    """Dense, in the type to compute in. It may be the array itself."""
    return device.dense(array, wide_type(array))


def products(device: Primitives, a: Array, b: Array) -> Array:
    """a @ b, for two stacks of as many wide matrices."""
    c = device.xp.zeros((*a.shape[:-1], b.shape[-1]), a.dtype)
    if a.size and b.size:
        device.multiply(c, a, b, 1.0, 0.0, False)
    return c
