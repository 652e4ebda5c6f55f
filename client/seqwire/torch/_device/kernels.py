"""What PyTorch's dispatcher calls: a lowering or a decomposition, behind the cache of traces."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from seqwire.errors import SeqwireError
from seqwire.torch._device import aten, forms  # noqa: F401
from seqwire.torch._device.failures import translated
from seqwire.torch._device.lowerings import COMPOSITES, DECOMPOSED, LOWERINGS
from seqwire.torch._device.memory import layout_of
from seqwire.torch._device.missing import LacksError, run_missing
from seqwire.torch._device.state import STATE, THREAD
from seqwire.torch._device.traces import Cache, Operands, Recording, Trace

Kernel = Callable[..., Any]
_Setting = Callable[[], Hashable] | None
_KEY = "PrivateUse1"
_EXPLICIT = torch._C.DispatchKey.CompositeExplicitAutograd
_CACHE = Cache()


def register(library: torch.library.Library, any_library: torch.library.Library) -> None:
    for operation, kernel in _listed().items():
        library.impl(operation, kernel, _KEY)
    for operation, function in COMPOSITES.items():
        for key in (_KEY, f"Autograd{_KEY}"):
            library.impl(operation, _guarded(operation, function), key)
    any_library.fallback(lambda op, *given, **options: _unlisted(op)(*given, **options), _KEY)


def _listed() -> dict[OpOverload, Kernel]:
    """A form that is named itself goes before one that follows from another."""
    named: dict[OpOverload, Kernel] = {}
    derived: dict[OpOverload, Kernel] = {}

    def add(
        operation: OpOverload, form: Kernel, function: Any, setting: _Setting, derives: bool = True
    ) -> None:
        if not operation._schema.is_mutable:
            for other, own in forms.others(operation, form, function) if derives else ():
                if not _is_composite(other):
                    derived[other] = _cached(other, own, setting)
            form = forms.functional(form)
        named[operation] = _cached(operation, form, setting)

    for operation in DECOMPOSED:
        if (
            _is_composite(operation)
            or operation.is_view
            or torch.Tag.inplace_view in operation.tags
        ):
            continue
        if operation.has_kernel_for_dispatch_key(_EXPLICIT):  # In C++, for every device.
            add(
                operation, functools.partial(operation._op_dk, _EXPLICIT), None, None, derives=False
            )
        elif operation in decomposition_table:
            add(operation, _decomposition(operation), None, None)
    for operation, (function, setting, is_direct, outer) in LOWERINGS.items():
        if is_direct:
            named[operation] = function
        elif outer:
            kernel = outer(operation, _cached(operation, function, setting))
            named[operation] = _guarded(operation, kernel)
        else:
            add(operation, forms.by_position(operation, function), function, setting)
    return derived | named


@functools.cache
def _unlisted(operation: OpOverload) -> Kernel:
    """Some of PyTorch's decompositions write to a converted copy of their `out`, so a form that
    writes follows from the functional one where it can."""
    for source in forms.functional_siblings(operation):
        if source in decomposition_table:
            derived = dict(forms.others(source, _decomposition(source), None))
            if operation in derived:
                return _cached(operation, derived[operation], None)
    if operation not in decomposition_table or operation.is_view:
        return _cached(operation, functools.partial(_lacks, operation), None)
    form = _decomposition(operation)
    is_mutable = operation._schema.is_mutable
    return _cached(operation, form if is_mutable else forms.functional(form), None)


def _is_composite(operation: OpOverload) -> bool:
    """Then it is taken apart above autograd, and a kernel for it would have no derivative."""
    return operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


def _lacks(operation: OpOverload, *_: Any, **__: Any) -> None:
    raise LacksError(operation)


def _decomposition(operation: OpOverload) -> Kernel:
    """Many end in a primitive that calls the same operation again."""
    function = decomposition_table[operation]

    def form(*given: Any, **options: Any) -> Any:
        under_way = THREAD.recording.operations
        if under_way.count(operation) > 1:
            raise LacksError(operation)
        under_way.append(operation)
        try:
            if (result := function(*given, **options)) is NotImplemented:
                raise LacksError(operation)
            return result
        finally:
            under_way.pop()

    return form


def _guarded(operation: OpOverload, function: Kernel) -> Kernel:
    form = forms.by_position(operation, function)

    def kernel(*given: Any, **options: Any) -> Any:
        try:
            return form(*given, **options)
        except SeqwireError as error:
            raise translated(error, operation) from error
        finally:
            STATE.history.append((STATE.link.last_id, operation))

    return kernel


def _cached(operation: OpOverload, form: Kernel, setting: _Setting) -> Kernel:
    def kernel(*given: Any, **options: Any) -> Any:
        if THREAD.recording is not None:  # It is part of another.
            return form(*given, **options)
        link = STATE.link
        # After a failure, the command that was to make a routine may have been skipped.
        if _CACHE.period != (period := (STATE.serial, len(link.skipped))):
            _CACHE.clear(period)
        operands = Operands([form, torch.get_default_dtype(), setting and setting()], given)
        if options:
            operands.key += options
            operands.add(options.values())
        key = tuple(operands.key)
        try:
            if operands.is_cacheable and (trace := _CACHE.recent.get(key) or _CACHE.revive(key)):
                return trace.run(operands)
            return _record(operation, form, operands, given, options)
        except SeqwireError as error:
            raise translated(error, operation) from error
        finally:
            STATE.history.append((link.last_id, operation))

    return kernel


def _record(
    operation: OpOverload, form: Kernel, operands: Operands, given: Any, options: Any
) -> Any:
    recording = THREAD.recording = Recording(operands.is_cacheable)
    layouts = [*map(layout_of, operands.tensors)]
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
        if recording.is_cacheable and layouts == [*map(layout_of, operands.tensors)]:
            _CACHE.add(tuple(operands.key), Trace(operands, recording, result))
        return result
    finally:
        THREAD.recording = None
        recording.give_up()
