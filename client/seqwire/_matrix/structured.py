"""Making sparse, block-diagonal, symmetric and triangular operands."""

from collections.abc import Iterable
from typing import Any

from seqwire._link import Link
from seqwire._shared.checks import PRECISIONS, Shape, as_sizes, dtype_name, invalid
from seqwire._shared.settings import structured as rules
from seqwire._tensor.host import numeric
from seqwire._tensor.references import StructuredMatrix
from seqwire._tensor.tensor import Tensor, converted
from seqwire._tensor.uploads import integers, operands, resident
from seqwire.v1 import matrix_pb2 as pb
from seqwire.v1.compute_pb2 import Command


def is_scipy(value: object) -> bool:
    return hasattr(value, "tocoo")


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
    size = rules.sparse(row_numbers, col_numbers, weights, as_sizes("shape", shape))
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
    shape = rules.block_diagonal(parts)
    message = pb.DiagonalBlocks(blocks=[part._operand() for part in parts])
    return _create(link, "block_diagonal", message, shape, parts[0].dtype)


def from_lower_triangle(link: Link, kind: str, a: object, dtype: object) -> StructuredMatrix:
    source = _values(link, "a", a, dtype)
    return _create(link, kind, source._operand(), rules.square(source), source.dtype)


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
