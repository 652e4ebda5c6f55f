"""One call of an operation: checking it against the table, and running it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Described, invalid
from seqwire._shared.operations import Operation
from seqwire._shared.operations.parameters import Elements, Parameter, References
from seqwire._shared.operations.table import Arguments, Made
from seqwire._shared.typed_commands import result_fields
from seqwire.v1 import call_pb2 as pb
from seqwire_server.backends import Array
from seqwire_server.objects.overlap import overlap
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resident, Resource, Storage
from seqwire_server.plans import indexes
from seqwire_server.plans.arguments import decode

_INDEX_KINDS = ("indexes", "ranges", "elements", "references", "counts")


class Call:
    """A call whose shapes and types have passed. Its values are checked each time that it runs.

    Attributes:
        arguments: see `decode`.
        made: what each result will be, or None for one that this call does not make.
        written: the operands that it changes.
    """

    __slots__ = ("_scope", "arguments", "made", "operation", "sizes", "written")

    def __init__(self, scope: Scope, operation: Operation, message: pb.Call) -> None:
        self._scope, self.operation = scope, operation
        self.arguments = decode(scope, operation, message)
        self.sizes, self.made = operation.check(self.arguments)
        target = operation.writes and self.arguments[operation.writes]
        self.written: list[Resident] = getattr(target, "matrices", [target]) if target else []

    def wanted(self, handles: Sequence[int]) -> list[tuple[str, int]]:
        """Those of its result handles that will be used, with their names."""
        if len(handles) != len(self.made):
            raise invalid("len(results)", len(handles), str(len(self.made)))
        named = zip(result_fields(self.operation), handles, self.made, strict=True)
        return [(name, h) for name, h, made in named if made and (h or type(made) is not Made)]

    def is_replayable(self) -> bool:
        operation = self.operation
        for name, parameter in operation.parameters.items():
            if parameter.kind in _INDEX_KINDS:  # The host checks them, and plans by their values.
                value = self.arguments[name]
                value = getattr(value, "cells", getattr(value, "places", value))
                if isinstance(value, Resident):
                    return False
        traits = operation.replayable
        return not operation.takes_objects and bool(
            traits is True or (traits and traits(self.arguments))
        )

    def run(self, places: Sequence[Storage | None] | None = None) -> list[Resource | None]:
        """Return the results. Each is new, unless a plan has a place for it."""
        scope, operation = self._scope, self.operation
        results: list[Any] = list(places or [None] * len(self.made))
        if self.made or operation.scratch:
            self._reserve(results)
        given = self._arrays()
        if operation.fills_results:
            given |= {
                n: each and each.array for n, each in zip(operation.results, results, strict=True)
            }
        own_kernel = operation.cuda if scope.backend.name == "cuda" else None
        returned = (own_kernel or operation.definition)(given)
        if results and not operation.fills_results:
            values = returned if type(returned) is tuple else (returned,)
            results = list(map(self._keep, self.made, values, results))
        for each in self.written:
            each.storage.version += 1
        for place in places or ():
            if place is not None:
                place.version += 1
        if operation.after:
            named = dict(zip(operation.results, results, strict=True))
            operation.after(self.arguments | named | {"scope": scope})
        return results

    def _arrays(self) -> Arguments:
        """What the definition takes."""
        given: Arguments = {"device": self._scope.backend.primitives, "scope": self._scope}
        given |= self.arguments
        for name, parameter in self.operation.operands:
            if (value := given[name]) is None:
                continue
            if parameter.kind == "tensor" and (not self.written or name == self.operation.writes):
                given[name] = value.array
            else:
                given[name] = self._operand(name, parameter, value)
        return given

    def _reserve(self, results: list[Any]) -> None:
        """Check the quota, and allocate what the definition is to fill."""
        scope, operation = self._scope, self.operation
        new = [(n, made) for n, made in enumerate(self.made) if type(made) is Described]
        if operation.fills_results and any(results):  # A plan has placed them all.
            new = []
        size_bytes = operation.scratch(self.arguments) if operation.scratch else 0
        for _, made in new:
            size_bytes += checks.nbytes(*made)
        scope.memory.require(size_bytes)
        for index, (shape, dtype) in new if operation.fills_results else ():
            array = scope.backend.empty(shape, dtype)
            results[index] = Storage(shape, dtype).place(array, scope.memory.charge(array.nbytes))

    def _keep(self, made: Described | Made | None, value: Any, place: Storage | None) -> Any:
        if isinstance(made, Made):
            value.settings = made.settings
            return value
        if made is None or place is None:
            return made and self._scope.storage(value, made.dtype)
        if made != (before := (place.shape, place.dtype)):
            raise invalid(
                "result", tuple(made), f"{before}, as in earlier runs", "FAILED_PRECONDITION"
            )
        self._scope.backend.xp.copyto(place.array, value, "unsafe")
        return place

    def _operand(self, name: str, parameter: Parameter, value: Any) -> Any:
        match parameter.kind:
            case "operand":
                return value
            case "counts":
                return value.host().astype(np.int64, copy=False)
            case "indexes" | "ranges":
                return indexes.checked(name, value, parameter, self.sizes)
            case "elements":
                cells = indexes.checked(name, value.cells, parameter, self.sizes)
                return Elements(cells, self._array(name, value.weights))
            case "references":
                places = indexes.places(name, value, parameter.distinct)
                return References([self._array(name, each) for each in value.matrices], places)
            case "tensors":
                return [self._array(name, each) for each in value]
        return self._array(name, value, parameter)

    def _array(self, name: str, value: Any, parameter: Parameter | None = None) -> Array:
        """An array that the call's writes cannot disturb."""
        operation = self.operation
        storage = getattr(value, "storage", None)
        if name == operation.writes or not (
            shared := [w for w in self.written if w.storage is storage]
        ):
            return value.array
        # An operand with the target's axes is read at the place that is written.
        target = operation.parameters[operation.writes or ""]
        in_step = parameter and parameter.axes == target.axes and not operation.flops
        if (in_step and value.layout == shared[0].layout) or not any(
            overlap(value, each) for each in shared
        ):
            return value.array
        if operation.flops:
            raise invalid(
                name, f"overlapping {operation.writes}", "a factor that shares no element with it"
            )
        self._scope.require(value.shape, value.dtype)
        return self._scope.backend.dense(value.array, value.dtype, copy=True)
