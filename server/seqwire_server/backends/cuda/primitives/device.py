"""Launches the planned kernels, and leaves products and factors to cuBLAS and cuSOLVER."""

import array as arrays
import functools
import struct
from operator import attrgetter
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, get_current_stream

from seqwire._shared.checks import Shape
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, Selection
from seqwire._shared.slices import flops, panels
from seqwire_server.backends.cuda import compiler
from seqwire_server.backends.cuda.capability import check_factors
from seqwire_server.backends.cuda.graphs import Graphs
from seqwire_server.backends.cuda.primitives.blas import MatrixBlas, Solver, takes
from seqwire_server.backends.cuda.primitives.launch import Launch, Variant
from seqwire_server.backends.cuda.primitives.planned import (
    PANEL,
    Function,
    PlannedPrimitives,
)
from seqwire_server.backends.cuda.slicing import PANEL_SECONDS, panel_flops
from seqwire_server.backends.cuda.sources import OPTIONS
from seqwire_server.backends.interface import Backend

MAX_KERNELS = 8192  # Kept loaded for reuse, beyond those that recorded launches hold.


@functools.lru_cache(MAX_KERNELS)
def _kernel(variant: Variant, shared_limit: int) -> Any:
    kernel = cupy.RawModule(code=variant.source(), options=OPTIONS).get_function("run")
    if shared_limit:
        kernel.max_dynamic_shared_size_bytes = shared_limit
    return kernel


class CudaPrimitives(PlannedPrimitives):
    def __init__(self, backend: Backend, graphs: Graphs, shared_limit: int) -> None:
        super().__init__(cupy, attrgetter("data.ptr"), shared_limit)
        self.from_host, self.to_host = backend.from_host, backend.to_host
        self._graphs = graphs
        self._blas = MatrixBlas()

    def restride(self, array: Array, shape: Shape, strides: Shape) -> Array:
        return cupy.ndarray(shape, array.dtype, array.data, strides)

    def mix(
        self,
        formula: Formula,
        target: Array,
        source: Array,
        selection: Selection,
        *scalars: float,
    ) -> None:
        self._graphs.keep(selection)
        super().mix(formula, target, source, selection, *scalars)

    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> None:
        if not self.has_tensor_cores:
            check_factors(a.dtype.name)
        out, a, b = map(self._regular, (c, a, b))
        most_flops = panel_flops(a.itemsize, fast)
        for panel in panels(out, a, b, most_flops):
            self._do(*self._blas.multiply(*panel, alpha, beta, fast))
            self._queued(PANEL_SECONDS * flops(*panel[:2]) / most_flops)
        if out is not c:
            self.copy(c, out)

    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float, fast: bool) -> None:
        out, a = map(self._regular, (c, a))
        if fast and c.itemsize == 4:
            # cuBLAS has no TF32 for a triangle. So multiply panels, and undo what sticks out.
            for top in range(0, len(c), PANEL):
                rows = slice(top, end := top + PANEL)
                corner = out[rows, rows]
                before = self._copy(corner)
                self.multiply(out[rows, :end], a[rows], a[:end].T, alpha, beta, fast)
                self.map(identity, corner, before, above_diagonal=True)
        else:
            self._do(*self._blas.multiply_lower(out, a, alpha, beta))
        if out is not c:
            self.map(identity, c, out)

    def cholesky(self, a: Array) -> Array:
        self.map(identity, lower := cupy.empty(a.shape, a.dtype, order="F"), a)
        if not self._solver.factor(lower):
            raise np.linalg.LinAlgError
        self.map(identity, lower, 0.0, above_diagonal=True)
        return lower

    def invert_lower(self, lower: Array, out: Array) -> None:
        self.map(identity, out, 0.0)
        self.map(identity, self.diagonal(out), 1.0)
        self._do(*self._blas.solve_lower(lower, out))

    @functools.cached_property
    def _solver(self) -> Solver:
        return Solver(cupy.cuda.get_current_stream())

    def _regular(self, array: Array) -> Array:
        """The array if cuBLAS can step through it, or a copy if it is reversed or has gaps."""
        if takes(array):
            return array
        self.copy(copy := self.empty(array.shape, array.dtype), array)
        return copy

    def _planned(self, launch: Launch) -> Function:
        """Through the driver, since CuPy would look at its arguments anew each time."""
        shared_bytes, layout = launch.shared_bytes, struct.Struct(launch.layout())
        kernel = _kernel(launch.variant, self._shared_limit if shared_bytes else 0).kernel
        packed = arrays.array("Q", bytes(8 + layout.size))  # A pointer, and the struct after it.
        pointers = packed.buffer_info()[0]
        packed[0], pack = pointers + 8, layout.pack_into
        shape = launch.blocks, 1, 1, launch.threads, 1, 1, shared_bytes

        def function(*values: object) -> None:
            pack(packed, 8, *values)
            driver.launchKernel(kernel.ptr, *shape, get_current_stream().ptr, pointers, 0)

        return function

    def _named(
        self, file: str, name: str, grid: tuple[int, int], macros: dict[str, Any]
    ) -> Function:
        kernel = compiler.kernel(file, name, **macros)
        return lambda *values: kernel(grid[:1], grid[1:], values)
