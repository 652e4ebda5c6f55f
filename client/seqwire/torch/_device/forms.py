"""An operation's functional, in-place and `out=` forms, from one function."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload

from seqwire.torch._device import memory

Form = Callable[..., Any]  # It takes what PyTorch gives a kernel.

# Schemas hold these defaults as numbers.
_ENUMS: dict[str, Any] = {"memory_format": torch.contiguous_format, "dtype": torch.int64}


def by_position(operation: OpOverload, function: Callable[..., Any]) -> Form:
    """PyTorch leaves defaults out, and gives some arguments by name."""
    arguments = [each for each in operation._schema.arguments if not each.is_out]
    defaults = [
        (
            a.name,
            _ENUMS.get(a.name, a.default_value)
            if type(a.default_value) is int
            else a.default_value,
        )
        for a in arguments
    ]

    def form(*given: Any, **options: Any) -> Any:
        rest = [options.pop(name, default) for name, default in defaults[len(given) :]]
        return function(*given, *rest, **options)

    return form


def functional(form: Form) -> Form:
    """Its results can be written to: each is dense, and shares its memory with nothing."""

    def checked(*given: Any, **options: Any) -> Any:
        taken = {memory.allocation_of(x) for x in _tensors([*given, *options.values()])}
        return _own(form(*given, **options), taken)

    return checked


def _own(value: Any, taken: set[memory.Allocation]) -> Any:
    """No closure, since one that calls itself would keep the allocations until a collection."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_own(each, taken) for each in value)
    if not memory.is_here(value):
        return value
    if memory.allocation_of(value) in taken or not memory.is_dense(value):
        value = value.clone()
    taken.add(memory.allocation_of(value))
    return value


def others(operation: OpOverload, form: Form, function: Any) -> Iterator[tuple[OpOverload, Form]]:
    """The in-place and `out=` overloads that go with a functional one."""
    takes_out = function is not None and "out" in inspect.signature(function).parameters
    name, inputs = operation.overloadpacket.__name__, _inputs(operation)
    for each in _overloads(name):
        outs = [argument.name for argument in each._schema.arguments if argument.is_out]
        if outs and _inputs(each) == inputs and len(outs) == len(operation._schema.returns):
            yield each, functools.partial(_with_out, form, outs, takes_out)
    for each in _overloads(f"{name}_"):
        if _inputs(each) == inputs and torch.Tag.inplace_view not in each.tags:
            yield each, functools.partial(_in_place, form, takes_out)


def functional_siblings(operation: OpOverload) -> list[OpOverload]:
    name = operation.overloadpacket.__name__.removesuffix("_")
    return [each for each in _overloads(name) if not each._schema.is_mutable]


def _in_place(form: Form, takes_out: bool, self: torch.Tensor, *given: Any, **options: Any) -> Any:
    result = form(self, *given, **options, **({"out": self} if takes_out else {}))
    if result.shape != self.shape:
        shapes = list(self.shape), list(result.shape)
        raise RuntimeError(
            "output with shape {} doesn't match the broadcast shape {}".format(*shapes)
        )
    return _store(self, result)


def _with_out(form: Form, names: list[str], takes_out: bool, *given: Any, **options: Any) -> Any:
    outs = [options.pop(name) for name in names]
    results = form(*given, **options, **({"out": outs[0]} if takes_out else {}))
    if len(outs) == 1:
        return _store(outs[0], results)
    return tuple(map(_store, outs, results))


def _store(out: Any, result: Any) -> Any:
    if isinstance(out, list):
        for pair in zip(out, result, strict=True):
            _store(*pair)
        return None
    if result is out or result is None:
        return out
    memory.allocation_of(out)
    if not torch.can_cast(result.dtype, out.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {out.dtype}"
        )
    if out.shape != result.shape:
        out.resize_(result.shape)
    return out.copy_(result)


def _overloads(name: str) -> list[OpOverload]:
    packet = getattr(torch.ops.aten, name, None)
    found = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return [each for each in found if torch._C._dispatch_has_kernel(each.name())]


def _inputs(operation: OpOverload) -> list[str]:
    return [str(each.type) for each in operation._schema.arguments if not each.is_out]


def _tensors(values: list[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, list):
            yield from _tensors(value)
        elif memory.is_here(value):
            yield value
