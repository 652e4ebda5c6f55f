"""cuBLAS and cuSOLVER on pitched matrices, views and transposes, without copying."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas

from seqwire._shared.operations.parameters import Array
from seqwire_server.backends.cuda.blas import Handle
from seqwire_server.backends.cuda.primitives.launch import steps

Work = Callable[[], None]


def takes(array: Array) -> bool:
    return _order(array) is not None


def _order(array: Array) -> tuple[bool, int] | None:
    """Whether cuBLAS, which counts by columns, sees the transpose; and its leading dimension."""
    (rows, cols), (down, across) = array.shape, steps(array)
    if (rows == 1 or down == 1) and (cols == 1 or across >= rows):
        return False, max(across, rows)
    if (cols == 1 or across == 1) and (rows == 1 or down >= cols):
        return True, max(down, cols)
    return None


def _known_order(array: Array) -> tuple[bool, int]:
    order = _order(array)
    assert order is not None
    return order


class MatrixBlas:
    """See `Primitives`. Each method returns the work, which holds addresses and no array."""

    def __init__(self) -> None:
        self._handle, self._fast = Handle(), False

    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> Work:
        transposed, c_step = _known_order(c)
        if transposed:
            c, a, b = c.T, b.T, a.T
        (a_transposed, a_step), (b_transposed, b_step) = _known_order(a), _known_order(b)
        scalars, alpha_at, beta_at = _scalars(c, alpha, beta)
        return partial(
            self._call, cublas.sgemm_64 if c.itemsize == 4 else cublas.dgemm_64, fast, scalars,
            a_transposed, b_transposed, *c.shape, a.shape[1],
            alpha_at, a.data.ptr, a_step, b.data.ptr, b_step, beta_at, c.data.ptr, c_step,
        )  # fmt: skip

    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float) -> Work:
        (transposed, c_step), (a_transposed, a_step) = _known_order(c), _known_order(a)
        scalars, alpha_at, beta_at = _scalars(c, alpha, beta)
        return partial(
            self._call, cublas.ssyrk_64 if c.itemsize == 4 else cublas.dsyrk_64, False, scalars,
            _lower(transposed), a_transposed, *a.shape,
            alpha_at, a.data.ptr, a_step, beta_at, c.data.ptr, c_step,
        )  # fmt: skip

    def solve_lower(self, lower: Array, x: Array) -> Work:
        """x = inverse(lower) @ x, for a square x in row-major order."""
        (transposed, step), (scalars, one, _) = _known_order(lower), _scalars(x, 1.0, 0.0)
        return partial(
            self._call, cublas.strsm_64 if x.itemsize == 4 else cublas.dtrsm_64, False, scalars,
            cublas.SideMode.RIGHT, _lower(transposed), not transposed, cublas.DiagType.NON_UNIT,
            *x.shape, one, lower.data.ptr, step, x.data.ptr, len(x),
        )  # fmt: skip

    def _call(self, function: Any, fast: bool, _scalars: object, *arguments: object) -> None:
        if fast != self._fast:
            self._fast = fast
            mode = cublas.Math.TF32_TENSOR_OP_MATH if fast else cublas.Math.DEFAULT_MATH
            cublas.set_math_mode(self._handle.value, mode)
        function(self._handle.current(), *arguments)


class Solver:
    def __init__(self, stream: Any) -> None:
        from nvmath.bindings import cusolverDn  # The library is large, and few sessions need it.

        self._library = cusolverDn
        self._handle, self._options = cusolverDn.create(), cusolverDn.create_params()
        cusolverDn.set_stream(self._handle, stream.ptr)

    def factor(self, a: Array) -> bool:
        """Overwrite a column-major matrix's lower triangle with its Cholesky factor. Wait, and
        return whether there is one."""
        kind = CudaDataType.CUDA_R_32F if a.itemsize == 4 else CudaDataType.CUDA_R_64F
        problem = self._handle, self._options, _lower(False), len(a), kind, a.data.ptr, len(a), kind
        device_bytes, host_bytes = self._library.xpotrf_buffer_size(*problem)
        on_device, on_host = cupy.empty(device_bytes, np.uint8), np.empty(host_bytes, np.uint8)
        spaces = on_device.data.ptr, device_bytes, on_host.ctypes.data, host_bytes
        failed_row = cupy.zeros((), np.int32)
        self._library.xpotrf(*problem, *spaces, failed_row.data.ptr)
        return not failed_row.item()


def _scalars(like: Array, alpha: float, beta: float) -> tuple[object, int, int]:
    """What holds the two, and their addresses."""
    scalars = np.array([alpha, beta], like.dtype)
    address = scalars.ctypes.data
    return scalars, address, address + like.itemsize


def _lower(transposed: bool) -> Any:
    """Where the lower triangle is, for cuBLAS."""
    return cublas.FillMode.UPPER if transposed else cublas.FillMode.LOWER
