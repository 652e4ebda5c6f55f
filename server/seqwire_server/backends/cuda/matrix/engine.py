"""Runs the planned launches, and leaves products and factors to cuBLAS and cuSOLVER."""

import functools
from operator import attrgetter
from typing import Any

import cupy
import cupyx
import numpy as np

from seqwire_server.backends.cuda.matrix.blas import MatrixBlas
from seqwire_server.backends.cuda.matrix.launch import Launch, Variant
from seqwire_server.backends.cuda.matrix.lines import plan_lines
from seqwire_server.backends.cuda.matrix.mixes import plan_mix
from seqwire_server.backends.cuda.matrix.tiles import MAX_PARTS, plan_map, plan_total
from seqwire_server.backends.cuda.sources import OPTIONS
from seqwire_server.backends.interface import Backend
from seqwire_server.backends.matrix.engine import Array, Formula, Input, MatrixEngine, Reduction
from seqwire_server.backends.matrix.members import identity
from seqwire_server.backends.matrix.selection import Selection

_address = attrgetter("data.ptr")


@functools.cache  # There are some thousands of variants in all.
def _kernel(variant: Variant, shared_limit: int) -> Any:
    kernel = cupy.RawModule(code=variant.source(), options=OPTIONS).get_function("run")
    if shared_limit:
        kernel.max_dynamic_shared_size_bytes = shared_limit
    return kernel


class CudaMatrices(MatrixEngine):
    def __init__(self, backend: Backend, stream: Any, shared_limit: int) -> None:
        super().__init__(backend)
        self._blas = MatrixBlas(stream)
        self._shared_limit = shared_limit

    def map(
        self, formula: Formula, out: Array, *inputs: Input, above_diagonal: bool = False
    ) -> None:
        if out.size:
            self._run(plan_map(formula, out, inputs, above_diagonal))

    def total(self, reduction: Reduction, formula: Formula, *inputs: "Array | float") -> Array:
        if 0 in np.shape(inputs[0]):
            return cupy.zeros((1, 1))
        parts = cupy.empty((1, MAX_PARTS))
        self._run(launch := plan_total(reduction, formula, parts, inputs))
        return parts[:, : launch.blocks]

    def lines(self, formula: Formula, out: Array, *inputs: "Array | float") -> None:
        self._run(plan_lines(formula, out, inputs))

    def mix(
        self,
        formula: Formula,
        target: Array,
        source: Array,
        selection: Selection,
        *scalars: float,
        nothing: float = 0.0,
    ) -> None:
        if selection.count and target.size:
            limit = self._shared_limit
            self._run(plan_mix(formula, target, source, selection, scalars, nothing, limit))

    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> None:
        out = self._regular(c)
        self._blas.multiply(out, self._regular(a), self._regular(b), alpha, beta, fast)
        if out is not c:
            self.map(identity, c, out)

    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float, fast: bool) -> None:
        out = self._regular(c)
        self._blas.multiply_lower(out, self._regular(a), alpha, beta, fast)
        if out is not c:
            self.map(identity, c, out)

    def cholesky(self, a: Array) -> Array:
        with cupyx.errstate(linalg="raise"):
            return cupy.linalg.cholesky(a)

    def invert_lower(self, lower: Array, out: Array) -> None:
        self.map(identity, out, 0.0)
        self.map(identity, self.diagonal(out), 1.0)
        self._blas.solve_lower(lower, out)

    def _regular(self, array: Array) -> Array:
        """The array if cuBLAS can step through it, or a copy if it is reversed or has gaps."""
        if self._blas.takes(array):
            return array
        self.map(identity, copy := cupy.empty(array.shape, array.dtype), array)
        return copy

    def _run(self, launch: Launch) -> None:
        packed, shared_bytes = launch.packed(_address), launch.shared_bytes
        kernel = _kernel(launch.variant, self._shared_limit if shared_bytes else 0)
        arguments = np.frombuffer(packed, f"V{len(packed)}")  # CuPy passes this by value.
        kernel((launch.blocks,), (launch.threads,), (arguments,), shared_mem=shared_bytes)
