"""Sparse and block-diagonal operands, as the server holds them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.operations.matrix import cells
from seqwire._shared.operations.matrix.selection import Indexes, Integers, select
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Primitives, Selection


@dataclass(frozen=True)
class Sparse:
    """Compressed by rows and by columns, so that either product sums in a fixed order."""

    by_rows: Selection
    by_cols: Selection
    _cells: Indexes
    _values: Array
    _transposed: bool = False

    @classmethod
    def build(
        cls, device: Primitives, shape: Shape, rows: Integers, cols: Integers, given: NDArray[Any]
    ) -> Self:
        places, which = np.unique(rows * shape[1] + cols, return_inverse=True)
        values = np.bincount(which, given, len(places)).astype(given.dtype)
        rows, cols = np.divmod(places, max(shape[1], 1))
        by_rows, order = (
            _compress(device, shape[0], rows, cols, values),
            cols.argsort(kind="stable"),
        )
        by_cols = _compress(device, shape[1], cols[order], rows[order], values[order])
        return cls(by_rows, by_cols, Indexes(np.column_stack([rows, cols])), by_rows.weights)

    @staticmethod
    def size_bound(shape: Shape, count: int, item_bytes: int) -> int:
        return 16 * sum(shape) + (16 + 2 * item_bytes) * count

    @property
    def T(self) -> Self:  # noqa: N802
        transposed = not self._transposed
        return replace(self, by_rows=self.by_cols, by_cols=self.by_rows, _transposed=transposed)

    def add_to(self, device: Primitives, t: Array, alpha: float) -> None:
        values = self._values.astype(t.dtype, copy=False)
        cells.add(device, t.T if self._transposed else t, self._cells, values, alpha)


@dataclass(frozen=True)
class Blocks:
    _blocks: list[Array]
    _transposed: bool = False

    @property
    def T(self) -> Self:  # noqa: N802
        return replace(self, _transposed=not self._transposed)

    def __iter__(self) -> Iterator[tuple[slice, slice, Array]]:
        """Each block's rows and columns, and the block."""
        row = col = 0
        for block in self._blocks:
            block = block.T if self._transposed else block
            height, width = block.shape
            yield slice(row, row + height), slice(col, col + width), block
            row, col = row + height, col + width


def _compress(
    device: Primitives, count: int, ordered: Integers, others: Integers, values: NDArray[Any]
) -> Selection:
    bounds = ordered.searchsorted(np.arange(count + 1))
    selection = select(device, starts=bounds[:-1], stops=bounds[1:], sources=others)
    return selection._replace(weights=device.from_host(values))
