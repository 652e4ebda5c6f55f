"""The calls that an ATen operation became, kept by its arguments' layouts and numbers.

They are a routine on the server. The next time, only handles are sent: no check, lowering or
decomposition runs again.
"""

import itertools
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from seqwire._link import Handle
from seqwire._shared.framing import header, integer_tag
from seqwire._shared.layout import Layout
from seqwire._shared.programs import MAX_ROUTINE_CALLS, host_bytes
from seqwire.torch._device import memory
from seqwire.torch._device.memory import Allocation, Form
from seqwire.torch._device.state import STATE
from seqwire.v1.call_pb2 import CreateRoutine, RunRoutine
from seqwire.v1.compute_pb2 import Command

MAX_CACHED_BYTES = 32 << 20  # Of the server's memory, in each of two generations.
MAX_TRACE_BYTES = 2 << 20  # Of its calls, which must fit one message.

_RESULT = integer_tag(CreateRoutine.RESULT_FIELD_NUMBER)
_ROUTINE = integer_tag(RunRoutine.ROUTINE_FIELD_NUMBER)
_OPERANDS, _RESULTS = RunRoutine.OPERANDS_FIELD_NUMBER, RunRoutine.RESULTS_FIELD_NUMBER
_HASHED = frozenset(
    [int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format]
)


class Operands:
    """
    Attributes:
        key: all that a lowering can see of some arguments. It holds only if `is_cacheable`.
        slots: their allocations, numbered in order.
        tensors: those on the device, in order.
    """

    __slots__ = ("is_cacheable", "key", "slots", "tensors")

    def __init__(self, key: list[Any], values: Iterable[Any]) -> None:
        self.key, self.is_cacheable = key, True
        self.slots: dict[Allocation, int] = {}
        self.tensors: list[torch.Tensor] = []
        self.add(values)

    def add(self, values: Iterable[Any]) -> None:
        key, slots = self.key, self.slots
        for value in values:
            if (kind := type(value)) in _HASHED:
                key += kind, value
            elif kind is float:
                key.append(value.hex())  # 0.0 would equal -0.0, and NaN nothing.
            elif kind is list:
                key.append(len(value))
                self.add(value)
            elif not isinstance(value, torch.Tensor):
                self.is_cacheable = False
            elif allocation := getattr(value.untyped_storage(), "allocation", None):
                slot = slots.setdefault(allocation, len(slots))
                key += allocation.form, slot, value.dtype, value.size(), value.stride()
                key += value.storage_offset(), value.is_neg()
                self.tensors.append(value)
                self.is_cacheable &= allocation.form is not None
            elif value.dim():
                self.is_cacheable = False
            else:  # One on the CPU with no axes is a number.
                key += value.dtype, repr(value.item())


class Recording:
    """It holds an operation's calls back, for as long as they may become a trace.

    Attributes:
        calls: each encoded, with the handles that it needs.
        named: the handles in them, encoded.
        operations: those being decomposed, from the outermost in.
    """

    def __init__(self, is_cacheable: bool) -> None:
        self.calls: deque[tuple[bytes, object]] = deque()
        self.named: set[bytes] = set()
        self.operations: list[Any] = []
        self.is_cacheable = is_cacheable
        self._size_bytes = 0

    def add(self, pieces: list[bytes], handles: object) -> None:
        """`pieces` are those of `encode`, with the results in the last."""
        self.calls.append((call := b"".join(pieces), handles))
        self.named.update(pieces[2::2])
        self._size_bytes += len(call)
        fits = len(self.calls) <= MAX_ROUTINE_CALLS and self._size_bytes <= MAX_TRACE_BYTES
        if not (self.is_cacheable and fits):
            self.give_up()

    def give_up(self) -> None:
        """Send them as they are, and so all that follow."""
        self.is_cacheable = False
        while self.calls:
            send_call(self.calls[0][0])
            self.calls.popleft()  # Only now may its handles be freed.


def send_call(call: bytes) -> None:
    _send(Command.CALL_FIELD_NUMBER, call)


