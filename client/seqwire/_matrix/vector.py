"""Vectors."""

from __future__ import annotations

from typing import Self, cast

from seqwire._matrix.call import Members
from seqwire._mode import Mode
from seqwire._tensor.tensor import TensorLike


class Vector(Members[Mode], rank=1):
    """What a floating tensor with one axis is. Its members need float32 or float64."""

    __slots__ = ()

    def add_vec(self, v: TensorLike, *, alpha: float = 1.0, beta: float = 1.0) -> Self:
        """self = beta * self + alpha * v."""
        return self._update("add_vec", v, alpha=alpha, beta=beta)

    def add_row_sum_mat(self, m: TensorLike, *, alpha: float = 1.0, beta: float = 1.0) -> Self:
        """self[j] = beta * self[j] + alpha * sum(m[:, j])."""
        return self._update("add_row_sum_mat", m, alpha=alpha, beta=beta)

    def add_col_sum_mat(self, m: TensorLike, *, alpha: float = 1.0, beta: float = 1.0) -> Self:
        """self[i] = beta * self[i] + alpha * sum(m[i])."""
        return self._update("add_col_sum_mat", m, alpha=alpha, beta=beta)

    def scale(self, value: float) -> Self:
        """self *= value."""
        cast("Members", self[None])._update("scale", value)
        return self
