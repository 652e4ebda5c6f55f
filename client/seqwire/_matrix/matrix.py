"""Matrix itself: its dimensions, its views, and the members that give it new storage."""

from __future__ import annotations

import os
from typing import Any, NamedTuple, Self, cast

from seqwire._link import Link
from seqwire._link.waiting import Steps, waits
from seqwire._matrix.activations import Activations
from seqwire._matrix.arithmetic import Arithmetic
from seqwire._matrix.copies import Copies
from seqwire._matrix.indexed import Indexed
from seqwire._matrix.products import Products
from seqwire._matrix.reductions import Reductions
from seqwire._matrix.vector import Vector
from seqwire._mode import Mode
from seqwire._shared import checks
from seqwire._shared.checks import (
    ITEM_BYTES,
    PRECISIONS,
    fit,
    has_dtype,
    integer,
    invalid,
    reported_as,
)
from seqwire._shared.layout import Layout
from seqwire._shared.programs import check_recordable
from seqwire._tensor.calls import call
from seqwire._tensor.references import StructuredMatrix
from seqwire._tensor.tensor import Tensor, TensorLike
from seqwire._tensor.uploads import resident

_DENSIFIERS = {
    "sparse": "copy_from_general_mat",
    "block_diagonal": "copy_from_block",
    "symmetric": "copy_from_sp",
    "triangular": "copy_from_tp",
}


class MatrixDim(NamedTuple):
    """A matrix's size, and the distance in elements from one row to the next."""

    rows: int
    cols: int
    stride: int


