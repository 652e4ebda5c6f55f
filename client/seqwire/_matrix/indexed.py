"""Members that pick rows, columns or cells. Indexes are lists, arrays or integer tensors."""

from __future__ import annotations

from typing import Literal, Self, cast, overload

from seqwire._matrix.arguments import Pairs, RowReferences, WeightedCells
from seqwire._matrix.call import Members
from seqwire._matrix.vector import Vector
from seqwire._mode import Awaited, Later, Mode
from seqwire._tensor.tensor import Tensor, TensorLike


def _given(*arguments: object) -> list[object]:
    """The arguments of whichever overload was meant."""
    given = [value for value in arguments if value is not None]
    if len(given) not in (1, 2):
        raise TypeError(f"this member takes one or two operands, and was given {len(given)}")
    return given


class Indexed(Members[Mode]):
    __slots__ = ()

    def copy_rows(self, src: TensorLike | RowReferences, indexes: TensorLike | None = None) -> Self:
        """self[i] = src[indexes[i]], or the row that src[i] refers to; 0 for -1 or a null.

        Without indexes, `src` is a list that has a (matrix, row) or None for each row.
        """
        return self._update("copy_rows", *_given(src, indexes))

    def add_rows(
        self,
        src: TensorLike | RowReferences,
        indexes: TensorLike | None = None,
        *,
        alpha: float = 1.0,
    ) -> Self:
        """self[i] += alpha * src[indexes[i]], or the row that src[i] refers to; -1 skips."""
        return self._update("add_rows", *_given(src, indexes), alpha=alpha)

    def mul_rows(self, src: TensorLike, indexes: TensorLike) -> Self:
        """self[i] *= src[indexes[i]]; -1 skips."""
        return self._update("mul_rows", src, indexes)

    def copy_to_rows(self, dst: RowReferences) -> Self:
        """The row that dst[i] refers to = self[i]; a null skips, and no row may come twice."""
        return self._update("copy_to_rows", dst)

    @overload
    def add_to_rows(self, indexes: TensorLike, dst: Tensor, *, alpha: float = 1.0) -> Self: ...
    @overload
    def add_to_rows(self, dst: RowReferences, *, alpha: float = 1.0) -> Self: ...
    def add_to_rows(  # type: ignore[misc]
        self, indexes: object = None, dst: object = None, *, alpha: float = 1.0
    ) -> Self:
        """dst[indexes[i]], or the row that dst[i] refers to, += alpha * self[i]; -1 skips."""
        return self._update("add_to_rows", *_given(indexes, dst), alpha=alpha)

    def copy_cols(self, src: TensorLike, indexes: TensorLike) -> Self:
        """self[:, j] = src[:, indexes[j]]; 0 for -1."""
        return self._update("copy_cols", src, indexes)

    def add_cols(self, src: TensorLike, indexes: TensorLike) -> Self:
        """self[:, j] += src[:, indexes[j]]; -1 skips."""
        return self._update("add_cols", src, indexes)

    def add_row_ranges(self, src: TensorLike, indexes: Pairs) -> Self:
        """self[i] += the sum of src[first:second] for indexes[i]; (-1, -1) is empty."""
        return self._update("add_row_ranges", src, indexes)

    def sum_column_ranges(self, src: TensorLike, indexes: Pairs) -> Self:
        """self[:, j] = the sum of src[:, first:second] for indexes[j]; (-1, -1) is empty."""
        return self._update("sum_column_ranges", src, indexes)

    def add_to_elements(self, elements: TensorLike, *, alpha: float = 1.0) -> Self:
        """self[i, elements[i]] += alpha; -1 skips."""
        return self._update("add_to_elements", elements, alpha=alpha)

    @overload
    def add_elements(self, elements: WeightedCells, *, alpha: float = 1.0) -> Self: ...
    @overload
    def add_elements(self, indexes: Pairs, input: TensorLike, *, alpha: float = 1.0) -> Self: ...
    def add_elements(  # type: ignore[misc]
        self,
        indexes: object = None,
        input: object = None,
        *,
        alpha: float = 1.0,
        elements: object = None,
    ) -> Self:
        """self[row, column] += alpha * weight for each element, or for indexes[k] and input[k]."""
        return self._update("add_elements", *_given(elements, indexes, input), alpha=alpha)

    def lookup(self, indexes: Pairs) -> Vector[Mode]:
        """Return self[first, second] for each pair."""
        return cast("Vector[Mode]", self._call("lookup", indexes))

    def diff_xent(self, tgt: TensorLike) -> Vector[Mode]:
        """Return log(self[i, tgt[i]]) for each row, then take 1 from those cells."""
        return cast("Vector[Mode]", self._call("diff_xent", tgt))

    @overload
    def comp_objf_and_deriv(  # type: ignore[overload-overlap]
        self: Indexed[Awaited],
        elements: WeightedCells,
        a: TensorLike,
        *,
        resident: Literal[False] = False,
    ) -> Later[tuple[float, float]]: ...
    @overload
    def comp_objf_and_deriv(
        self, elements: WeightedCells, a: TensorLike, *, resident: Literal[False] = False
    ) -> tuple[float, float]: ...
    @overload
    def comp_objf_and_deriv(
        self, elements: WeightedCells, a: TensorLike, *, resident: Literal[True]
    ) -> tuple[Tensor[Mode], Tensor[Mode]]: ...
    def comp_objf_and_deriv(
        self, elements: WeightedCells, a: TensorLike, *, resident: bool = False
    ) -> tuple[float, float] | Later[tuple[float, float]] | tuple[Tensor[Mode], Tensor[Mode]]:
        """self[r, c] += w / a[r, c] for each (r, c, w). Return sum(w * log(a[r, c])) and sum(w)."""
        totals = self._call("comp_objf_and_deriv", elements, a)
        if resident:
            return totals[0], totals[1]
        return cast("tuple[float, float]", totals._converted(lambda both: tuple(both.tolist())))
