"""What PyTorch's dispatcher calls: a lowering or a decomposition, behind the cache of traces."""

import functools
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from seqwire.errors import SeqwireError
from seqwire.torch._device import aten, forms  # noqa: F401
from seqwire.torch._device.caching import Kernel, cached
from seqwire.torch._device.failures import translated
from seqwire.torch._device.lowerings import COMPOSITES, DECOMPOSED, LOWERINGS
from seqwire.torch._device.missing import LacksError
from seqwire.torch._device.state import STATE, THREAD

_KEY = "PrivateUse1"
_EXPLICIT = torch._C.DispatchKey.CompositeExplicitAutograd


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

    def add(operation: OpOverload, form: Kernel, function: Any, derives: bool = True) -> None:
        if not operation._schema.is_mutable:
            for other, own in forms.others(operation, form, function) if derives else ():
                if not _is_composite(other):
                    derived[other] = cached(other, own)
            form = forms.functional(form)
        named[operation] = cached(operation, form)

    for operation in DECOMPOSED:
        if (
            _is_composite(operation)
            or operation.is_view
            or torch.Tag.inplace_view in operation.tags
        ):
            continue
        if operation.has_kernel_for_dispatch_key(_EXPLICIT):  # In C++, for every device.
            add(operation, functools.partial(operation._op_dk, _EXPLICIT), None, derives=False)
        elif operation in decomposition_table:
            add(operation, _decomposition(operation), None)
    for operation, (function, is_direct, outer) in LOWERINGS.items():
        if is_direct:
            named[operation] = function
        elif outer:
            kernel = outer(operation, cached(operation, function))
            named[operation] = _guarded(operation, kernel)
        else:
            add(operation, forms.by_position(operation, function), function)
    return derived | named


@functools.cache
def _unlisted(operation: OpOverload) -> Kernel:
    """Some of PyTorch's decompositions write to a converted copy of their `out`, so a form that
    writes follows from the functional one where it can."""
    for source in forms.functional_siblings(operation):
        if source in decomposition_table:
            derived = dict(forms.others(source, _decomposition(source), None))
            if operation in derived:
                return cached(operation, derived[operation])
    if operation not in decomposition_table or operation.is_view:
        return cached(operation, functools.partial(_lacks, operation))
    form = _decomposition(operation)
    is_mutable = operation._schema.is_mutable
    return cached(operation, form if is_mutable else forms.functional(form))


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
