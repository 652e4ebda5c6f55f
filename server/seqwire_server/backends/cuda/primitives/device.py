"""Runs the planned launches, and leaves products and factors to cuBLAS and cuSOLVER."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

import cupy
import numpy as np

from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, Input, Primitives, Reduction, Selection
from seqwire_server.backends.cuda import compiler
from seqwire_server.backends.cuda.graphs import Graphs
from seqwire_server.backends.cuda.primitives.blas import MatrixBlas, Solver, Work, takes
from seqwire_server.backends.cuda.primitives.elementwise import plan_elementwise
from seqwire_server.backends.cuda.primitives.launch import Launch, Variant
from seqwire_server.backends.cuda.primitives.lines import as_three_axes, plan_lines
from seqwire_server.backends.cuda.primitives.mixes import is_worth_transposing, plan_mix
from seqwire_server.backends.cuda.primitives.tiles import MAX_PARTS, plan_map, plan_total
from seqwire_server.backends.cuda.sources import OPTIONS
from seqwire_server.backends.interface import Backend

_PANEL = 1024  # Rows or columns, where a matrix is taken in parts.
_address = attrgetter("data.ptr")


@functools.cache  # There are some thousands of variants in all.
def _kernel(variant: Variant, shared_limit: int) -> Any:
    kernel = cupy.RawModule(code=variant.source(), options=OPTIONS).get_function("run")
    if shared_limit:
        kernel.max_dynamic_shared_size_bytes = shared_limit
    return kernel


class CudaPrimitives(Primitives):
    def __init__(self, backend: Backend, graphs: Graphs, shared_limit: int) -> None:
        self.xp, self.from_host, self.to_host = cupy, backend.from_host, backend.to_host
        self._graphs = graphs
        self._blas = MatrixBlas()
        self._shared_limit = shared_limit
        self._done: list[tuple[Work, Iterable[Any]]] | None = None  # With what each touches.

    def repeatable(self, call: Callable[[], object], arrays: list[Array]) -> list[Work] | None:
        done = self._done = []
        try:
            call()
        finally:
            self._done = None
        given = {array.data.mem for array in arrays}
        touched = {x.data.mem for _, fields in done for x in fields if type(x) is cupy.ndarray}
        return [work for work, _ in done] if touched <= given else None

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """For other work in the midst of a `repeatable` call."""
        done, self._done = self._done, None
        try:
            yield
        finally:
            self._done = done

    def launch(
        self, file: str, kernel: str, like: Array, blocks: int, threads: int, *arguments: object
    ) -> None:
        compiler.kernel(file, kernel, like.dtype)((blocks,), (threads,), arguments)

    def elementwise(self, formula: Formula, out: Array, *inputs: "Array | float") -> None:
        if out.size:
            self._run(plan_elementwise(formula, out, inputs))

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
        if out.ndim > 3:
            out, *inputs = as_three_axes(self, (out, *inputs))  # type: ignore[assignment]
        self._run(plan_lines(formula, out, inputs))

    def mix(
        self,
        formula: Formula,
        target: Array,
        source: Array,
        selection: Selection,
        *scalars: float,
    ) -> None:
        if not (selection.entries and target.size):
            return
        self._graphs.keep(selection)
        rest = selection, scalars, self._shared_limit
        if not is_worth_transposing(source, selection):
            self._run(plan_mix(formula, target, source, *rest))
            return
        for left in range(0, target.shape[1], _PANEL):
            band = np.s_[:, left : left + _PANEL]
            transposed = self._copy(target[band])
            self._run(plan_mix(formula, transposed, self._copy(source[band]), *rest))
            self.map(identity, target[band], transposed)

    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> None:
        out, a, b = map(self._regular, (c, a, b))
        self._do(self._blas.multiply(out, a, b, alpha, beta, fast), (out, a, b))
        if out is not c:
            self.map(identity, c, out)

    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float, fast: bool) -> None:
        out, a = map(self._regular, (c, a))
        if fast and c.itemsize == 4:
            # cuBLAS has no TF32 for a triangle. So multiply panels, and undo what sticks out.
            for top in range(0, len(c), _PANEL):
                rows = slice(top, end := top + _PANEL)
                corner = out[rows, rows]
                before = self._copy(corner)
                self.multiply(out[rows, :end], a[rows], a[:end].T, alpha, beta, fast)
                self.map(identity, corner, before, above_diagonal=True)
        else:
            self._do(self._blas.multiply_lower(out, a, alpha, beta), (out, a))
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
        self._do(self._blas.solve_lower(lower, out), (lower, out))

    @functools.cached_property
    def _solver(self) -> Solver:
        return Solver(cupy.cuda.get_current_stream())

    def _regular(self, array: Array) -> Array:
        """The array if cuBLAS can step through it, or a copy if it is reversed or has gaps."""
        return array if takes(array) else self._copy(array)

    def _copy(self, array: Array) -> Array:
        self.map(identity, copy := cupy.empty(array.shape, array.dtype), array)
        return copy

    def _run(self, launch: Launch) -> None:
        packed, shared_bytes = launch.packed(_address), launch.shared_bytes
        kernel = _kernel(launch.variant, self._shared_limit if shared_bytes else 0)
        arguments = np.frombuffer(packed, f"V{len(packed)}")  # CuPy passes this by value.
        shape = (launch.blocks,), (launch.threads,)
        work = functools.partial(kernel, *shape, (arguments,), shared_mem=shared_bytes)
        self._do(work, launch.fields)

    def _do(self, work: Work, touched: Iterable[object]) -> None:
        work()
        if self._done is not None:
            self._done.append((work, touched))
