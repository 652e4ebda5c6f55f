"""cuBLAS on pitched matrices, views and transposes, as they lie."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from nvmath.bindings import cublas

from seqwire_server.backends.cuda.matrix.launch import steps
from seqwire_server.backends.matrix.engine import Array


def _order(array: Array) -> tuple[bool, int] | None:
    """Whether cuBLAS, which counts by columns, sees the transpose; and its leading dimension."""
    (rows, cols), (down, across) = array.shape, steps(array)
    if (rows == 1 or down == 1) and (cols == 1 or across >= rows):
        return False, max(across, rows)
    if (cols == 1 or across == 1) and (rows == 1 or down >= cols):
        return True, max(down, cols)
    return None


def _lying(array: Array) -> tuple[bool, int]:
    order = _order(array)
    assert order is not None
    return order


class MatrixBlas:
    """See `MatrixEngine`. Every array is one that it `takes`."""

    def __init__(self, stream: Any) -> None:
        self._handle = cublas.create()
        cublas.set_stream(self._handle, stream.ptr)

    @staticmethod
    def takes(array: Array) -> bool:
        return _order(array) is not None

    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> None:
        turned, c_step = _lying(c)
        if turned:
            c, a, b = c.T, b.T, a.T
        (a_turned, a_step), (b_turned, b_step) = _lying(a), _lying(b)
        gemm = cublas.sgemm_64 if c.itemsize == 4 else cublas.dgemm_64
        with self._scalars(c, alpha, beta, fast) as (alpha_at, beta_at):
            gemm(
                self._handle, a_turned, b_turned, *c.shape, a.shape[1],
                alpha_at, a.data.ptr, a_step, b.data.ptr, b_step, beta_at, c.data.ptr, c_step,
            )  # fmt: skip

    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float, fast: bool) -> None:
        (turned, c_step), (a_turned, a_step) = _lying(c), _lying(a)
        syrk = cublas.ssyrk_64 if c.itemsize == 4 else cublas.dsyrk_64
        with self._scalars(c, alpha, beta, fast) as (alpha_at, beta_at):
            syrk(
                self._handle, _lower(turned), a_turned, *a.shape,
                alpha_at, a.data.ptr, a_step, beta_at, c.data.ptr, c_step,
            )  # fmt: skip

    def solve_lower(self, lower: Array, x: Array) -> None:
        """x = inverse(lower) @ x, for a square x in row-major order."""
        turned, step = _lying(lower)
        trsm = cublas.strsm_64 if x.itemsize == 4 else cublas.dtrsm_64
        with self._scalars(x, 1.0, 0.0, False) as (one, _):
            trsm(
                self._handle, cublas.SideMode.RIGHT, _lower(turned), not turned,
                cublas.DiagType.NON_UNIT, *x.shape, one, lower.data.ptr, step, x.data.ptr, len(x),
            )  # fmt: skip

    @contextlib.contextmanager
    def _scalars(
        self, like: Array, alpha: float, beta: float, fast: bool
    ) -> Iterator[tuple[int, int]]:
        """Set the precision, and give the addresses of alpha and beta."""
        mode = cublas.Math.TF32_TENSOR_OP_MATH if fast else cublas.Math.DEFAULT_MATH
        cublas.set_math_mode(self._handle, mode)
        scalars = np.array([alpha, beta], like.dtype)
        yield scalars.ctypes.data, scalars.ctypes.data + like.itemsize


def _lower(turned: bool) -> Any:
    """Where the lower triangle is, for cuBLAS."""
    return cublas.FillMode.UPPER if turned else cublas.FillMode.LOWER
