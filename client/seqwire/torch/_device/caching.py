"""Looking an operation's arguments up among the traces, and recording one if there is none."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from seqwire.errors import SeqwireError
from seqwire.torch._device.failures import translated
from seqwire.torch._device.memory import PLAIN_TYPES, Allocation, layout_of
from seqwire.torch._device.missing import LacksError, run_missing
from seqwire.torch._device.state import STATE, THREAD
from seqwire.torch._device.traces import Recording, Trace

MAX_CACHED_BYTES = 32 << 20  # Of the server's memory, in each of two generations.

Kernel = Callable[..., Any]
_Key = tuple[Any, ...]

_HASHED = frozenset(
    [int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format]
)
_ALLOCATION, _FORM = attrgetter("allocation"), attrgetter("form")
_OF_EACH = attrgetter("dtype"), Tensor.size, Tensor.stride, Tensor.storage_offset


class _Cache:
    """When one generation is full, the traces that it has not used go."""

    def __init__(self) -> None:
        self.clear(None)

    def clear(self, period: object) -> None:
        self.period = period
        self.recent: dict[_Key, Trace] = {}
        self._older: dict[_Key, Trace] = {}
        self._size_bytes = 0

    def revive(self, key: _Key) -> Trace | None:
        if trace := self._older.get(key):
            self.add(key, trace)
        return trace

    def add(self, key: _Key, trace: Trace) -> None:
        if self._size_bytes >= MAX_CACHED_BYTES:
            self.recent, self._older, self._size_bytes = {}, self.recent, 0
        self.recent[key] = trace
        self._size_bytes += trace.size_bytes


_CACHE = _Cache()


def cached(operation: Any, form: Kernel) -> Kernel:
    """`form`, which follows the rules of a lowering. Errors name the `operation`."""

    def kernel(*given: Any, **options: Any) -> Any:
        if THREAD.recording is not None:  # It is part of another.
            return form(*given, **options)
        link = STATE.link
        if _CACHE.period != (period := STATE.period):
            _CACHE.clear(period)
        parts = [form, torch.get_default_dtype(), *options]
        slots: dict[Allocation, int] = {}
        tensors: list[Tensor] = []
        is_cacheable = _describe((*given, *options.values()), parts, slots, tensors)
        key = tuple(parts)
        try:
            trace = (_CACHE.recent.get(key) or _CACHE.revive(key)) if is_cacheable else None
            if trace and (not trace.settings or trace.is_current()):
                return trace.run(slots, tensors)
            own = key if is_cacheable else None
            return _record(operation, form, given, options, own, slots, tensors)
        except SeqwireError as error:
            raise translated(error, operation) from error
        finally:
            STATE.history.append((link.last_id, operation))

    return kernel


def _describe(
    values: Iterable[Any], key: list[Any], slots: dict[Allocation, int], tensors: list[Tensor]
) -> bool:
    """Add all that a lowering can see of them to the key, and return whether that could be done.

    Those on the device are added to `tensors`, and their allocations are numbered in `slots`.
    """
    is_complete = True
    for value in values:
        if (kind := type(value)) in _HASHED:
            key += kind, value
        elif kind is float:
            key.append(value.hex())  # 0.0 would equal -0.0, and NaN nothing.
        elif kind is list:
            key.append(len(value))
            if not (len(value) > 4 and _describe_list(value, key, slots, tensors)):
                is_complete &= _describe(value, key, slots, tensors)
        elif kind not in PLAIN_TYPES and not isinstance(value, Tensor):
            is_complete = False
        elif allocation := getattr(value.untyped_storage(), "allocation", None):
            key += (
                allocation.form,
                slots.setdefault(allocation, len(slots)),
                value.dtype,
                value.size(),
                value.stride(),
                value.storage_offset(),
                value.is_neg(),
            )
            tensors.append(value)
            is_complete &= allocation.form is not None
        elif value.dim():
            is_complete = False
        else:  # One on the CPU with no axes is a number.
            key += value.dtype, repr(value.item())
    return is_complete


def _describe_list(
    values: list[Any], key: list[Any], slots: dict[Allocation, int], tensors: list[Tensor]
) -> bool:
    """The same in half the time, for an optimiser's tensors. For any others it adds nothing.

    PyTorch has resolved the negated views in a list.
    """
    if not PLAIN_TYPES.issuperset(map(type, values)):
        return False
    try:
        allocations = [*map(_ALLOCATION, map(Tensor.untyped_storage, values))]
    except AttributeError:
        return False
    if not all(forms := tuple(map(_FORM, allocations))):
        return False
    key += forms, tuple([slots.setdefault(each, len(slots)) for each in allocations])
    key += [tuple(map(get, values)) for get in _OF_EACH]
    tensors += values
    return True


def _record(
    operation: Any,
    form: Kernel,
    given: Any,
    options: Any,
    key: _Key | None,
    slots: dict[Allocation, int],
    tensors: list[Tensor],
) -> Any:
    recording = THREAD.recording = Recording(key is not None)
    layouts = [*map(layout_of, tensors)]
    try:
        with (
            torch._C._DisableAutocast(),
            torch._C.DisableTorchFunction(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            try:
                result = form(*given, **options)
            except LacksError as error:
                recording.give_up()
                return run_missing(operation, error, given, options)
        # A trace repeats only the calls, so it would not resize an `out`.
        if key and recording.is_cacheable and layouts == [*map(layout_of, tensors)]:
            _CACHE.add(key, Trace(slots, tensors, recording, result))
        return result
    finally:
        THREAD.recording = None
        recording.give_up()
