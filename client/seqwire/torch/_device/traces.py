"""The calls that an ATen operation became, kept by its arguments' layouts and numbers.

The next time, only the handles change: no check, lowering or decomposition runs again.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch

from seqwire._link import Handle
from seqwire._shared.layout import Layout
from seqwire.torch._device import memory
from seqwire.torch._device.memory import Allocation, Form
from seqwire.torch._device.state import STATE

MAX_TRACES = 8192  # In each of two generations.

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
    """
    Attributes:
        calls: each in the pieces of `encode`, with its results.
        operations: those being decomposed, from the outermost in.
    """

    def __init__(self) -> None:
        self.calls: list[list[bytes]] = []
        self.operations: list[Any] = []
        self.is_cacheable = True


class _New(NamedTuple):
    """A result in a new allocation. That has no handle if `form` is None."""

    slot: int
    nbytes: int
    form: Form | None
    dtype: torch.dtype
    layout: Layout


class _Given(NamedTuple):
    """A result that is one of the arguments."""

    number: int


class _Call(NamedTuple):
    template: bytes
    pick: Callable[[Sequence[bytes]], Any]
    last_uses: list[int]  # Of temporaries, which are freed then.


class Trace:
    """Its slots are the operands' handles, and then the new ones."""

    def __init__(self, operands: Operands, calls: list[list[bytes]], result: Any) -> None:
        given = len(operands.slots)
        slots = {each.handle.encoded: n for each, n in operands.slots.items() if each.handle}
        used = [[slots.setdefault(h, len(slots)) for h in pieces[2::2] if h] for pieces in calls]
        self._count = len(slots) - given
        self.handle_lengths = {len(handle) for handle in [*slots][given:]}

        kept = set(range(given))
        self._result = _described(result, operands.tensors, slots, kept)
        last = {slot: number for number, own in enumerate(used) for slot in own if slot not in kept}
        self._calls = [
            _Call(_template(pieces), itemgetter(*own), [s - given for s in own if last.get(s) == n])
            for n, (pieces, own) in enumerate(zip(calls, used, strict=True))
        ]

    def run(self, operands: Operands) -> Any:
        """The result, or NotImplemented if handles have grown longer since."""
        link = STATE.link
        held: list[Any] = [Handle(link) for _ in range(self._count)]
        if held and len(held[-1].encoded) not in self.handle_lengths:
            return NotImplemented
        every: list[Any] = [each.handle for each in operands.slots] + held
        handles = [each.encoded for each in every]
        del every
        for template, pick, last_uses in self._calls:
            link.send_encoded(template % pick(handles))
            for index in last_uses:
                held[index] = None
        return _built(self._result, operands.tensors, held)


class Cache:
    """When one generation is full, the traces that it has not used go."""

    def __init__(self) -> None:
        self.recent: dict[tuple[Any, ...], Trace] = {}
        self._older: dict[tuple[Any, ...], Trace] = {}

    def revive(self, key: tuple[Any, ...]) -> Trace | None:
        if trace := self._older.get(key):
            self.add(key, trace)
        return trace

    def add(self, key: tuple[Any, ...], trace: Trace) -> None:
        if len(self.recent) >= MAX_TRACES:
            self.recent, self._older = {}, self.recent
        if len(trace.handle_lengths) <= 1:
            self.recent[key] = trace


def _template(pieces: list[bytes]) -> bytes:
    return b"".join(
        b"%b" if piece and n and n % 2 == 0 else piece.replace(b"%", b"%%")
        for n, piece in enumerate(pieces)
    )


def _described(
    value: Any, given: list[torch.Tensor], slots: dict[bytes, int], kept: set[int]
) -> Any:
    """New handles count from the end of the slots."""
    if type(value) in (list, tuple):
        return type(value)(_described(each, given, slots, kept) for each in value)
    if not isinstance(value, torch.Tensor):
        return value
    for number, each in enumerate(given):
        if value is each:
            return _Given(number)
    allocation, slot = memory.allocation_of(value), 0
    if allocation.handle:
        kept.add(slot := slots[allocation.handle.encoded])
    layout = memory.layout_of(value)
    return _New(slot - len(slots), allocation.nbytes, allocation.form, value.dtype, layout)


def _built(value: Any, given: list[torch.Tensor], held: list[Handle]) -> Any:
    if (kind := type(value)) is _New:
        slot, nbytes, form, dtype, layout = value
        return memory.tensor_of(Allocation(nbytes, form and held[slot], form), dtype, layout)
    if kind is _Given:
        return given[value.number]
    if kind is tuple or kind is list:
        return kind([_built(each, given, held) for each in value])
    return value
