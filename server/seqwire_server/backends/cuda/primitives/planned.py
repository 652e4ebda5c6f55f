"""The primitives as launches of kernels, and the recording of those. This needs no GPU."""

import contextlib
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from seqwire._shared.checks import Shape
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import (
    Formula,
    Input,
    Primitives,
    Reduction,
    Repeat,
    Selection,
    contracted,
)
from seqwire._shared.operations.reducing import line_sum
from seqwire._shared.slices import pause
from seqwire_server.backends.cuda.primitives import lists
from seqwire_server.backends.cuda.primitives.contractions import count_shares, plan_contraction
from seqwire_server.backends.cuda.primitives.elementwise import plan_elementwise
from seqwire_server.backends.cuda.primitives.launch import C_TYPES, Launch
from seqwire_server.backends.cuda.primitives.lines import as_three_axes, plan_lines
from seqwire_server.backends.cuda.primitives.mixes import is_worth_transposing, plan_mix
from seqwire_server.backends.cuda.primitives.recording import Recording
from seqwire_server.backends.cuda.primitives.tiles import MAX_PARTS, plan_map, plan_total
from seqwire_server.backends.cuda.slicing import PANEL_SECONDS, panel_flops
from seqwire_server.backends.cuda.sources import blocks, type_macros

PANEL = 1024  # Rows or columns, where a matrix is taken in parts.
LEAST_COUNTED_SECONDS = 1e-4  # Launching a shorter kernel takes about as long as running it.
CONTRACTION_COST = 3  # Over that of a product in cuBLAS.

Function = Callable[..., object]  # It takes numbers, with an address for each array.


