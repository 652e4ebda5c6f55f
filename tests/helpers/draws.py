"""Random targets and arguments for the members of Matrix, as values on the host."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from helpers.compare import rounded


class Structured(NamedTuple):
    """An operand that is `getattr(gpu, kind)(*parts)`, or the transpose of that."""

    kind: str
    parts: tuple
    dense: np.ndarray
    transposed: bool = False


class Elements(NamedTuple):
    rows: np.ndarray
    cols: np.ndarray
    weights: np.ndarray


class Draw:
    """Random values for a target of `rows` x `cols`. Those drawn so far are in `values`."""

    def __init__(self, rng, shape, dtype, *, group=3, transposed=False):
        self.rng, self.dtype, self.group, self.transposed = rng, dtype, group, transposed
        self.rows, self.cols = self.shape = shape
        self.inner = 70 if min(shape) > 64 else 5  # The axis that a product sums over.
        self.values = {}

    def round(self, values):
        return rounded(values, self.dtype)

    def normal(self, *shape):
        return self.round(2 * self.rng.standard_normal(shape))

    def positive(self, *shape):
        return self.round(self.rng.uniform(0.25, 2, shape))

    def indexes(self, count, size, lowest=-1):
        """With repeats, and about one in five -1 if that is allowed."""
        skipped = (self.rng.random(count) < 0.2) & (lowest < 0) | (size == 0)
        return np.where(skipped, -1, self.rng.integers(0, max(size, 1), count))

    def ranges(self, count, size):
        pairs = np.sort(self.rng.integers(0, size + 1, (count, 2)))
        pairs[1::5] = -1
        return pairs

    def cells(self, shape=None):
        """Row and column pairs, with the last cell and repeats among them."""
        shape = shape or self.shape
        if 0 in shape:
            return np.zeros((0, 2), int)
        pairs = np.vstack([self.rng.integers(0, shape, (200, 2)), np.subtract(shape, 1)])
        return np.vstack([pairs, pairs[::4]])[-4 * shape[0] * shape[1] :]

    def elements(self):
        cells = self.cells()
        return Elements(*cells.T, self.positive(len(cells)))

    def structured(self, kind, *shape):
        rows, cols = shape[::-1] if self.transposed else shape
        if kind == "sparse":
            cells = self.cells((rows, cols))
            parts = *cells.T, self.positive(len(cells)), (rows, cols)
            dense = scattered(np.zeros((rows, cols)), *parts[:3])
        elif kind == "block_diagonal":
            count = max(1, min(rows, cols, 3))
            sizes = (map(len, np.array_split(np.empty(n), count)) for n in (rows, cols))
            blocks = [self.normal(*size) for size in zip(*sizes, strict=True)]
            parts, dense = (blocks,), scipy.linalg.block_diag(*blocks)
        else:
            lower = np.tril(self.normal(rows, cols))
            parts = (np.where(np.tri(rows, dtype=bool), lower, np.nan),)  # The rest is not read.
            dense = mirrored(lower) if kind == "symmetric" else lower
        return Structured(kind, parts, dense.T if self.transposed else dense, self.transposed)


def same(d):
    return d.normal(*d.shape)


def positive(d):
    return d.positive(*d.shape)


def per_row(d):
    return d.normal(d.rows)


def per_col(d):
    return d.normal(d.cols)


def left(d):
    return d.normal(d.rows, d.inner)


def right(d):
    return d.normal(d.inner, d.cols)


def tied(d):
    """So few values that ties and zeros are everywhere."""
    return d.rng.integers(-2, 3, d.shape).astype(float)


def whole(kind):
    return lambda d: d.structured(kind, *d.shape)


def positive_definite(d):
    """Its condition number is about 5. The upper triangle is not to be read."""
    a = d.normal(*d.shape)
    a = d.round(a @ a.T / max(d.rows, 1) + 4 * np.eye(d.rows))
    return np.where(np.tri(d.rows, dtype=bool), a, np.nan)


def mirrored(a):
    return np.where(np.tri(len(a), dtype=bool), a, a.T)


def scattered(t, rows, cols, weights):
    t = t.copy()
    np.add.at(t, (rows, cols), weights)
    return t


def is_floating(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
