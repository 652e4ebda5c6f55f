"""Recorded programs: calls that the server keeps, and runs as a plan."""

from collections.abc import Iterator
from typing import Any

from seqwire._shared import programs
from seqwire._shared.checks import invalid
from seqwire._shared.typed_commands import to_call
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1.call_pb2 import Call
from seqwire.v1.optimizer_pb2 import OptimizerStep
from seqwire_server.commands.handler import handler
from seqwire_server.objects.optimizers import Optimizer
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource
from seqwire_server.plans.arguments import named_handles, operation_of
from seqwire_server.plans.plan import Plan


class Unmade(Resource):
    """Stands for a result in the session's table, until a run has made it."""

    noun = "a result of a program that has not run, or whose last run failed"


class Program(Resource):
    noun = "a program"

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.finished = False
        self._pinned: dict[int, Resource] = {}
        self._unset: dict[int, OptimizerStep] = {}  # Steps whose settings each run must bring.
        self._size_bytes = 0
        self._charges: list[object] = []
        self._unmade = Unmade()
        self._shown: dict[int, Resource] = {}  # What each result's handle names in the session.
        self._plan: Plan | None = None

    def record(self, session: Scope, command: pb.Command) -> None:
        name = programs.check_recordable(command.WhichOneof("operation"))
        encoded = command.SerializeToString()
        programs.check_size(len(self.calls) + 1, self._size_bytes + len(encoded))
        typed = getattr(pb.Command.FromString(encoded), name)  # A copy, apart from its batch.
        if name == "optimizer_step" and not typed.WhichOneof("settings"):
            optimizer = session.handles.get("optimizer", typed.optimizer, Optimizer)
            getattr(typed, optimizer.settings).SetInParent()
            self._unset[typed.optimizer] = OptimizerStep(optimizer=typed.optimizer)
        operation_of(call := to_call(name, typed))
        results = [handle for handle in call.results if handle]
        session.handles.check_new(("result", handle) for handle in results)
        pinned = {
            handle: self._pin(session, argument.name, handle)
            for argument in call.arguments
            for handle in named_handles(argument)
            if not self._makes(session, handle)
        }
        for handle in results:
            if handle in self._shown or handle in self._pinned:
                raise invalid("result", f"handle {handle}", "one that this program has not used")
        listed = sum(len(a.tensors.operands) + len(a.references.matrices) for a in call.arguments)
        size_bytes = programs.host_bytes(len(encoded), 1, listed)
        self._charges.append(session.memory.charge_program(size_bytes))
        self._pinned |= pinned
        for handle in results:
            self._shown[handle] = self._unmade
            session.handles.bind(handle, self._unmade)
        self.calls.append(call)
        self._size_bytes += len(encoded)

    def run(self, session: Scope, changes: dict[int, OptimizerStep]) -> Iterator[None]:
        try:
            if (plan := self._plan) is None:
                plan = Plan(session, self._pinned)
                yield from plan.build(
                    self.calls, {h for h in self._shown if self._makes(session, h)}
                )
                self._plan = plan
            yield from plan.run(session, self._unset | changes)
        except Exception:
            self._show(session, None)
            raise
        self._show(session, plan)

    def _makes(self, session: Scope, handle: int) -> bool:
        return handle in self._shown and session.handles.find(handle) is self._unmade

    def _pin(self, session: Scope, argument: str, handle: int) -> Resource:
        resource = session.handles.get(argument, handle, Resource)
        if isinstance(resource, Unmade | Program):
            raise invalid(argument, f"handle {handle}, {resource.noun}", "something that exists")
        if handle in self._shown or self._pinned.get(handle, resource) is not resource:
            raise invalid(argument, f"handle {handle}", "one that keeps its meaning in a program")
        return resource

    def _show(self, session: Scope, plan: Plan | None) -> None:
        """Give the results to those of their handles that the client has not freed."""
        for handle, shown in list(self._shown.items()):
            if session.handles.find(handle) is shown:
                self._shown[handle] = (plan and plan.result(handle)) or self._unmade
                session.handles.bind(handle, self._shown[handle])
            else:
                del self._shown[handle]


@handler
def create_program(scope: Scope, command: pb.CreateProgram) -> None:
    scope.check_result(command.result)
    scope.handles.bind(command.result, Program())


@handler
def record(scope: Scope, command: pb.Record) -> None:
    _program(scope, command, finished=False).record(scope, command.command)


@handler
def finish_program(scope: Scope, command: pb.FinishProgram) -> None:
    program = _program(scope, command, finished=False)
    if command.commands != len(program.calls):
        expected = f"{len(program.calls)}, the number that were recorded"
        raise invalid("commands", command.commands, expected, "FAILED_PRECONDITION")
    program.finished = True


@handler
def run_program(scope: Scope, command: pb.RunProgram) -> Iterator[None]:
    steps = {each.optimizer: each for each in command.optimizer_settings}
    return _program(scope, command, finished=True).run(scope, steps)


def _program(scope: Scope, command: Any, finished: bool) -> Program:
    program = scope.handles.get("program", command.program, Program)
    if program.finished != finished:
        states = ["still being recorded, or its recording failed", "finished"]
        expected = "a finished one" if finished else "one that is being recorded"
        raise invalid("program", states[program.finished], expected, "FAILED_PRECONDITION")
    return program
