"""Launches kernels/pad.cu, rows.cu and packing.cu. See `Backend` for the arguments."""

import functools

import cupy

from seqwire._shared.operations.random import kept_scale
from seqwire_server.backends import randomness
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.cuda.sources import C_NAMES, blocks
from seqwire_server.backends.interface import NUMPY_DTYPES, Array, RowGroups, as_rows
from seqwire_server.backends.interface.packing import Packing

# A bucket's rows are a multiple of the first, and otherwise one of so many in each octave.
_BUCKET_STEP, _BUCKETS_AN_OCTAVE = 8, 8


@functools.lru_cache(4096)
def bucket(rows: int) -> int:
    step = max((1 << max(rows - 1, 0).bit_length()) // (2 * _BUCKETS_AN_OCTAVE), _BUCKET_STEP)
    return blocks(rows, step) * step


def fewest_rows(capacity: int) -> int:
    """No batch of that bucket has fewer."""
    return max(capacity - max(capacity // _BUCKETS_AN_OCTAVE, _BUCKET_STEP), 0)


def pad(x: Array, count: Array, capacity: int, dtype: str) -> Array:
    y = cupy.empty((capacity, as_rows(x.shape)[1]), NUMPY_DTYPES[dtype])
    if y.size:
        launch = kernel("pad.cu", "pad", x.dtype, Target=C_NAMES[dtype])
        launch((blocks(y.size, 2048),), (256,), (x, count, y.shape[1], y, y.size))
    return y


def add_column_sums(*pairs: tuple[Array, Array]) -> None:
    rows = pairs[0][1]
    kernel("rows.cu", "add_column_sums", rows.dtype)(
        (blocks(rows.shape[1], 32), len(pairs)), (32, 32), (*rows.shape, *pairs[0], *pairs[-1])
    )


def add_bias(rows: Array, bias: Array) -> None:
    if rows.size:
        grid = blocks(len(rows), 8), min(blocks(len(bias), 256), 1024)
        kernel("rows.cu", "add_bias", rows.dtype)(grid, (32, 8), (rows, *rows.shape, bias))


def add_to_rows(target: Array, groups: RowGroups, rows: Array) -> None:
    if count := len(groups.indexes):
        width = target.shape[1]
        kernel("rows.cu", "add_to_rows", rows.dtype)(
            (count, min(blocks(width, 32), 1024)), (32, 8), (target, rows, width, *groups)
        )


def dropout(x: Array, count: Array, capacity: int, p: float, key: Array) -> Array:
    y = cupy.empty((capacity, as_rows(x.shape)[1]), x.dtype)
    if y.size:
        mask = key, randomness.threshold(p), kept_scale(p)
        launch = kernel("rows.cu", "dropout", x.dtype)
        launch((blocks(y.size, 1024),), (256,), (x, count, y.shape[1], y, y.size, *mask))
    return y


def move(packing: Packing, padded: Array, rows: Array, *, unpack: bool) -> None:
    if cells := packing.padded_capacity:
        shape = packing.batch, int(packing.batch_first), rows.shape[1] * rows.itemsize
        arguments = packing.sizes, packing.table, *shape, padded, rows, int(unpack)
        kernel("packing.cu", "move_rows")((blocks(cells, 8),), (256,), arguments)
