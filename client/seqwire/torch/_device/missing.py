"""Operations that the server lacks: an error, or if the user has asked, a run on the client."""

import warnings
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_map

from seqwire.torch._device.memory import is_here
from seqwire.torch._device.state import DEVICE_TYPE, STATE

_warned: set[Any] = set()


class LacksError(NotImplementedError):
    """Raise it from a lowering, before it has written anything, for a case that it cannot do."""


def run_missing(
    operation: OpOverload, error: LacksError, given: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    cause = "" if error.args[0] is operation else f", which needs {error}"
    problem = f"the {DEVICE_TYPE} device lacks {operation}{cause}"
    if STATE.fallback is None:
        advice = 'With seqwire.torch.device(fallback="cpu") it runs on the client'
        raise NotImplementedError(f"{problem}. {advice}") from None
    if operation.overloadpacket not in _warned:
        _warned.add(operation.overloadpacket)
        warnings.warn(f"{problem}, so it runs on the client's CPU", stacklevel=6)
    return _on_the_cpu(operation, given, options)


def _on_the_cpu(operation: OpOverload, given: tuple[Any, ...], options: dict[str, Any]) -> Any:
    originals: dict[int, torch.Tensor] = {}

    def fetch(value: Any) -> Any:
        if is_here(value):
            originals[id(copy := value.cpu())] = value
            return copy
        is_ours = isinstance(value, torch.device) and value.type == DEVICE_TYPE
        return torch.device("cpu") if is_ours else value

    def store(value: Any) -> None:
        if (original := originals.get(id(value))) is not None:
            (original if original.shape == value.shape else original.resize_(value.shape)).copy_(
                value
            )

    def send(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        return value.to(DEVICE_TYPE) if isinstance(value, torch.Tensor) else value

    copies, named = tree_map(fetch, (given, options))
    result = operation(*copies, **named)
    schema = operation._schema.arguments
    named = named | {each.name: value for each, value in zip(schema, copies, strict=False)}
    for each in schema:
        if each.alias_info and each.alias_info.is_write:
            tree_map(store, named.get(each.name))
    return tree_map(send, result)
