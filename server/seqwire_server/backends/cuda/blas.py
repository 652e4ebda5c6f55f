"""Matrix products through cuBLAS, with the precision and accumulation that CuPy does not offer."""

from typing import Any

import cupy
import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas

from seqwire_server.backends.interface import NUMPY_DTYPES, Array

KINDS = {
    NUMPY_DTYPES["float16"]: CudaDataType.CUDA_R_16F,
    NUMPY_DTYPES["bfloat16"]: CudaDataType.CUDA_R_16BF,
    NUMPY_DTYPES["float32"]: CudaDataType.CUDA_R_32F,
    NUMPY_DTYPES["float64"]: CudaDataType.CUDA_R_64F,
}
ANY_ALGORITHM = cublas.GemmAlgo.DEFAULT
_WORKSPACE_BYTES = 32 << 20  # What cuBLAS asks for on Hopper. In a graph it cannot take its own.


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
        if count:
            kind, sums = KINDS[rows.dtype], arithmetic(rows, fast)
            cublas.gemm_ex_64(
                self._handle.current(), transpose, False, width, count, inner,
                sums.one, matrix.data.ptr, kind, matrix.shape[1],
                rows.data.ptr, kind, _pitch(rows),
                sums.zero, product.data.ptr, kind, _pitch(product),
                sums.compute, ANY_ALGORITHM,
            )  # fmt: skip
        return product

    def add_outer_products(self, target: Array, a: Array, b: Array, parts: int, fast: bool) -> None:
        (count, a_width), b_width = a.shape, b.shape[1]
        if count:
            kind, sums = KINDS[a.dtype], arithmetic(a, fast)
            rows, columns = a_width // parts, b_width // parts
            cublas.gemm_strided_batched_ex_64(
                self._handle.current(), False, True, columns, rows, count,
                sums.one, b.data.ptr, kind, b_width, columns, a.data.ptr, kind, a_width, rows,
                sums.one, target.data.ptr, KINDS[target.dtype], columns, rows * columns,
                parts, sums.compute, ANY_ALGORITHM,
            )  # fmt: skip
