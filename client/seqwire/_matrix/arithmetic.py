"""Members that do arithmetic element by element."""

from __future__ import annotations

from typing import Self, cast

from seqwire._matrix.arguments import Sparse
from seqwire._matrix.call import Members
from seqwire._mode import Mode
from seqwire._tensor.tensor import TensorLike


class Arithmetic(Members[Mode]):
    __slots__ = ()

    def add(self, value: float) -> Self:
        """self += value."""
        return self._update("add", value)

    def scale(self, value: float) -> Self:
        """self *= value."""
        return self._update("scale", value)

    def add_to_diag(self, value: float) -> Self:
        """self[i, i] += value."""
        return self._update("add_to_diag", value)

    def invert_elements(self) -> Self:
        """self = 1 / self."""
        return self._update("invert_elements")

    def mul_elements(self, a: TensorLike) -> Self:
        """self *= a."""
        return self._update("mul_elements", a)

    def div_elements(self, a: TensorLike) -> Self:
        """self /= a."""
        return self._update("div_elements", a)

    def maximum(self, a: TensorLike) -> Self:
        """self = max(self, a). A NaN in either stays."""
        return self._update("maximum", a)

    def minimum(self, a: TensorLike) -> Self:
        """self = min(self, a). A NaN in either stays."""
        return self._update("minimum", a)

    def mul_cols_vec(self, scale: TensorLike) -> Self:
        """self[i, j] *= scale[j]."""
        return self._update("mul_cols_vec", scale)

    def mul_rows_vec(self, scale: TensorLike) -> Self:
        """self[i, j] *= scale[i]."""
        return self._update("mul_rows_vec", scale)

    def div_rows_vec(self, div: TensorLike) -> Self:
        """self[i, j] /= div[i]."""
        return self._update("div_rows_vec", div)

    def set_mat_mat_div_mat(self, a: TensorLike, b: TensorLike, c: TensorLike) -> Self:
        """self = a * b / c, but a where c is 0."""
        return self._update("set_mat_mat_div_mat", a, b, c)

    def add_mat(self, a: TensorLike, *, alpha: float = 1.0) -> Self:
        """self += alpha * a."""
        return self._update("add_mat", a, alpha=alpha)

    def add_smat(self, a: Sparse, *, alpha: float = 1.0) -> Self:
        """self += alpha * a, a sparse matrix."""
        return self._update("add_smat", self._sparse(a), alpha=alpha)

    def add_mat_blocks(self, a: TensorLike, *, alpha: float = 1.0) -> Self:
        """self += alpha * (the sum of a's R x C tiles, or else a, repeated to fill self)."""
        return self._update("add_mat_blocks", a, alpha=alpha)

    def add_vec_to_cols(self, col: TensorLike, *, alpha: float = 1.0, beta: float = 1.0) -> Self:
        """self[i, j] = beta * self[i, j] + alpha * col[i]."""
        return self._update("add_vec_to_cols", col, alpha=alpha, beta=beta)

    def add_vec_to_rows(self, row: TensorLike, *, alpha: float = 1.0, beta: float = 1.0) -> Self:
        """self[i, j] = beta * self[i, j] + alpha * row[j]."""
        return self._update("add_vec_to_rows", row, alpha=alpha, beta=beta)

    def add_vec_vec(self, x: TensorLike, y: TensorLike, *, alpha: float = 1.0) -> Self:
        """self[i, j] += alpha * x[i] * y[j]."""
        return self._update("add_vec_vec", x, y, alpha=alpha)

    def add_diag_vec_mat(
        self, v: TensorLike, m: TensorLike, *, alpha: float = 1.0, beta: float = 1.0
    ) -> Self:
        """self[i, j] = beta * self[i, j] + alpha * v[i] * m[i, j]."""
        return self._update("add_diag_vec_mat", v, m, alpha=alpha, beta=beta)

    def add_mat_diag_vec(
        self, m: TensorLike, v: TensorLike, *, alpha: float = 1.0, beta: float = 1.0
    ) -> Self:
        """self[i, j] = beta * self[i, j] + alpha * m[i, j] * v[j]."""
        return self._update("add_mat_diag_vec", m, v, alpha=alpha, beta=beta)

    def add_mat_mat_elements(
        self, a: TensorLike, b: TensorLike, *, alpha: float = 1.0, beta: float = 1.0
    ) -> Self:
        """self = beta * self + alpha * a * b."""
        return self._update("add_mat_mat_elements", a, b, alpha=alpha, beta=beta)

    def equal_element_mask(self, mat: TensorLike) -> Self:
        """Return a new matrix: 1 where self equals mat, and 0 elsewhere."""
        return cast("Self", self._call("equal_element_mask", mat))
