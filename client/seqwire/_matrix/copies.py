"""Members that copy or fill."""

from __future__ import annotations

from typing import Self

from seqwire._matrix.arguments import Sparse
from seqwire._matrix.call import Members
from seqwire._mode import Mode
from seqwire._tensor.references import StructuredMatrix
from seqwire._tensor.tensor import TensorLike


class Copies(Members[Mode]):
    __slots__ = ()

    def copy_from_mat(self, src: TensorLike) -> Self:
        """self = src, which may have the other precision."""
        return self._update("copy_from_mat", src)

    def copy_from_general_mat(self, src: TensorLike | Sparse) -> Self:
        """self = src, which is dense or sparse and may have the other precision."""
        return self._update("copy_from_general_mat", self._sparse(src))

    def copy_from_sp(self, m: StructuredMatrix) -> Self:
        """self = m, a symmetric matrix."""
        return self._update("copy_from_sp", m)

    def copy_from_tp(self, m: StructuredMatrix) -> Self:
        """self = m, a triangular matrix."""
        return self._update("copy_from_tp", m)

    def copy_from_block(self, b: StructuredMatrix) -> Self:
        """self = b, a block-diagonal matrix."""
        return self._update("copy_from_block", b)

    def copy_lower_to_upper(self) -> Self:
        """self[i, j] = self[j, i] where j > i."""
        return self._update("copy_lower_to_upper")

    def copy_upper_to_lower(self) -> Self:
        """self[i, j] = self[j, i] where j < i."""
        return self._update("copy_upper_to_lower")

    def copy_rows_from_vec(self, v: TensorLike) -> Self:
        """self[i, j] = v[j], or v[i * C + j] if v has an element for every cell."""
        return self._update("copy_rows_from_vec", v)

    def copy_cols_from_vec(self, v: TensorLike) -> Self:
        """self[i, j] = v[i], or v[j * R + i] if v has an element for every cell."""
        return self._update("copy_cols_from_vec", v)

    def copy_col_from_vec(self, v: TensorLike, col: int) -> Self:
        """self[:, col] = v."""
        return self._update("copy_col_from_vec", v, col)

    def copy_range_from_mat_clamped(
        self, src: TensorLike, start_range: int, end_range: int, clamp_low: int, clamp_high: int
    ) -> Self:
        """self[i] = src[clip(start_range + i, clamp_low, clamp_high)], up to end_range."""
        return self._update(
            "copy_range_from_mat_clamped", src, start_range, end_range, clamp_low, clamp_high
        )

    def set_zero(self) -> Self:
        """self = 0."""
        return self._update("set_zero")

    def set(self, value: float) -> Self:
        """self = value."""
        return self._update("set", value)

    def set_zero_above_diag(self) -> Self:
        """self[i, j] = 0 where j > i."""
        return self._update("set_zero_above_diag")

    def set_randn(self) -> Self:
        """self = draws from the standard normal distribution, by the session's seed."""
        return self._update("set_randn")

    def set_rand_uniform(self) -> Self:
        """self = draws from the uniform distribution on [0, 1), by the session's seed."""
        return self._update("set_rand_uniform")
