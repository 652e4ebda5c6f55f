"""Launches of contract.cu."""

import functools
import math
import operator
from typing import Any

from seqwire._shared.checks import Shape
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import contracted, merged_axes
from seqwire_server.backends.cuda.primitives.launch import Launch, c_type, steps, variant
from seqwire_server.backends.cuda.sources import blocks

_ENOUGH_BLOCKS = 528  # A fixed number gives the same sums on every GPU.
_LEAST_SHARE = 256  # Terms.


def count_shares(c: Array, a: Array, b: Array) -> int:
    """Into how many the terms should be cut, if there are too few tiles to fill a GPU."""
    height, width, depth = map(math.prod, contracted(c, a, b))
    tile_height, tile_width = _tile(height, width, a.itemsize)
    tiles = len(c) * blocks(height, tile_height) * blocks(width, tile_width)
    return max(min(_ENOUGH_BLOCKS // tiles, depth // _LEAST_SHARE), 1)


def plan_contraction(shares: Array, a: Array, b: Array, bias: Array, fast: bool) -> Launch:
    """`shares` has a c for each. The bias has c's axes but for its columns."""
    rows, columns, terms = contracted(shares[0], a, b)
    shares_steps, a_steps, b_steps = (tuple(steps(each)) for each in (shares, a, b))
    share_step, c_steps = shares_steps[0], shares_steps[1:]
    bias_steps = (0,) * len(a_steps) if bias is None else tuple(steps(bias))
    cut, b_cut = 1 + len(rows), 1 + len(terms)
    rows, c_down, a_down, bias_down = _axes(rows, c_steps[1:cut], a_steps[1:cut], bias_steps[1:cut])
    columns, b_down, c_across = _axes(columns, b_steps[b_cut:], c_steps[cut:])
    terms, b_across, a_across = _axes(terms, b_steps[1:b_cut], a_steps[cut:])

    height, width, depth = map(math.prod, (rows, columns, terms))
    tile_height, tile_width = _tile(height, width, a.itemsize)
    largest = max(
        height, width, depth, *map(_reach, (shares, a, b), (shares_steps, a_steps, b_steps))
    )
    kernel = variant(
        "contract.cu",
        identity,
        [None],
        Store=c_type(a),
        Real="double" if a.itemsize == 8 else "float",
        Out=c_type(shares),
        Index="int" if largest < 2**30 else "i64",
        Unsigned="unsigned" if largest < 2**30 else "u64",
        HEIGHT=tile_height,
        WIDTH=tile_width,
        TENSOR_CORES=int(a.itemsize == 2 or (fast and a.itemsize == 4)),
        A_BY_TERM=int(_spread(terms, a_across) <= _spread(rows, a_down)),
        B_BY_TERM=int(_spread(terms, b_across) < _spread(columns, b_down)),
    )
    fields: list[Any] = [
        *(height, *rows, width, *columns, depth, *terms),
        *(len(shares), 32 * blocks(depth, 32 * len(shares)), share_step),
        *(a, a_steps[0], *a_down, *a_across),
        *(b, b_steps[0], *b_down, *b_across),
        *(shares, c_steps[0], *c_down, *c_across),
        *(bias, bias_steps[0], *bias_down, 0, 0, 0, 0),
    ]
    tiles = blocks(height, tile_height) * blocks(width, tile_width)
    return Launch(kernel, tiles * len(shares) * len(a), 256, fields)


def _tile(height: int, width: int, item_bytes: int) -> tuple[int, int]:
    if width <= 64 or item_bytes == 8:
        return 64, 64
    return next(((n, 128) for n in (128, 64, 32) if 2 * height > n), (16, 256))


@functools.lru_cache(1024)
def _axes(shape: Shape, *every: Shape) -> list[Shape]:
    """Four sizes, and each array's steps for them, in the first array's order."""
    axes = merged_axes(shape, [(1, shape, own) for own in every])
    return [*zip(*[[1] + [0] * len(every)] * (4 - len(axes)), *axes, strict=True)]


def _reach(array: Array, own: Shape) -> int:
    return sum(map(operator.mul, map(abs, own), array.shape))


@functools.lru_cache(1024)
def _spread(sizes: Shape, strides: Shape) -> float:
    """The runs of eight elements in memory that a warp touches, for each element that it loads."""
    count = min(math.prod(sizes), 32)
    offsets = [0]
    for size, stride in zip(sizes[::-1], strides[::-1], strict=True):
        offsets = [n * stride + each for n in range(min(size, 32)) for each in offsets][:32]
        if len(offsets) == count:
            break
    return len({each // 8 for each in offsets}) / count