class PlannedPrimitives(Primitives):
    """
    Args:
        shared_limit: the bytes of shared memory that a block may have.
    """

    def __init__(self, xp: Any, address: Callable[[Array], int], shared_limit: int) -> None:
        self.xp, self._address, self._shared_limit = xp, address, shared_limit
        self._recording: Recording | None = None
        self._scratch: list[Array] = []  # Of the call that is being recorded.

    @abstractmethod
    def _planned(self, launch: Launch) -> Function:
        """What launches that kernel, on the fields of its struct."""

    @abstractmethod
    def _named(
        self, file: str, name: str, grid: tuple[int, int], macros: dict[str, Any]
    ) -> Function:
        """What launches a kernel that takes its arguments one by one."""

    def record(self, call: Callable[[], object], arrays: Sequence[Array]) -> Repeat | None:
        recording = self._recording = Recording([(self._address(x), x.nbytes) for x in arrays])
        try:
            call()
        finally:
            self._recording, self._scratch = None, []
        return functools.partial(self._repeat, recording) if recording.is_complete else None

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """For other work in the midst of a call that is being recorded."""
        saved, self._recording, self._scratch = (self._recording, self._scratch), None, []
        try:
            yield
        finally:
            self._recording, self._scratch = saved

    def empty(self, shape: Shape, dtype: Any) -> Array:
        array = self.xp.empty(shape, dtype)
        if self._recording and array.size:
            self._recording.add_scratch(self._address(array), array.nbytes)
            self._scratch.append(array)
        return array

    def launch(
        self,
        file: str,
        kernel: str,
        like: Array,
        blocks: int,
        threads: int,
        *arguments: object,
        **macros: object,
    ) -> None:
        spelled = {n: C_TYPES[x] if isinstance(x, np.dtype) else x for n, x in macros.items()}
        if like is not None:
            spelled |= type_macros(like.dtype.name)
        self._do(self._named(file, kernel, (blocks, threads), spelled), arguments)

    def copy(self, out: Array, source: "Array | float") -> None:
        if isinstance(source, float):  # A formula takes its type from an array.
            self.elementwise(_second, out, self.restride(out, (), ()), source)
        else:
            self.elementwise(identity, out, source)

    def each(self, formula: Formula, outs: Sequence[Array], *columns: Sequence[Array]) -> None:
        for launch in lists.plan_each(formula, outs, columns):
            self._run(launch)

    def totals(
        self,
        reduction: Reduction,
        formula: Formula,
        out: Array,
        arrays: Sequence[Array],
        number: float,
    ) -> None:
        """Each round leaves a number for each block, until a tensor has one."""
        if not all(x.size for x in arrays):
            self.copy(out, 0.0)
        left = {
            n: x if lists.has_no_gaps(x) else self.dense(x) for n, x in enumerate(arrays) if x.size
        }
        numbers: tuple[float, ...] = (number,)
        while left:
            counts = {n: blocks(x.size, lists.BLOCK_ELEMENTS) for n, x in left.items()}
            room, end, parts = self.empty((sum(counts.values()),), np.float64), 0, {}
            for n, count in counts.items():
                parts[n] = out[n : n + 1] if count == 1 else room[end : (end := end + count)]
            pairs = [(parts[n], x) for n, x in left.items()]
            for launch in lists.plan_totals(reduction, formula, pairs, *numbers):
                self._run(launch)
            left, formula, numbers = {n: parts[n] for n in left if counts[n] > 1}, identity, ()

    def contract(self, c: Array, a: Array, b: Array, bias: Array, fast: bool) -> None:
        if bias is not None:
            bias = self.xp.broadcast_to(bias, (len(c), *contracted(c, a, b)[0]))
        count = count_shares(c, a, b) if bias is None and c.flags.c_contiguous else 1
        if count == 1:
            self._run(plan_contraction(c[None], a, b, bias, fast))
        else:
            shares = self.empty((count, *c.shape), np.float64 if c.itemsize == 8 else np.float32)
            self._run(plan_contraction(shares, a, b, None, fast))
            self.lines(line_sum, c.reshape(-1, 1), shares.reshape(count, -1).T)
        flops = 2 * math.sqrt(c.size * a.size * b.size / max(len(c), 1))
        self._queued(PANEL_SECONDS * flops / panel_flops(a.itemsize, fast) * CONTRACTION_COST)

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
            return self.xp.zeros((1, 1))
        parts = self.xp.empty((1, MAX_PARTS))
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
        rest = selection, scalars, self._shared_limit
        if not is_worth_transposing(source, selection):
            self._run(plan_mix(formula, target, source, *rest))
            return
        for left in range(0, target.shape[1], PANEL):
            band = np.s_[:, left : left + PANEL]
            transposed = self._copy(target[band])
            self._run(plan_mix(formula, transposed, self._copy(source[band]), *rest))
            self.map(identity, target[band], transposed)

    def _copy(self, array: Array) -> Array:
        self.map(identity, copy := self.xp.empty(array.shape, array.dtype), array)
        return copy

    def _run(self, launch: Launch) -> None:
        self._do(self._planned(launch), launch.fields)

    def _queued(self, seconds: float) -> None:
        """Pause after launches of about that time, and whenever they are repeated."""
        if seconds > LEAST_COUNTED_SECONDS:
            self._do(pause, (seconds,))

    def _do(self, function: Function, fields: Sequence[Any]) -> None:
        """A field is an array, None for a null pointer, a tuple for a struct, or a number."""
        kind = self.xp.ndarray
        values = [
            0
            if x is None
            else as_struct(np.array(x, np.int64).tobytes())
            if type(x) is tuple
            else x
            for x in fields
        ]
        places = [place for place, x in enumerate(fields) if type(x) is kind]
        for place in places:
            values[place] = self._address(fields[place])
        function(*values)
        if self._recording:
            self._recording.add(function, values, places)

    def _repeat(self, recording: Recording, arrays: Sequence[Array]) -> None:
        if recording.scratch_bytes:
            arrays = *arrays, self.xp.ndarray(recording.scratch_bytes, np.uint8)
        recording.repeat([*map(self._address, arrays)])


def as_struct(data: bytes | bytearray) -> Any:
    """CuPy passes this by value."""
    return np.frombuffer(data, f"V{len(data)}")


def _second(_: Array, value: Array) -> Array:
    return value
