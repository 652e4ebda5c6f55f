"""Calling a member, and the types of members' arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from seqwire._link.program import unrecorded
from seqwire._matrix import structured
from seqwire._mode import Mode
from seqwire._shared.operations.matrix.members import MEMBERS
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


class Members(Tensor[Mode]):
    """The base of each topic's methods."""

    __slots__ = ()

    def _update(self, member: str, *arguments: object, **options: object) -> Self:
        self._call_with(MEMBERS[member, len(arguments)], (self, *arguments), options)
        return self

    def _call(self, member: str, *arguments: object, **options: object) -> Any:
        """Queue a member that has a result."""
        return self._call_with(MEMBERS[member, len(arguments)], (self, *arguments), options)[0]

    def _sparse(self, value: Sparse) -> Any:
        if not structured.is_scipy(value):
            return value
        with unrecorded(self._link):  # It is a host value, and so a program's constant.
            return structured.sparse(self._link, value, None, None, None, self._dtype)
