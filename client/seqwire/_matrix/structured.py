"""Sparse, block-diagonal, symmetric and triangular operands."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from seqwire._host import numeric
from seqwire._link import Handle, Link
from seqwire._shared.rules import matrices
from seqwire._shared.rules.checks import Shape, dtype_name, invalid
from seqwire._shared.rules.signatures import PRECISIONS
from seqwire._tensor import Argument, Tensor, argument, as_sizes, converted, operands, resident
from seqwire.v1 import matrix_pb2 as pb
from seqwire.v1.compute_pb2 import Command


@dataclass(frozen=True, eq=False)
class StructuredMatrix:
    """A constant operand on the server, from the method of `Session` that `kind` names: "sparse",
    "block_diagonal", "symmetric" or "triangular". `Session.tensor` makes it dense."""

    kind: str
    shape: Shape
    dtype: str
    _handle: Handle = field(repr=False)
    _transposed: bool = field(default=False, repr=False)

    @property
    def T(self) -> Self:  # noqa: N802
        """The transpose, which shares the values."""
        return replace(self, shape=self.shape[::-1], _transposed=not self._transposed)


def is_scipy(value: object) -> bool:
    return hasattr(value, "tocoo")


def integers(link: Link, name: str, value: object, *empty_shape: int) -> Argument:
    """Indexes, as wide as they come. An empty list has no axes of its own, and takes those."""
    if isinstance(value, Tensor):
        return resident(link, name, value, None)
    array = numeric(name, value)
    if array.dtype == bool:
        raise invalid(f"{name}.dtype", "bool", "positions, and not a mask")
    if array.shape == (0,):
        array = array.reshape(0, *empty_shape)
    return argument(link, name, array, "int32" if array.dtype == "int32" else "int64")


def sparse(
    link: Link, rows: Any, cols: object, values: object, shape: Any, dtype: object
) -> StructuredMatrix:
    if is_scipy(rows) and cols is values is shape is None:
        cells = rows.tocoo()
        rows, cols, values, shape = cells.row, cells.col, cells.data, cells.shape
    elif any(part is None for part in (cols, values, shape)):
        got = f"a {type(rows).__name__}, and the other parts are not all given"
        raise invalid("rows", got, "a SciPy matrix alone, or rows, cols, values and shape")
    weights = _values(link, "values", values, dtype)
    row_numbers, col_numbers = integers(link, "rows", rows), integers(link, "cols", cols)
    size = matrices.sparse(row_numbers, col_numbers, weights, as_sizes("shape", shape))
    parts = pb.SparseParts(
        **operands(rows=row_numbers, cols=col_numbers, values=weights), shape=size
    )
    return _create(link, "sparse", parts, size, weights.dtype)


def block_diagonal(link: Link, blocks: Iterable[object], dtype: object) -> StructuredMatrix:
    blocks = list(blocks)
    if dtype is None and blocks:
        first = next((block for block in blocks if isinstance(block, Tensor)), blocks[0])
        common = _precision("blocks[0]", first)
        parts = [resident(link, f"blocks[{n}]", block, common) for n, block in enumerate(blocks)]
    else:
        parts = [_values(link, f"blocks[{n}]", block, dtype) for n, block in enumerate(blocks)]
    shape = matrices.block_diagonal(parts)
    message = pb.DiagonalBlocks(blocks=[part._operand() for part in parts])
    return _create(link, "block_diagonal", message, shape, parts[0].dtype)


def from_lower_triangle(link: Link, kind: str, a: object, dtype: object) -> StructuredMatrix:
    source = _values(link, "a", a, dtype)
    return _create(link, kind, source._operand(), matrices.square(source), source.dtype)


def _values(link: Link, name: str, value: object, dtype: object) -> Tensor:
    """On the server, in the type that is asked for or else their own."""
    wanted = _precision(name, value) if dtype is None else dtype_name(dtype, PRECISIONS)
    return converted(resident(link, name, value, wanted), wanted)


def _precision(name: str, value: object) -> str:
    """A tensor's type. An array keeps float64, and is float32 otherwise."""
    if isinstance(value, Tensor):
        return value.dtype
    dtype = numeric(name, value).dtype
    return "float64" if dtype.kind == "f" and dtype.itemsize >= 8 else "float32"


def _create(link: Link, kind: str, parts: Any, shape: Shape, dtype: str) -> StructuredMatrix:
    handle = link.new_handle()
    create = pb.CreateStructuredMatrix(result=handle.id, **{kind: parts})
    link.send(Command(create_structured_matrix=create))
    return StructuredMatrix(kind, shape, dtype, handle)
