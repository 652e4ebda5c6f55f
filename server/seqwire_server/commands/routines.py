"""Routines: calls that the server keeps, and runs on different tensors."""

from collections.abc import Iterator

from seqwire._shared import programs
from seqwire._shared.checks import integer, invalid
from seqwire.v1 import call_pb2 as pb
from seqwire_server.commands.handler import handler
from seqwire_server.objects.scope import Scope
from seqwire_server.plans.routine import Routine


@handler
def create_routine(scope: Scope, command: pb.CreateRoutine) -> None:
    scope.check_result(command.result)
    count = integer("len(calls)", len(command.calls), 0, programs.MAX_ROUTINE_CALLS)
    encoded, named = command.SerializeToString(), len(command.operands) + len(command.results)
    charge = scope.memory.charge_program(programs.host_bytes(len(encoded), count, named))
    own = pb.CreateRoutine.FromString(encoded)  # A copy, apart from its batch.
    scope.handles.bind(own.result, Routine(own.calls[:], own.operands[:], own.results[:], charge))


@handler
def run_routine(scope: Scope, command: pb.RunRoutine) -> Iterator[None]:
    routine, handles = scope.handles.get("routine", command.routine, Routine), command.results[:]
    if len(handles) != len(routine.results):
        raise invalid("len(results)", len(handles), str(len(routine.results)))
    if not scope.handles.are_new(handles):
        scope.handles.check_new([("results", handle) for handle in handles])
    scope.early.start()  # After a loss, PyTorch's backward pass is made of routines.
    results = yield from routine.run(
        scope, [scope.tensor("operands", h) for h in command.operands[:]]
    )
    scope.handles.bind_results(handles, results)