class _New(NamedTuple):
    """A result in a new allocation. That has no handle if `form` is None."""

    number: int  # Among the routine's results.
    nbytes: int
    form: Form | None
    dtype: torch.dtype
    layout: Layout


class _Given(NamedTuple):
    """A result that is one of the arguments."""

    number: int


class Trace:
    """Making it runs the calls that were held back."""

    def __init__(self, operands: Operands, recording: Recording, result: Any) -> None:
        results: list[Handle] = []
        self._result = _described(result, operands.tensors, results)
        self._count, self._routine, self.size_bytes = len(results), None, 256
        # An operand that only lends its shape need not exist on the server.
        self._used = [
            bool(x.handle and x.handle.encoded in recording.named) for x in operands.slots
        ]
        calls, recording.calls = recording.calls, deque()
        if calls:
            routine = self._routine = Handle(STATE.link)
            self._start = _ROUTINE + routine.encoded
            parts = [header(CreateRoutine.CALLS_FIELD_NUMBER, len(c)) + c for c, _ in calls]
            message = b"".join([_RESULT, routine.encoded, self._handles(operands, results), *parts])
            self.size_bytes = host_bytes(len(message), len(calls), sum(self._used) + len(results))
            _send(Command.CREATE_ROUTINE_FIELD_NUMBER, message)
            _send(Command.RUN_ROUTINE_FIELD_NUMBER, self._start + self._handles(operands, results))

    def run(self, operands: Operands) -> Any:
        results = [Handle(STATE.link) for _ in range(self._count)]
        if self._routine:
            _send(Command.RUN_ROUTINE_FIELD_NUMBER, self._start + self._handles(operands, results))
        return _built(self._result, operands.tensors, results)

    def _handles(self, operands: Operands, results: list[Handle]) -> bytes:
        """Two fields, which have the same numbers in `CreateRoutine`."""
        used: Any = itertools.compress(operands.slots, self._used)
        given = b"".join([each.handle.encoded for each in used])
        made = b"".join([each.encoded for each in results])
        return header(_OPERANDS, len(given)) + given + header(_RESULTS, len(made)) + made


class Cache:
    """When one generation is full, the traces that it has not used go."""

    def __init__(self) -> None:
        self.clear(None)

    def clear(self, period: object) -> None:
        self.period = period
        self.recent: dict[tuple[Any, ...], Trace] = {}
        self._older: dict[tuple[Any, ...], Trace] = {}
        self._size_bytes = 0

    def revive(self, key: tuple[Any, ...]) -> Trace | None:
        if trace := self._older.get(key):
            self.add(key, trace)
        return trace

    def add(self, key: tuple[Any, ...], trace: Trace) -> None:
        if self._size_bytes >= MAX_CACHED_BYTES:
            self.recent, self._older, self._size_bytes = {}, self.recent, 0
        self.recent[key] = trace
        self._size_bytes += trace.size_bytes


def _send(field: int, message: bytes) -> None:
    STATE.link.send_encoded(header(field, len(message)) + message)


def _described(value: Any, given: list[torch.Tensor], results: list[Handle]) -> Any:
    """It adds the new handles to `results`."""
    if type(value) in (list, tuple):
        return type(value)(_described(each, given, results) for each in value)
    if not isinstance(value, torch.Tensor):
        return value
    for number, each in enumerate(given):
        if value is each:
            return _Given(number)
    allocation, number = memory.allocation_of(value), len(results)
    if allocation.handle:
        results.append(allocation.handle)
    return _New(number, allocation.nbytes, allocation.form, value.dtype, memory.layout_of(value))


def _built(value: Any, given: list[torch.Tensor], results: list[Handle]) -> Any:
    if (kind := type(value)) is _New:
        number, nbytes, form, dtype, layout = value
        return memory.tensor_of(Allocation(nbytes, form and results[number], form), dtype, layout)
    if kind is _Given:
        return given[value.number]
    if kind is tuple or kind is list:
        return kind([_built(each, given, results) for each in value])
    return value
