"""Matrix products through cuBLAS, with the precision and accumulation that CuPy does not offer."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas

from seqwire._shared.slices import pause
from seqwire_server.backends.cuda.slicing import PANEL_SECONDS, panel_flops
from seqwire_server.backends.interface import NUMPY_DTYPES, Array

KINDS = {
    NUMPY_DTYPES["float16"]: CudaDataType.CUDA_R_16F,
    NUMPY_DTYPES["bfloat16"]: CudaDataType.CUDA_R_16BF,
    NUMPY_DTYPES["float32"]: CudaDataType.CUDA_R_32F,
    NUMPY_DTYPES["float64"]: CudaDataType.CUDA_R_64F,
}
ANY_ALGORITHM = cublas.GemmAlgo.DEFAULT
_WORKSPACE_BYTES = 32 << 20  # What cuBLAS asks for on Hopper. In a graph it cannot take its own.
_PANEL_ROWS = 256  # A panel has a multiple of this, but for the last.


class _Arithmetic:
    """How cuBLAS sums, and where the scalars 0 and 1 of that type are."""

    def __init__(self, compute: int, dtype: str) -> None:
        self.compute = compute
        self._scalars = np.array([0, 1], dtype)
        self.zero, self.one = self._scalars.ctypes.data, self._scalars[1:].ctypes.data


_DOUBLE = _Arithmetic(cublas.ComputeType.COMPUTE_64F, "float64")
_SINGLE = _Arithmetic(cublas.ComputeType.COMPUTE_32F, "float32")
_TF32 = _Arithmetic(cublas.ComputeType.COMPUTE_32F_FAST_TF32, "float32")


def arithmetic(factor: Array, fast: bool) -> _Arithmetic:
    size = factor.itemsize
    return _DOUBLE if size == 8 else _TF32 if size == 4 and fast else _SINGLE


def _pitch(rows: Array) -> int:
    """In elements. A dense array's strides mean nothing along an axis of length 1."""
    return int(rows.shape[1] if rows.flags.c_contiguous else rows.strides[0] // rows.itemsize)


def _panels(rows: Array, row_flops: int, fast: bool) -> Iterator[tuple[int, int]]:
    """The first row of each, and their number. It pauses after each."""
    count, most_flops = rows.shape[0], panel_flops(rows.itemsize, fast)
    step = max(most_flops // max(row_flops, 1) // _PANEL_ROWS, 1) * _PANEL_ROWS
    for first in range(0, count, step):
        yield first, (own := min(step, count - first))
        pause(PANEL_SECONDS * own * row_flops / most_flops)


class Handle:
    """cuBLAS on the present stream, which may be capturing."""

    def __init__(self) -> None:
        self.value = cublas.create()
        cublas.set_math_mode(self.value, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
        self._workspace = cupy.cuda.Memory(_WORKSPACE_BYTES)
        self._stream = None

    def current(self) -> Any:
        if (stream := cupy.cuda.get_current_stream()) is not self._stream:
            self._stream = stream
            cublas.set_stream(self.value, stream.ptr)
            cublas.set_workspace(self.value, self._workspace.ptr, _WORKSPACE_BYTES)
        return self.value


class Blas:
    """See `Backend`. cuBLAS counts by columns, so it is asked for each product's transpose."""

    def __init__(self) -> None:
        self._handle = Handle()

    def multiply(
        self, rows: Array, matrix: Array, transpose: bool, fast: bool, product: Array = None
    ) -> Array:
        """`rows` and `product` may be some of the columns of wider arrays."""
        (count, inner), width = rows.shape, matrix.shape[0 if transpose else 1]
        if product is None:
            product = cupy.empty((count, width), rows.dtype)
        kind, sums, size = KINDS[rows.dtype], arithmetic(rows, fast), rows.itemsize
        pitch, product_pitch = _pitch(rows), _pitch(product)
        for first, own in _panels(rows, 2 * inner * width, fast):
            cublas.gemm_ex_64(
                self._handle.current(), transpose, False, width, own, inner,
                sums.one, matrix.data.ptr, kind, matrix.shape[1],
                rows.data.ptr + first * pitch * size, kind, pitch,
                sums.zero, product.data.ptr + first * product_pitch * size, kind, product_pitch,
                sums.compute, ANY_ALGORITHM,
            )  # fmt: skip
        return product

    def add_outer_products(self, target: Array, a: Array, b: Array, parts: int, fast: bool) -> None:
        a_width, b_width, size = a.shape[1], b.shape[1], a.itemsize
        kind, sums = KINDS[a.dtype], arithmetic(a, fast)
        rows, columns = a_width // parts, b_width // parts
        for first, own in _panels(a, 2 * a_width * columns, fast):
            cublas.gemm_strided_batched_ex_64(
                self._handle.current(), False, True, columns, rows, own,
                sums.one, b.data.ptr + first * b_width * size, kind, b_width, columns,
                a.data.ptr + first * a_width * size, kind, a_width, rows,
                sums.one, target.data.ptr, KINDS[target.dtype], columns, rows * columns,
                parts, sums.compute, ANY_ALGORITHM,
            )  # fmt: skip
