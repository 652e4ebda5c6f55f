"""A routine: calls whose tensors are given anew in each run.

The first run on operands of some shapes and types checks the calls, fuses chains of elementwise
ones, and on a GPU records the launches of each. Later runs only put new addresses into those.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from seqwire._shared.checks import Described, invalid, nbytes
from seqwire._shared.operations import Operation
from seqwire._shared.operations.primitives import Repeat
from seqwire.errors import SeqwireError
from seqwire.v1 import call_pb2 as pb
from seqwire_server.backends import Array
from seqwire_server.objects.handles import Handles
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Literal, Resident, Resource, Storage
from seqwire_server.plans.arguments import named_handles, operation_of
from seqwire_server.plans.call import Call, pause_after
from seqwire_server.plans.fusion import Checked, fuse

MAX_CONSTANT_BYTES = 64  # Of a literal that stays on the device for recorded launches.


class _Recorded(NamedTuple):
    """
    Attributes:
        repeat: takes the arrays of `names`, and then the constants.
        size_bytes: those of the results and the scratch.
    """

    repeat: Repeat
    names: list[int]
    constants: list[Array]
    made: list[tuple[int, Described]]
    written: list[int]
    size_bytes: int


@dataclass(slots=True)
class _Step:
    operation: Operation
    message: pb.Call
    last_uses: Sequence[int] = ()
    moved_bytes: int = 0
    may_record: bool = True
    recorded: _Recorded | None = None


class Routine(Resource):
    noun = "a routine"

    def __init__(
        self, calls: list[pb.Call], operands: list[int], results: list[int], charge: object
    ) -> None:
        for call in calls:
            if operation_of(call).takes_objects:
                raise invalid("calls", f"one of {call.operation}", "ones that take only tensors")
        if len({0, *operands, *results}) <= len(operands) + len(results):
            raise invalid("operands and results", "a name of 0, or one twice", "different names")
        self.results = results
        self.label = ", ".join(dict.fromkeys(operation_of(call).label for call in calls))
        self._calls, self._operands, self._charge = calls, operands, charge
        self._form: object = None  # Of the operands for which the steps were made.
        self._steps: list[_Step] = []

    def run(self, scope: Scope, given: list[Storage]) -> Generator[None, None, list[Storage]]:
        """It yields between its calls."""
        if not len(self._operands) == len(given) == len({*given}):
            got = f"{len(given)} handles of {len({*given})} tensors"
            raise invalid("operands", got, f"{len(self._operands)} different ones")
        held, checked = dict(zip(self._operands, given)), None  # noqa: B905
        if (form := [(each.shape, each.dtype) for each in given]) != self._form:
            (self._steps, checked), self._form = self._plan(scope, held), form
        for number, step in enumerate(self._steps):
            if number:
                yield None
            try:
                if step.recorded:
                    _repeat(scope, step.recorded, held)
                else:
                    _run(scope, step, held, None if number else checked)
            except SeqwireError as error:
                error.operation = step.operation.label
                raise
            for name in step.last_uses:
                del held[name]
            pause_after(scope, step.moved_bytes)
        return [held[name] for name in self.results]

    def _plan(self, session: Scope, held: dict[int, Storage]) -> tuple[list[_Step], Call | None]:
        """Also return the first call, which is on these very operands, unless it is fused."""
        scope, checked, made = session.naming(Handles(held)), [], set()
        for message in self._calls:
            call = Call.checked(scope, message)
            for name, each in _made(call, message):
                scope.handles.bind(name, Storage(*each))
                made.add(name)
            checked.append(Checked(call.operation, message, call))
        if not made.issuperset(self.results):
            raise invalid("results", "a name that no call makes", "those of the calls' results")
        fused = fuse(checked, self.results)
        steps = [_Step(each.operation, each.message) for each in fused]
        seen = {*self._operands, *self.results}
        for step, (_, message, own) in [*zip(steps, fused, strict=True)][::-1] * (len(steps) > 1):
            names = {*_names(message), *(dict(_made(own, message)) if own else message.results)}
            step.last_uses, seen = [*names - seen], seen | names
        return steps, fused[0].call if fused else None


def _made(call: Call, message: pb.Call) -> list[tuple[int, Any]]:
    return [pair for pair in zip(message.results, call.made, strict=True) if pair[1]]


def _names(message: pb.Call) -> list[int]:
    return [handle for each in message.arguments for handle in named_handles(each) if handle]


def _run(session: Scope, step: _Step, held: dict[int, Storage], call: Call | None) -> None:
    scope = session.naming(Handles(held))
    call = call or Call(scope, step.operation, step.message)
    values, step.moved_bytes = call.operands(), call.moved_bytes()
    if step.may_record and _can_be_recorded(scope, call, values):
        step.may_record, step.recorded = False, _record(scope, call, step.message, held, values)
        return
    step.may_record, results = False, zip(step.message.results, call.run(), strict=True)
    held |= {name: result for name, result in results if result}  # type: ignore[misc]


def _can_be_recorded(scope: Scope, call: Call, values: list[Any]) -> bool:
    operation = call.operation
    return (
        scope.backend.has_graphs
        and operation.primitives_only
        and (operation.fills_results or not call.made)
        and call.is_replayable()
        and all(
            type(x) is Resident or (type(x) is Literal and x.host().nbytes <= MAX_CONSTANT_BYTES)
            for x in values
        )
        and all(0 not in each.shape for each in (*values, *filter(None, call.made)))  # type: ignore[union-attr]
    )


def _record(
    scope: Scope, call: Call, message: pb.Call, held: dict[int, Storage], values: list[Any]
) -> _Recorded | None:
    made, scratch = _made(call, message), call.operation.scratch
    size_bytes = sum(nbytes(*each) for _, each in made) + (
        scratch(call.arguments) if scratch else 0
    )
    scope.memory.require(size_bytes)
    results = {name: scope.empty(*each) for name, each in made}
    names = [*{x.handle for x in values if type(x) is Resident}, *results]
    held |= results
    constants = [x.array for x in values if type(x) is Literal]
    places = [each and results[name] for name, each in zip(message.results, call.made, strict=True)]
    arrays = [held[name].whole() for name in names] + constants
    repeat = scope.backend.primitives.record(lambda: call.run(places), arrays)
    written = [*{each.handle for each in call.written}]
    return repeat and _Recorded(repeat, names, constants, made, written, size_bytes)


def _repeat(scope: Scope, recorded: _Recorded, held: dict[int, Storage]) -> None:
    repeat, names, constants, made, written, size_bytes = recorded
    if size_bytes:
        scope.memory.require(size_bytes)
    for name, (shape, dtype) in made:
        held[name] = scope.empty(shape, dtype)
    repeat([held[name].whole() for name in names] + constants)
    for name in written:
        held[name].version += 1
