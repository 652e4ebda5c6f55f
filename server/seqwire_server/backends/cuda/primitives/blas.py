"""cuBLAS and cuSOLVER on pitched matrices, views and transposes, without copying."""

from functools import partial
from typing import Any

import cupy
import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas

from seqwire._shared.layout import Layout
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import merged_axes
from seqwire_server.backends.cuda.blas import ANY_ALGORITHM, KINDS, Handle, arithmetic
from seqwire_server.backends.cuda.primitives.launch import steps
from seqwire_server.backends.cuda.primitives.planned import Function
from seqwire_server.backends.interface import wide_dtype

Work = tuple[Function, tuple[Any, ...]]


def takes(array: Array) -> bool:
    return _order(array) is not None and len(stack := _stack(array)) == 1 and stack[0][1] >= 0


def _order(array: Array) -> tuple[bool, int] | None:
    """Whether cuBLAS, which counts by columns, sees the transpose; and its leading dimension."""
    (rows, cols), (down, across) = array.shape[-2:], steps(array)[-2:]
    if (rows == 1 or down == 1) and (cols == 1 or across >= rows):
        return False, max(across, rows)
    if (cols == 1 or across == 1) and (rows == 1 or down >= cols):
        return True, max(down, cols)
    return None


def _known_order(array: Array) -> tuple[bool, int]:
    order = _order(array)
    assert order is not None
    return order


def _stack(array: Array) -> list[list[int]]:
    """Its leading axes, merged without changing their order: each a size and a step."""
    if not (shape := array.shape[:-2]):
        return [[1, 0]]
    walks = (1, shape, Layout.dense(shape).strides), (array.itemsize, shape, array.strides[:-2])
    return [axis[::2] for axis in merged_axes(shape, walks)] or [[1, 0]]


class MatrixBlas:
    """See `Primitives`. Each method returns a function, and its arguments with their arrays."""

    def __init__(self) -> None:
        self._handle = Handle()

    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> Work:
        transposed, c_step = _known_order(c)
        if transposed:
            c, a, b = (each.swapaxes(-1, -2) for each in (c, b, a))
        (a_transposed, a_step), (b_transposed, b_step) = _known_order(a), _known_order(b)
        scalars, alpha_at, beta_at = _scalars(c, alpha, beta)
        operands = [[x, KINDS[x.dtype], n] for x, n in ((a, a_step), (b, b_step), (c, c_step))]
        function, count = cublas.gemm_ex_64, []
        if (stack := _stack(c)[0][0]) > 1:
            function, count = cublas.gemm_strided_batched_ex_64, [stack]
            for operand in operands:
                operand.append(_stack(operand[0])[0][1])
        return partial(self._call, function, scalars), (
            a_transposed, b_transposed, *c.shape[-2:], a.shape[-1],
            alpha_at, *operands[0], *operands[1], beta_at, *operands[2],
            *count, arithmetic(a, fast).compute, ANY_ALGORITHM,
        )  # fmt: skip

    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float) -> Work:
        (transposed, c_step), (a_transposed, a_step) = _known_order(c), _known_order(a)
        scalars, alpha_at, beta_at = _scalars(c, alpha, beta)
        function = cublas.ssyrk_64 if c.itemsize == 4 else cublas.dsyrk_64
        return partial(self._call, function, scalars), (
            _lower(transposed), a_transposed, *a.shape, alpha_at, a, a_step, beta_at, c, c_step,
        )  # fmt: skip

    def solve_lower(self, lower: Array, x: Array) -> Work:
        """x = inverse(lower) @ x, for a square x in row-major order."""
        (transposed, step), (scalars, one, _) = _known_order(lower), _scalars(x, 1.0, 0.0)
        function = cublas.strsm_64 if x.itemsize == 4 else cublas.dtrsm_64
        return partial(self._call, function, scalars), (
            cublas.SideMode.RIGHT, _lower(transposed), not transposed, cublas.DiagType.NON_UNIT,
            *x.shape, one, lower, step, x, len(x),
        )  # fmt: skip

    def _call(self, function: Any, _scalars: object, *arguments: object) -> None:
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
    scalars = np.array([alpha, beta], wide_dtype(like))
    address = scalars.ctypes.data
    return scalars, address, address + scalars.itemsize


def _lower(transposed: bool) -> Any:
    """Where the lower triangle is, for cuBLAS."""
    return cublas.FillMode.UPPER if transposed else cublas.FillMode.LOWER
