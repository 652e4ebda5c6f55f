"""The calls of one training step, captured for every batch of the same buckets."""

import itertools
import weakref
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from seqwire._shared.layout import Layout
from seqwire_server.backends import Array, Backend
from seqwire_server.backends.interface import as_rows
from seqwire_server.objects.launches import Launch
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resident, Storage, Value
from seqwire_server.plans.call import Call

MAX_SEGMENT_CALLS = 8  # Other sessions can have their turns between segments.


class Made(NamedTuple):
    """An operand that is a result of the step itself, or a view of one."""

    call: int
    result: int
    view: Layout | None


Source = Made | int | None  # Otherwise it is the input with that number.


class Waiting(NamedTuple):
    """A call whose host part is done."""

    call: Call
    launch: Launch
    results: list[Any]
    handles: Sequence[int]
    command_id: int

    def launch_now(self, scope: Scope) -> None:
        if self.launch.is_backward:
            scope.early.start()
        arrays = self.launch.now(scope.backend, self.call.made)
        for result, array in zip(self.results, arrays, strict=False):
            if result:
                result.array, result.launch_step = array, None
        self.note()

    def note(self) -> None:
        if self.launch.after:
            self.launch.after()
        self.call.note(self.results)

    def withdraw(self, scope: Scope) -> None:
        """It has failed or is skipped, so its handles name nothing."""
        pairs = zip(self.handles, self.results, strict=True)
        scope.handles.free([h for h, result in pairs if scope.handles.find(h) is result])


class Outline(NamedTuple):
    """
    Attributes:
        key: steps with the same one have the same launches.
        inputs: the operands that none of the calls makes.
        sources: for each call, those of its operands.
    """

    key: Hashable
    inputs: list[Value]
    sources: list[tuple[Source, ...]]


def outline(backend: Backend, calls: Sequence[Waiting]) -> Outline | None:
    """None if no graph can hold the step."""
    makers: dict[object, tuple[int, int]] = {}
    inputs: dict[Value, int] = {}
    tapes: dict[int, int] = {}  # The call that fills each.
    key: list[Hashable] = []
    sources = []
    for number, (call, launch, results, _, _) in enumerate(calls):
        if launch.work.key is None:
            return None
        own: list[Source] = []
        for value in launch.operands:
            if value is None:
                own.append(None)
            elif type(value) is Resident and (maker := makers.get(value.storage)):
                own.append(Made(*maker, value.view))
            else:
                own.append(inputs.setdefault(value, len(inputs)))
        sources.append(tuple(own))
        filler = None
        if launch.tape and not launch.is_backward:
            tapes[id(launch.tape)] = number
        elif launch.tape:
            find = tapes.get if launch.keeps_tape else tapes.pop
            if (filler := find(id(launch.tape), None)) is None:
                return None
        key += call.operation, launch.owner and weakref.ref(launch.owner), launch.work.key, filler
        for index, result in enumerate(results):
            if result:
                makers[result] = number, index
    if tapes:  # A later backward pass could not read it.
        return None
    key += [(*_room(backend, value), value.dtype) for value in inputs]
    return Outline((*key, *sources), [*inputs], sources)


def _room(backend: Backend, value: Value) -> tuple[int, int]:
    rows, width = as_rows(value.shape)
    return backend.bucket(rows), width


class StepGraph:
    """One graph up to the loss, which can then set off for the host, and one for the rest.

    The tables, the inputs, the results and all scratch lie in `memory`, which a session's graphs
    share. So it holds a step's results only until the next step.

    Attributes:
        size_bytes: the memory that it needs. It cannot run if it was given less.
        last_replay: its number among those of all the session's graphs.
    """

    def __init__(
        self, backend: Backend, memory: Storage, calls: Sequence[Waiting], outline: Outline
    ) -> None:
        self._backend, self.last_replay = backend, 0
        works = [each.launch.work for each in calls]
        sizes = [0 if w.table is None else max(w.room, len(w.table)) for w in works]
        self._starts = [0, *itertools.accumulate(sizes)]
        self._numbers = np.zeros(self._starts[-1], np.int64)
        self._table: Array = None  # This and the rest are allocated in the capture.
        self._inputs: list[Array] = []
        self._arrays: list[list[Array]] = []  # For each call, those that begin with its results.
        self._segments = [*_segments(calls)]
        parts = [partial(self._launch, calls, outline, each) for each in self._segments]
        self._runs, self.size_bytes = backend.capture_in(memory.array, parts)
        self._copies = [
            [partial(_copy_out, backend, memory, array) for array in arrays]
            for arrays in self._arrays
        ]

    def load(self, calls: Sequence[Waiting], inputs: Sequence[Value]) -> None:
        """Copy a step's tables and inputs to where the graph reads them."""
        backend, numbers = self._backend, self._numbers
        for each, start in zip(calls, self._starts, strict=False):
            if (table := each.launch.work.table) is not None:
                numbers[start : start + len(table)] = table
        backend.write(self._table, 0, numbers.data)
        for room, value in zip(self._inputs, inputs, strict=True):
            backend.copy_to_first(room, value.array)

    def run(self, scope: Scope, calls: Sequence[Waiting]) -> Iterator[int]:
        """After each segment, yield the number of calls that have run."""
        for segment, run in zip(self._segments, self._runs, strict=True):
            if segment.start and calls[segment.start - 1].launch.is_loss:
                scope.early.start(self._arrays[segment.start - 1][0])
            run()
            for number in segment:
                calls[number].note()
                for result, copy_out in zip(calls[number].results, self._copies[number]):  # noqa: B905
                    if result:
                        result.launch_step, result.copy_out = None, copy_out
            yield segment.stop

    def _launch(self, calls: Sequence[Waiting], outline: Outline, segment: range) -> None:
        backend = self._backend
        if not segment.start:
            self._table = backend.empty(self._numbers.shape, "int64")
            self._inputs = [backend.empty(_room(backend, x), x.dtype) for x in outline.inputs]
        for number in segment:
            call, launch, *_ = calls[number]
            pairs = zip(launch.operands, outline.sources[number], strict=True)
            operands = [None if at is None else self._operand(value, at) for value, at in pairs]
            table = self._table[self._starts[number] : self._starts[number + 1]]
            self._arrays.append(launch.arrays(backend, call.made, table, operands))

    def _operand(self, value: Any, source: Made | int) -> Array:
        if not isinstance(source, Made):
            return self._backend.first(self._inputs[source], value.shape)
        array = self._arrays[source.call][source.result]
        if source.view:
            return self._backend.view(array, source.view)
        return self._backend.first(array, value.shape)


def _segments(calls: Sequence[Waiting]) -> Iterator[range]:
    start = 0
    for end, each in enumerate(calls, 1):
        if each.launch.is_loss or end in (start + MAX_SEGMENT_CALLS, len(calls)):
            yield range(start, end)
            start = end


def _copy_out(backend: Backend, _memory: Storage, array: Array, result: Storage) -> None:
    """`_memory` counts against the session for as long as a result lies in it."""
    own = backend.empty(result.shape, result.dtype)
    backend.copy_to_first(own, backend.first(array, result.shape))
    result.array, result.copy_out = own, None
