"""One call of an operation: checking it against the table, and running it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqwire._shared.checks import Described, invalid, nbytes
from seqwire._shared.operations import Operation
from seqwire._shared.operations.parameters import Elements, Number, Parameter, References
from seqwire._shared.operations.table import Arguments, Made
from seqwire._shared.slices import pause
from seqwire._shared.typed_commands import result_fields
from seqwire.errors import SeqwireError
from seqwire.v1 import call_pb2 as pb
from seqwire_server.backends import Array
from seqwire_server.objects.launches import Launch
from seqwire_server.objects.overlap import overlap
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.structures import Structure
from seqwire_server.objects.tensors import Resident, Resource, Storage
from seqwire_server.plans import indexes
from seqwire_server.plans.arguments import decode, operation_of

_INDEX_KINDS = ("indexes", "ranges", "elements", "references", "counts")
_SIZED = frozenset([Resident, Structure, Described])

SEGMENT_SECONDS = 0.003  # About what a device takes to move its `segment_bytes`.
LEAST_COUNTED_BYTES = 1 << 26  # A GPU moves fewer in about the time of a launch.


def pause_after(scope: Scope, moved_bytes: int, least_bytes: int = LEAST_COUNTED_BYTES) -> None:
    """Count whole calls, which a GPU may only have queued, towards the length of the turn."""
    if moved_bytes >= least_bytes:
        scope.memory.peak_bytes = 0  # Their scratch is free, and must not count while it is paused.
        pause(SEGMENT_SECONDS * moved_bytes / scope.backend.segment_bytes)


class Call:
    """A call whose shapes and types have passed. Its values are checked each time that it runs.

    Attributes:
        arguments: see `decode`.
        made: what each result will be, or None for one that this call does not make.
        written: the operands that it changes.
    """

    __slots__ = ("_scope", "arguments", "made", "operation", "sizes", "written")

    def __init__(self, scope: Scope, operation: Operation, message: pb.Call | Arguments) -> None:
        """The server's own calls come with their arguments decoded."""
        self._scope, self.operation = scope, operation
        self.arguments = message if isinstance(message, dict) else decode(scope, operation, message)
        self.sizes, self.made = operation.check(self.arguments)
        target = operation.writes and self.arguments[operation.writes]
        self.written: list[Resident] = target or []
        if target and type(target) is not list:
            self.written = getattr(target, "matrices", [target])

    @classmethod
    def checked(cls, scope: Scope, message: pb.Call, operation: Operation | None = None) -> "Call":
        """With its results' handles checked too."""
        operation = operation or operation_of(message)
        try:
            call = cls(scope, operation, message)
            call.check_results(message.results)
        except SeqwireError as error:
            error.operation = operation.label
            raise
        return call

    def operands(self) -> list[Any]:
        """Those that were given, with each tensor of a list on its own, and without numbers."""
        given = (self.arguments[name] for name, _ in self.operation.operands)
        listed = (each if type(each) is list else [each] for each in given if each is not None)
        return [value for each in listed for value in each if type(value) is not Number]

    def moved_bytes(self) -> int:
        """Those of its resident tensors and its results."""
        every: Any = *self.operands(), *self.made
        return sum([nbytes(each.shape, each.dtype) for each in every if type(each) in _SIZED])

    def check_results(self, handles: Sequence[int]) -> None:
        """Those that it will use must be new. That of an object may be 0."""
        if len(handles) != len(self.made):
            raise invalid("len(results)", len(handles), str(len(self.made)))
        if self._scope.handles.are_new(handles):
            return
        named = zip(result_fields(self.operation), handles, self.made)  # noqa: B905
        self._scope.handles.check_new(
            [(n, h) for n, h, made in named if made and (h or type(made) is not Made)]
        )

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
        scope, operation, written = self._scope, self.operation, self.written
        fills = operation.fills_results
        given = self._given(0 if places and fills else sum(self._result_bytes()))
        results: list[Any] = [*places] if places else [None] * len(self.made)
        if fills:
            for index, name in enumerate(operation.results):
                if not places and type(made := self.made[index]) is Described:
                    results[index] = scope.empty(*made)
                given[name] = results[index] and results[index].array

        own_kernel = scope.backend.name == "cuda" and operation.cuda
        returned = (own_kernel or operation.definition)(given)
        if operation.staged:
            returned = self._launch(returned)
        if results and not fills:
            values = returned if type(returned) is tuple else (returned,)
            results = [*map(self._keep, self.made, values, results)]
        for each in written:
            each.storage.version += 1
        for place in places or ():
            if place is not None:
                place.version += 1
        if operation.after:
            self.note(results)
        return results

    def stage(self) -> tuple[Launch, list[Any]]:
        """Do the host's part of a staged operation. Its results have no arrays yet."""
        sizes = self._result_bytes()
        launch: Launch = self.operation.definition(self._given(sum(sizes)))
        charge, results = self._scope.memory.charge, []
        for made, size_bytes in zip(self.made, sizes):  # noqa: B905
            if type(made) is Described:
                results.append(Storage(*made, None, charge(size_bytes)))
            else:
                results.append(self._keep(made, launch.run, None))
        return launch, results

    def note(self, results: Sequence[Resource | None]) -> None:
        """Call the operation's `after`."""
        if after := self.operation.after:
            named = dict(zip(self.operation.results, results))  # noqa: B905
            after({"scope": self._scope, **self.arguments, **named})

    def _result_bytes(self) -> list[int]:
        return [nbytes(*made) if type(made) is Described else 0 for made in self.made]

    def _given(self, size_bytes: int) -> dict[str, Any]:
        """Check the quota for those bytes and the scratch. Return what a definition may name but
        for its results."""
        scope, operation, arguments = self._scope, self.operation, self.arguments
        if operation.scratch:
            size_bytes += operation.scratch(arguments)
        if size_bytes:
            scope.memory.require(size_bytes)

        given = arguments.copy()
        given["device"], given["scope"] = scope.backend.primitives, scope
        for name, parameter in operation.operands:
            if (value := arguments[name]) is None:
                continue
            if (kind := parameter.kind) == "counts":
                given[name] = value.host().astype(np.int64, copy=False)
            elif kind == "operand" or parameter.as_value or operation.staged:
                continue
            elif kind == "tensor" and (not self.written or name == operation.writes):
                given[name] = value.array
            else:
                given[name] = self._operand(name, parameter, value)
        return given

    def _launch(self, launch: Launch) -> tuple[Any, ...]:
        if launch.is_backward:
            self._scope.early.start()
        arrays = launch.now(self._scope.backend, self.made)
        if launch.after:
            launch.after()
        return *arrays, launch.run

    def _keep(self, made: Described | Made | None, value: Any, place: Storage | None) -> Any:
        if type(made) is Made:
            value.settings = made.settings
            return value
        if made is None or place is None:
            return made and self._scope.storage(value, made[1])
        if made != (before := (place.shape, place.dtype)):
            expected = f"{before}, as in earlier runs"
            raise invalid("result", tuple(made), expected, "FAILED_PRECONDITION")
        self._scope.backend.xp.copyto(place.array, value, "unsafe")
        return place

    def _operand(self, name: str, parameter: Parameter, value: Any) -> Any:
        match parameter.kind:
            case "indexes" | "ranges":
                return indexes.checked(name, value, parameter, self.sizes)
            case "elements":
                cells = indexes.checked(name, value.cells, parameter, self.sizes)
                return Elements(cells, self._array(name, value.weights))
            case "references":
                places = indexes.places(name, value, parameter.distinct)
                return References([self._array(name, each) for each in value.matrices], places)
            case "tensors":
                return self._arrays(name, value)
        return self._array(name, value, parameter)

    def _arrays(self, name: str, values: list[Any]) -> list[Array]:
        """As `_array`, in linear time: a tensor is copied if its storage is written, unless it is
        the very one at its place in a written list."""
        writes, written = self.operation.writes, self.written
        if name == writes or not written:
            return [each.array for each in values]
        storages, copied = {each.storage for each in written}, set()
        in_step = type(self.arguments[writes or ""]) is list and len(values) == len(written)
        for place, each in enumerate(values):
            own = in_step and written[place]
            is_target = own and own.storage is each.storage and own.layout == each.layout
            if each.storage in storages and not is_target:
                copied.add(place)
        self._scope.memory.require(sum(nbytes(values[n].shape, values[n].dtype) for n in copied))
        return [
            self._scope.backend.dense(x.array, x.dtype, copy=True) if n in copied else x.array
            for n, x in enumerate(values)
        ]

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
