"""Recorded programs.

A program is cut into segments. One whose commands make the same launches whatever their tensors
hold is checked in the first run, captured in the second, and from then on only replayed. The other
commands depend on lengths, labels, indexes, random draws or settings, and run as they always do.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from seqwire._shared.rules import programs
from seqwire._shared.rules.checks import invalid
from seqwire.errors import SeqwireError
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1.optimizer_pb2 import OptimizerStep
from seqwire_server.ops import matrices
from seqwire_server.ops.handler import HANDLERS, handler
from seqwire_server.ops.program_handles import ProgramHandles, Unmade, named_handles
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resource, Storage

_FIXED = ("zeros", "copy", "cast", "arithmetic")
_MAX_SEGMENT = 1000  # Commands. Other sessions get their turns between segments.
_STEP_BYTES = 2048  # About what a step takes of the host's memory, beyond its command.


@dataclass
class _Step:
    name: str
    message: Any
    handles: set[int]
    results: set[int]  # Those of its handles that it makes.
    fixed: bool
    last_uses: list[int] = field(default_factory=list)  # Results that are dropped after it.


@dataclass
class _Segment:
    steps: list[_Step]
    written: list[Storage] | None = None  # Known once it has run.
    replay: Callable[[], None] | None = None
    kept: object = None


class Program(Resource):
    noun = "a program"

    def __init__(self, scope: Scope) -> None:
        self._handles = ProgramHandles(scope.backend)
        self._scope = Scope(scope.backend, self._handles, scope.memory)
        self._steps: list[_Step] = []
        self._size_bytes = 0
        self._charges: list[object] = []
        self._unmade = Unmade()
        self._shown: dict[int, Resource] = {}  # What each result's handle names in the session.
        self._segments: list[_Segment] | None = None
        self.finished = False

    def __len__(self) -> int:
        return len(self._steps)

    def record(self, session: Scope, command: pb.Command) -> None:
        name = programs.check_recordable(command.WhichOneof("operation"))
        encoded = command.SerializeToString()
        programs.check_size(len(self) + 1, self._size_bytes + len(encoded))
        message = getattr(pb.Command.FromString(encoded), name)  # A copy, apart from its batch.
        named = list(named_handles(message))
        results = [each for each in named if each[0].startswith("result")]
        session.handles.check_new(results)
        pinned = {
            handle: self._pin(session, argument, handle)
            for argument, handle in named
            if not argument.startswith("result") and not self._makes(session, handle)
        }
        for argument, handle in results:
            if handle in self._shown or handle in self._handles.held:
                raise invalid(argument, f"handle {handle}", "one that this program has not used")
        fixed = matrices.is_fixed(message) if name == "matrix_call" else name in _FIXED
        fixed &= not (name == "copy" and message.resets)  # A replay would count as a write.
        self._charges.append(session.memory.charge_program(len(encoded) + _STEP_BYTES))

        self._handles.held |= pinned
        for _, handle in results:
            self._shown[handle] = self._unmade
            session.handles.bind(handle, self._unmade)
        handles, made = ({handle for _, handle in each} for each in (named, results))
        self._steps.append(_Step(name, message, handles, made, fixed))
        self._size_bytes += len(encoded)

    def run(self, session: Scope, settings: Mapping[int, OptimizerStep]) -> Iterator[None]:
        if self._segments is None:
            self._segments = self._plan(session)
        self._scope.random, self._scope.early = session.random, session.early
        try:
            for segment in self._segments:
                self._run(segment, settings)
                yield None
        except Exception:
            self._show(session, {})
            raise
        self._show(session, self._handles.held)

    def _makes(self, session: Scope, handle: int) -> bool:
        return handle in self._shown and session.handles.find(handle) is self._unmade

    def _pin(self, session: Scope, argument: str, handle: int) -> Resource:
        resource = session.handles.get(argument, handle, Resource)
        if isinstance(resource, Unmade | Program):
            raise invalid(argument, f"handle {handle}, {resource.noun}", "something that exists")
        if handle in self._shown or self._handles.held.get(handle, resource) is not resource:
            raise invalid(argument, f"handle {handle}", "one that keeps its meaning in a program")
        return resource

    def _plan(self, session: Scope) -> list[_Segment]:
        segments = []
        for fixed, alike in groupby(self._steps, lambda step: step.fixed):
            steps, most = list(alike), _MAX_SEGMENT if fixed else 1
            segments += [_Segment(steps[at : at + most]) for at in range(0, len(steps), most)]
        uses: dict[int, list[tuple[int, _Step]]] = {handle: [] for handle in self._shown}
        for number, segment in enumerate(segments):
            for step in segment.steps:
                for handle in step.handles & uses.keys():
                    uses[handle].append((number, step))
        for handle, users in uses.items():
            crosses = users[0][0] != users[-1][0] and any(step.fixed for _, step in users)
            if crosses or self._makes(session, handle):
                self._handles.lasting.add(handle)
            else:
                users[-1][1].last_uses.append(handle)
                del self._shown[handle]
        return segments

    def _run(self, segment: _Segment, settings: Mapping[int, OptimizerStep]) -> None:
        work = partial(_execute, self._scope, self._handles, segment.steps, settings)
        if not segment.steps[0].fixed:
            work()
        elif segment.written is None:
            before = {each: each.version for each in self._storages(segment)}
            work()
            after = self._storages(segment)
            results = {self._handles.find(h) for step in segment.steps for h in step.results}
            segment.written = [s for s in after if s in results or before[s] != s.version]
        else:
            if segment.replay is None:
                replay = self._scope.backend.capture(work)
                segment.kept = replay.kept, self._scope.memory.charge(replay.size_bytes)
                segment.replay = replay.run
            segment.replay()
            for storage in segment.written:
                storage.version += 1

    def _storages(self, segment: _Segment) -> set[Storage]:
        held = (self._handles.find(handle) for step in segment.steps for handle in step.handles)
        return {each for each in held if isinstance(each, Storage)}

    def _show(self, session: Scope, made: Mapping[int, Resource]) -> None:
        """Give the results to those of their handles that the client has not freed."""
        for handle, shown in list(self._shown.items()):
            if session.handles.find(handle) is shown:
                self._shown[handle] = made.get(handle, self._unmade)
                session.handles.bind(handle, self._shown[handle])
            else:
                del self._shown[handle]


def _execute(
    scope: Scope, handles: ProgramHandles, steps: list[_Step], settings: Mapping[int, OptimizerStep]
) -> None:
    for step in steps:
        message = step.message
        if step.name == "optimizer_step" and message.optimizer in settings:
            message = settings[message.optimizer]
            message.result_norm = step.message.result_norm
        try:
            HANDLERS[step.name](scope, message)
        except SeqwireError as error:
            error.operation = error.operation or step.name
            raise
        for handle in step.last_uses:
            handles.held.pop(handle, None)


@handler
def create_program(scope: Scope, command: pb.CreateProgram) -> None:
    scope.check_results(command, "result")
    scope.handles.bind(command.result, Program(scope))


@handler
def record(scope: Scope, command: pb.Record) -> None:
    _program(scope, command, finished=False).record(scope, command.command)


@handler
def finish_program(scope: Scope, command: pb.FinishProgram) -> None:
    program = _program(scope, command, finished=False)
    if command.commands != len(program):
        expected = f"{len(program)}, the number that were recorded"
        raise invalid("commands", command.commands, expected, "FAILED_PRECONDITION")
    program.finished = True


@handler
def run_program(scope: Scope, command: pb.RunProgram) -> Iterator[None]:
    settings = {each.optimizer: each for each in command.optimizer_settings}
    return _program(scope, command, finished=True).run(scope, settings)


def _program(scope: Scope, command: Any, finished: bool) -> Program:
    program = scope.handles.get("program", command.program, Program)
    if program.finished != finished:
        states = ["still being recorded, or its recording failed", "finished"]
        expected = "a finished one" if finished else "one that is being recorded"
        raise invalid("program", states[program.finished], expected, "FAILED_PRECONDITION")
    return program
