"""The types of members' arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from seqwire._tensor.references import StructuredMatrix
from seqwire._tensor.tensor import Tensor, TensorLike

Pairs: TypeAlias = TensorLike | Sequence[tuple[int, int]]
WeightedCells: TypeAlias = Sequence[tuple[int, int, float]] | tuple[Tensor, Tensor]
RowReferences: TypeAlias = Sequence[tuple[Tensor, int] | None]
Sparse: TypeAlias = StructuredMatrix | Any  # Or one of SciPy's, which we do not import.


class Int32Pair(NamedTuple):
    """A row and a column, or the start and the end of a range that excludes its end."""

    first: int
    second: int


class MatrixElement(NamedTuple):
    """A weight for one cell of a matrix."""

    row: int
    column: int
    weight: float
