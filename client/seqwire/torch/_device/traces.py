"""The calls that an ATen operation became, kept by its arguments' layouts and numbers.

They are a routine on the server. The next time, only handles are sent: no check, lowering or
decomposition runs again.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqwire._link import Handle
from seqwire._shared.framing import header, integer_tag
from seqwire._shared.layout import Layout
from seqwire._shared.programs import MAX_ROUTINE_CALLS, host_bytes
from seqwire.torch._device import memory
from seqwire.torch._device.memory import Allocation, Form
from seqwire.torch._device.state import STATE
from seqwire.v1.call_pb2 import CreateRoutine, RunRoutine
from seqwire.v1.compute_pb2 import Command

MAX_TRACE_BYTES = 2 << 20  # Of its calls, which must fit one message.

_RUN = Command.RUN_ROUTINE_FIELD_NUMBER
_ENCODED, _ITS_HANDLE = attrgetter("encoded"), attrgetter("handle.encoded")
_RESULT = integer_tag(CreateRoutine.RESULT_FIELD_NUMBER)
_ROUTINE = integer_tag(RunRoutine.ROUTINE_FIELD_NUMBER)
_OPERANDS, _RESULTS = RunRoutine.OPERANDS_FIELD_NUMBER, RunRoutine.RESULTS_FIELD_NUMBER


class Recording:
    """It holds an operation's calls back, for as long as they may become a trace.

    Attributes:
        calls: each encoded, with the handles that it needs.
        named: the handles in them, encoded.
        operations: those being decomposed, from the outermost in.
        settings: the global ones that were read, by the function that reads each.
    """

    def __init__(self, is_cacheable: bool) -> None:
        self.calls: deque[tuple[bytes, object]] = deque()
        self.named: set[bytes] = set()
        self.operations: list[Any] = []
        self.settings: dict[Callable[[], object], object] = {}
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
    """Making it runs the calls that were held back.

    `given` has the allocations of an operation's tensors, each once, and `tensors` has those.
    """

    def __init__(
        self, given: Iterable[Allocation], tensors: list[Tensor], recording: Recording, result: Any
    ) -> None:
        results: list[Handle] = []
        self.settings = recording.settings
        self._result = _described(result, tensors, results)
        self._results, self._routine, self.size_bytes = range(len(results)), None, 256
        # An operand that only lends its shape need not exist on the server.
        self._used = [bool(x.handle and x.handle.encoded in recording.named) for x in given]
        calls, recording.calls = recording.calls, deque()
        if calls:
            routine = self._routine = Handle(STATE.link)
            self._start = _ROUTINE + routine.encoded
            parts = [header(CreateRoutine.CALLS_FIELD_NUMBER, len(c)) + c for c, _ in calls]
            handles = self._handles(given, results)
            message = b"".join([_RESULT, routine.encoded, handles, *parts])
            self.size_bytes = host_bytes(len(message), len(calls), sum(self._used) + len(results))
            _send(Command.CREATE_ROUTINE_FIELD_NUMBER, message)
            _send(_RUN, self._start + handles)

    def is_current(self) -> bool:
        return all(read() == value for read, value in self.settings.items())

    def run(self, given: Iterable[Allocation], tensors: list[Tensor]) -> Any:
        link = STATE.link
        results = [Handle(link) for _ in self._results]
        if self._routine:
            message = self._start + self._handles(given, results)
            link.send_encoded(header(_RUN, len(message)) + message)
        return _built(self._result, tensors, results)

    def _handles(self, given: Iterable[Allocation], results: list[Handle]) -> bytes:
        """Two fields, which have the same numbers in `CreateRoutine`."""
        used = b"".join(map(_ITS_HANDLE, itertools.compress(given, self._used)))
        made = b"".join(map(_ENCODED, results))
        return header(_OPERANDS, len(used)) + used + header(_RESULTS, len(made)) + made


def _send(field: int, message: bytes) -> None:
    STATE.link.send_encoded(header(field, len(message)) + message)


def _described(value: Any, given: list[Tensor], results: list[Handle]) -> Any:
    """It adds the new handles to `results`."""
    if type(value) in (list, tuple):
        return type(value)(_described(each, given, results) for each in value)
    if not isinstance(value, Tensor):
        return value
    for number, each in enumerate(given):
        if value is each:
            return _Given(number)
    allocation, number = memory.allocation_of(value), len(results)
    if allocation.handle:
        results.append(allocation.handle)
    return _New(number, allocation.nbytes, allocation.form, value.dtype, memory.layout_of(value))


def _built(value: Any, given: list[Tensor], results: list[Handle]) -> Any:
    if (kind := type(value)) is _New:
        number, nbytes, form, dtype, layout = value
        return memory.tensor_of(Allocation(nbytes, form and results[number], form), dtype, layout)
    if kind is _Given:
        return given[value.number]
    if kind is tuple or kind is list:
        return kind([_built(each, given, results) for each in value])
    return value