class Matrix(
    Copies[Mode],
    Arithmetic[Mode],
    Activations[Mode],
    Indexed[Mode],
    Products[Mode],
    Reductions[Mode],
    rank=2,
):
    """What a floating tensor with two axes is. It has the members of Kaldi's CuMatrix.

    Members need float32 or float64. They work in place and return self, unless they say what
    they return. In their formulas self has R rows and C columns, K is an operand's number of
    columns, and `*` is by element. With `beta=0` the old values are not read.
    """

    __slots__ = ()

    @property
    def dim(self) -> MatrixDim:
        """The numbers of rows and of columns, and the stride."""
        return MatrixDim(self.num_rows(), self.num_cols(), self.stride())

    def num_rows(self) -> int:
        """Return R."""
        return self._shape[0]

    def num_cols(self) -> int:
        """Return C."""
        return self._shape[1]

    def stride(self) -> int:
        """Return the distance in elements from one row to the next."""
        return self._place.strides[0]

    def size_in_bytes(self) -> int:
        """Return the bytes in R rows with their padding."""
        return checks.nbytes(
            (self.num_rows(), max(abs(self.stride()), self.num_cols())), self._dtype
        )

    # Views

    @property
    def T(self) -> Matrix[Mode]:  # noqa: N802
        """The transpose, as a view."""
        offset, shape, strides = self._place
        return cast("Matrix[Mode]", self._view(Layout(offset, shape[::-1], strides[::-1])))

    @reported_as("range")
    def range(self, row_offset: int, num_rows: int, col_offset: int, num_cols: int) -> Matrix[Mode]:
        """Return a view of some rows and columns, which must all exist."""
        rows = _span("row_offset", row_offset, "num_rows", num_rows, self.num_rows())
        cols = _span("col_offset", col_offset, "num_cols", num_cols, self.num_cols())
        return cast("Matrix[Mode]", self[rows, cols])

    def row_range(self, row_offset: int, num_rows: int) -> Matrix[Mode]:
        """Return a view of some rows."""
        return self.range(row_offset, num_rows, 0, self.num_cols())

    def col_range(self, col_offset: int, num_cols: int) -> Matrix[Mode]:
        """Return a view of some columns."""
        return self.range(0, self.num_rows(), col_offset, num_cols)

    @reported_as("row")
    def row(self, i: int) -> Vector[Mode]:
        """Return a view of one row."""
        return cast("Vector[Mode]", self[integer("i", i, 0, self.num_rows() - 1)])

    # New storage. Views that exist stay on the old.

    @waits("resize")
    def resize(self, rows: int, cols: int) -> Steps[Matrix[Mode]]:
        """self = zeros of that size, in new storage."""
        return self._become(self._successor(rows, cols))

    @waits("transpose")
    def transpose(self) -> Steps[Matrix[Mode]]:
        """self = self.T, in new storage."""
        return self._become(self._successor(*self._shape[::-1]).copy_from_mat(self.T))

    @waits("assign")
    def assign(self, other: TensorLike) -> Steps[Matrix[Mode]]:
        """self = other, which may have the other precision; in new storage if its shape differs."""
        return self._assign(other)

    def _assign(self, other: TensorLike) -> Steps[Matrix[Mode]]:
        source = resident(self._link, "other", other, self._dtype)
        if source.shape == self._shape:
            return self._update("assign", source)
        fit("other", source.shape, "RC", {})
        return (yield from self._become(self._successor(*source.shape)._update("assign", source)))

    @reported_as("swap")
    def swap(self, mat: Matrix) -> Self:
        """Exchange storage and shape with another matrix of the same type."""
        self._check_whole("self")
        if not isinstance(mat, Matrix):
            raise invalid("mat", f"a {type(mat).__name__}", "a Matrix")
        mat._check_whole("mat")
        has_dtype("mat", resident(self._link, "mat", mat, None), self._dtype)
        self._exchange(mat)
        return self

    # Files

    @waits("read")
    def read(self, path: str | os.PathLike[str]) -> Steps[Matrix[Mode]]:
        """Assign the matrix in one of Kaldi's files, on the client."""
        from seqwire import kaldi

        values = kaldi.read_matrix(path)
        if values.ndim != 2:
            raise invalid(os.fspath(path), f"a vector of shape {values.shape}", "a matrix")
        return self._assign(values)

    @waits()
    def write(
        self, path: str | os.PathLike[str], *, binary: bool = True, compress: bool = False
    ) -> Steps[None]:
        """Save the matrix in Kaldi's format, on the client."""
        from seqwire import kaldi

        kaldi.write_matrix(path, (yield self.fetch()), binary=binary, compress=compress)

    def _check_whole(self, name: str) -> None:
        has_dtype(name, self, *PRECISIONS)
        if self._is_view:
            raise invalid(name, "a view", "a matrix that has its own storage")
        if self._link.recorder:
            check_recordable("a change of storage")

    def _successor(self, rows: int, cols: int) -> Matrix[Mode]:
        self._check_whole("self")
        return new_matrix(self._link, rows, cols, self._dtype, pitched=self._layout is not None)

    def _become(self, successor: Matrix) -> Steps[Matrix[Mode]]:
        yield from self._link.sync()  # If the new storage could not be made, the old must stay.
        self._exchange(successor)
        return self

    def _exchange(self, other: Tensor) -> None:
        self._handle, other._handle = other._handle, self._handle
        self._shape, other._shape = other._shape, self._shape
        self._layout, other._layout = other._layout, self._layout


def new_matrix(link: Link, rows: int, cols: int, dtype: object, pitched: bool) -> Matrix[Any]:
    shape = rows, cols = integer("rows", rows, 0), integer("cols", cols, 0)
    name = checks.dtype_name(dtype, PRECISIONS)
    stride = _pitch(cols, ITEM_BYTES[name]) if pitched else cols
    checks.valid_shape("shape", (rows, stride))
    matrix: Matrix[Any] = call(link, "zeros", (rows, stride), name)[0]
    if pitched:
        matrix._shape, matrix._layout = shape, Layout(0, shape, (stride, 1))
    return matrix


def densify(link: Link, source: StructuredMatrix) -> Matrix[Any]:
    rows, cols = source.shape
    dense = new_matrix(link, rows, cols, source.dtype, pitched=False)
    return dense._update(_DENSIFIERS[source.kind], source)


def _pitch(cols: int, item_bytes: int) -> int:
    """Rows start on 16 bytes, as cuBLAS's fastest kernels need, and wide ones on a cache line."""
    unit = (128 if cols * item_bytes > 1024 else 16) // item_bytes
    return -(-cols // unit) * unit


def _span(start_name: str, start: int, count_name: str, count: int, size: int) -> slice:
    start = integer(start_name, start, 0, size)
    return slice(start, start + integer(count_name, count, 0, size - start))
