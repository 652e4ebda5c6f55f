"""Members that multiply, factor and invert."""

from __future__ import annotations

from typing import Literal, Self, TypeAlias, cast

from seqwire._matrix.arguments import Sparse
from seqwire._matrix.call import Members
from seqwire._mode import Mode
from seqwire._tensor.references import StructuredMatrix
from seqwire._tensor.tensor import TensorLike

# "exact" is IEEE arithmetic. "fast" lets a GPU round float32 factors to TF32.
Precision: TypeAlias = Literal["exact", "fast"]


class Products(Members[Mode]):
    __slots__ = ()

    def add_mat_mat(
        self,
        a: TensorLike,
        b: TensorLike,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b."""
        return self._update("add_mat_mat", a, b, alpha=alpha, beta=beta, precision=precision)

    def add_smat_mat(
        self,
        a: Sparse,
        b: TensorLike,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b, where a is sparse."""
        return self._update(
            "add_smat_mat", self._sparse(a), b, alpha=alpha, beta=beta, precision=precision
        )

    def add_mat_smat(
        self,
        a: TensorLike,
        b: Sparse,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b, where b is sparse."""
        return self._update(
            "add_mat_smat", a, self._sparse(b), alpha=alpha, beta=beta, precision=precision
        )

    def add_mat_block(
        self,
        a: TensorLike,
        b: StructuredMatrix,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b, where b is block-diagonal."""
        return self._update("add_mat_block", a, b, alpha=alpha, beta=beta, precision=precision)

    def add_sp_mat(
        self,
        a: StructuredMatrix,
        b: TensorLike,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b, where a is symmetric."""
        return self._update("add_sp_mat", a, b, alpha=alpha, beta=beta, precision=precision)

    def add_mat_sp(
        self,
        a: TensorLike,
        b: StructuredMatrix,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b, where b is symmetric."""
        return self._update("add_mat_sp", a, b, alpha=alpha, beta=beta, precision=precision)

    def add_tp_mat(
        self,
        a: StructuredMatrix,
        b: TensorLike,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b, where a is triangular."""
        return self._update("add_tp_mat", a, b, alpha=alpha, beta=beta, precision=precision)

    def add_mat_tp(
        self,
        a: TensorLike,
        b: StructuredMatrix,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * a @ b, where b is triangular."""
        return self._update("add_mat_tp", a, b, alpha=alpha, beta=beta, precision=precision)

    def sym_add_mat2(
        self,
        m: TensorLike,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        precision: Precision = "exact",
    ) -> Self:
        """self = beta * self + alpha * m @ m.T, on and below the diagonal only."""
        return self._update("sym_add_mat2", m, alpha=alpha, beta=beta, precision=precision)

    def cholesky(self, *, inverse: bool = False) -> Self:
        """self = the lower triangular L with L @ L.T = self. If inverse, return a new inverse of L.

        Only the lower triangle is read. Without `inverse`, it returns self.
        """
        result = self._call("cholesky", inverse)
        return cast("Self", self if result is None else result)

    def sym_invert_pos_def(self) -> Self:
        """self = the inverse of the positive definite matrix that its lower triangle defines."""
        return self._update("sym_invert_pos_def")
