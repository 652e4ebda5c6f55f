"""The operations on plain tensors, as functions."""

import inspect
from collections.abc import Callable
from typing import Any

from seqwire._link import Link
from seqwire._shared.operations import TABLE, Operation
from seqwire._tensor.calls import send


class Operations:
    """See `Session.ops`."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def __dir__(self) -> list[str]:
        return [name for name, each in TABLE.items() if each.is_plain]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in TABLE or not TABLE[name].is_plain:
            raise AttributeError(f"there is no operation {name!r}", name=name, obj=self)
        function = vars(self)[name] = _function(self._link, TABLE[name])
        return function


def _function(link: Link, operation: Operation) -> Callable[..., Any]:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [
            inspect.Parameter(n, kind, default=each.default)
            for n, each in operation.parameters.items()
        ]
    )

    required = len(operation.parameters) - len(operation.defaults)

    def function(*given: object, **options: object) -> Any:
        if options or not required <= len(given) <= len(operation.parameters):
            signature.bind(*given, **options)  # Raises what a Python function would.
        results = send(link, operation, given, options)
        return results[0] if len(results) == 1 else tuple(results) or None

    function.__name__, function.__doc__ = operation.name, operation.doc
    vars(function)["__signature__"] = signature
    return function
