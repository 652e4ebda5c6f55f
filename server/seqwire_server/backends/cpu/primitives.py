"""The primitives in NumPy."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seqwire._shared.checks import Shape
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.pieces import pieces, wide_type, widened
from seqwire._shared.operations.primitives import (
    NOISE_STEP,
    Folded,
    Formula,
    Input,
    Noise,
    Picked,
    Primitives,
    Reduction,
    Selection,
    contracted,
)
from seqwire._shared.slices import panels, pause
from seqwire_server.backends import randomness

_PIECE = 1 << 14  # Elements. A formula's temporaries for so many stay in the cache.
_BLOCK = 1 << 16  # Lines are taken in blocks of about so many, for the same reason.
_PANEL_WORK = 1 << 35  # The flops of a panel of a large product, times the bytes of an element.


class CpuPrimitives(Primitives):
    xp = np

    def __init__(self) -> None:
        self.from_host = self.to_host = np.asarray

    def copy(self, out: Array, source: "Array | float") -> None:
        np.copyto(out, source, "unsafe")

    def elementwise(self, formula: Formula, out: Array, *inputs: "Array | float") -> None:
        types = _computed_as(*[getattr(each, "dtype", None) for each in inputs])
        if out.size <= _PIECE:
            out[...] = formula(*map(np.asarray, inputs, types))
            return
        flags: Any = ["external_loop", "buffered"]
        modes: Any = [["writeonly"], *[["readonly"]] * len(inputs)]
        walk: Any = np.nditer(
            [out, *inputs], flags, modes, [out.dtype, *types], casting="unsafe", buffersize=_PIECE
        )
        with walk:
            for piece, *given in walk:
                piece[...] = formula(*given)
                pause()

    def map(
        self, formula: Formula, out: Array, *inputs: Input, above_diagonal: bool = False
    ) -> None:
        for rows, cols in _tiles(out.shape):
            tile, given = out[rows, cols], (_spell_out(each, out, rows, cols) for each in inputs)
            values = formula(*(np.asarray(each, out.dtype) for each in given))
            height, width = tile.shape
            diagonal = rows.start - cols.start
            written = ~np.tri(height, width, diagonal, bool) if above_diagonal else True
            np.copyto(tile, values, "unsafe", written)

    def total(self, reduction: Reduction, formula: Formula, *inputs: "Array | float") -> Array:
        first: Array = inputs[0]
        parts = [
            getattr(formula(*_doubles(_part(x, first, *tile) for x in inputs)), reduction)()
            for tile in _tiles(first.shape)
        ]
        return np.array([parts or [0.0]])

    def totals(
        self,
        reduction: Reduction,
        formula: Formula,
        out: Array,
        arrays: Sequence[Array],
        number: float,
    ) -> None:
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        reduced = getattr(np, reduction)
        for place, array in enumerate(arrays):
            walk = np.nditer(array, flags, None, ["f8"], casting="unsafe", buffersize=_PIECE)
            out[place] = reduced([reduced(formula(x, np.float64(number))) for x in walk] or [0])

    def lines(self, formula: Formula, out: Array, *inputs: "Array | float") -> None:
        first: Array = inputs[0]
        if first.size <= _BLOCK or first.ndim == 1:
            wide = np.int64 if first.dtype.kind in "biu" else np.float64
            out[...] = formula(*(np.asarray(each, wide) for each in inputs))
            return
        # Along the axis with the longest steps, so that a block lies together in memory.
        axis = max(range(first.ndim - 1), key=lambda n: abs(first.strides[n]))
        whole = [np.broadcast_to(x, first.shape[:-1] + (np.shape(x)[-1:] or (1,))) for x in inputs]
        out, *whole = (each.swapaxes(0, axis) for each in (out, *whole))
        step = _BLOCK * len(out) // first.size
        for start in range(0, len(out), step or 1):
            part = slice(start, start + step) if step else start
            self.lines(formula, out[part], whole[0][part], *(_distinct(x[part]) for x in whole[1:]))
            pause()

    def mix(
        self,
        formula: Formula,
        target: Array,
        source: Array,
        selection: Selection,
        *scalars: float,
    ) -> None:
        starts, stops = selection.starts, selection.stops
        longest = 0 if starts is None or stops is None else int((stops - starts).max(initial=0))
        self.require((4 * selection.entries + 2 * longest) * source.shape[1] * source.itemsize)
        rows = slice(None) if selection.targets is None else selection.targets
        factors = map(target.dtype.type, scalars)
        target[rows] = formula(target[rows], _mixtures(source, selection), *factors)

    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> None:
        if a.itemsize == 2 or (alpha, beta) != (1, 0):
            copies = 1 if alpha == beta == 1 and c.itemsize == a.itemsize > 2 else 3
            widened_size = (a.size + b.size) * (a.itemsize == 2)
            self.require((widened_size + copies * c.size) * max(a.itemsize, 4))
        if a.itemsize == 2:
            a, b = a.astype(np.float32), b.astype(np.float32)
        for out, left, right in panels(c, a, b, _PANEL_WORK // a.itemsize):
            if (alpha, beta) == (1, 0) and c.dtype == a.dtype:
                np.matmul(left, right, out=out)
            elif alpha == beta == 1 and c.dtype == a.dtype:
                out += left @ right
            else:
                out[...] = alpha * (left @ right) + (beta * out.astype(a.dtype) if beta else 0)
            pause()

    def contract(self, c: Array, a: Array, b: Array, bias: Array, fast: bool) -> None:
        """b is copied in pieces, of its columns or of its terms, whichever are more."""
        rows, columns, terms = contracted(c, a, b)
        height, width, depth = map(math.prod, (rows, columns, terms))
        if bias is not None:
            bias = widened(self, np.broadcast_to(bias, (len(c), *rows))).reshape(-1, height, 1)
        if width >= depth:
            a = widened(self, a).reshape(-1, height, depth)
            for stack, *part in pieces(self, (len(c), *columns), depth + height):
                own, target = (stack, ..., *part), a[stack]
                sums = target @ widened(self, b[own]).reshape(len(target), depth, -1)
                if bias is not None:
                    sums += bias[stack]
                self.copy(c[own], sums.reshape(c[own].shape))
            return
        b = np.moveaxis(b, range(1, 1 + len(terms)), range(-len(terms), 0))
        sums = np.zeros((len(c), height, width), wide_type(c))
        for stack, *part in pieces(self, (len(c), *terms), width + height):
            own, target = (stack, ..., *part), sums[stack]
            left = widened(self, a[own]).reshape(len(target), height, -1)
            target += left @ widened(self, b[own]).reshape(len(target), width, -1).mT
        self.copy(c, (sums if bias is None else sums + bias).reshape(c.shape))

    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float, fast: bool) -> None:
        self.require(4 * c.nbytes)
        whole = c.copy()
        self.multiply(whole, a, a.T, alpha, beta, fast)
        np.copyto(c, whole, where=np.tri(len(c), dtype=bool))

    def cholesky(self, a: Array) -> Array:
        self.require(20 * a.size)  # It computes in float64, and LAPACK takes a copy.
        return np.linalg.cholesky(a)

    def invert_lower(self, lower: Array, out: Array) -> None:
        self.require(36 * lower.size)
        out[...] = np.linalg.inv(lower.T).T  # On an upper triangle, pivoting moves no row.


@functools.lru_cache(None, typed=True)  # NumPy takes None for equal to float64.
def _computed_as(*dtypes: np.dtype[Any] | None) -> list[Any]:
    """The type in which a formula sees each input. That of a number is given as None."""
    arrays = [each for each in dtypes if each is not None]
    real = np.result_type(*(np.float32 if "float16" in each.name else each for each in arrays))
    return [bool if each is not None and each.kind == "b" else real for each in dtypes]


def _distinct(array: Array) -> Array:
    """With size 1 on the leading axes along which it repeats."""
    return array[tuple(slice(None if step else 1) for step in array.strides[:-1])]


def _tiles(shape: Shape) -> Iterator[tuple[slice, slice]]:
    """Blocks of whole rows of a matrix, or parts of one row."""
    height, width = shape
    if width:
        step = max(_BLOCK // width, 1)
        for row in range(0, height, step):
            for col in range(0, width, _BLOCK):
                yield slice(row, row + step), slice(col, col + _BLOCK)
                pause()


def _part(value: Any, whole: Array, rows: slice, cols: slice) -> "Array | float":
    if whole.size <= _BLOCK or not np.ndim(value):
        return value
    return np.broadcast_to(value, whole.shape)[rows, cols]


def _spell_out(value: Input, out: Array, rows: slice, cols: slice) -> "Array | float":
    """Its values for that tile of `out`."""
    height, width = out.shape
    match value:
        case Picked(array, down, across):
            if across is None:
                return array[rows if down is None else down[rows], cols]
            return array[rows if down is None else down[rows, None], across[cols]]
        case Folded(array):
            tiles = array.reshape(-1, height, array.shape[1] // width, width)
            return tiles[:, rows, :, cols].sum((0, 2), np.float64)
        case Noise(law, key):
            key, tile = key + (rows.start * width + cols.start) * NOISE_STEP, out[rows, cols]
            return _noise(law, key, tile.size, out.dtype).reshape(tile.shape)
    return _part(value, out, rows, cols)


def _noise(law: str, key: int, count: int, dtype: np.dtype[Any]) -> Array:
    values = np.empty(count, dtype)
    for start in range(0, count, _PIECE):
        piece = values[start : start + _PIECE]
        bits = randomness.numbers((key + start * NOISE_STEP) % 2**64, len(piece))
        piece[...] = randomness.normal(bits) if law == "normal" else randomness.uniform(bits, dtype)
        pause()
    return values


def _doubles(inputs: "Iterator[Array | float]") -> list[Array]:
    return [np.asarray(each, np.float64) for each in inputs]


def _mixtures(source: Array, selection: Selection) -> Array:
    starts, stops, sources = selection.starts, selection.stops, selection.sources
    mixtures = np.zeros((selection.entries, source.shape[1]), source.dtype)
    if starts is None or stops is None:
        assert sources is not None
        mixtures[sources >= 0] = source[sources[sources >= 0]]
        return mixtures

    def weighted(terms: Array) -> Array:
        rows = source[terms if sources is None else sources[terms]]
        return rows if selection.weights is None else selection.weights[terms, None] * rows

    # Python loops over the terms of the many short lists, and over the few long lists.
    lengths = stops - starts
    short = math.isqrt(selection.terms)
    entries = np.flatnonzero(lengths <= short)
    for turn in range(lengths[entries].max(initial=0)):
        entries = entries[lengths[entries] > turn]
        mixtures[entries] += weighted(starts[entries] + turn)
    for entry in np.flatnonzero(lengths > short):
        mixtures[entry] = weighted(np.arange(starts[entry], stops[entry])).sum(0, np.float64)
    return mixtures
