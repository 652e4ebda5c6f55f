"""A plan: a list of calls that is checked once, has its memory placed, and runs many times.

It is cut into segments of a few milliseconds, between which other sessions get their turns.
Replayable calls run one by one at first, which compiles their kernels. The second run captures each
segment of them, on a GPU as one graph, and later runs replay it. Any other call is a segment of its
own. One that takes an object is checked again in each run, since objects change.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from seqwire._shared.operations import Operation
from seqwire._shared.operations.table import Arguments, Made
from seqwire._shared.slices import pause
from seqwire._shared.typed_commands import to_call
from seqwire.errors import SeqwireError
from seqwire.v1 import call_pb2 as pb
from seqwire.v1.optimizer_pb2 import OptimizerStep
from seqwire_server.backends import Replay
from seqwire_server.objects.handles import Handles
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource, Storage
from seqwire_server.plans.arguments import named_handles, operation_of
from seqwire_server.plans.call import Call, pause_after
from seqwire_server.plans.placement import share_buffers, take_buffers

MAX_SEGMENT_CALLS = 1000
FLOPS_PER_BYTE = 16  # About what a device computes while it moves a byte.

_NO_MESSAGE = pb.Call()


@dataclass
class _Step:
    operation: Operation
    message: pb.Call
    call: Call | None  # None if it takes an object.
    holds_inputs: bool  # As a forward pass does in training.
    places: list[Storage | None] = field(default_factory=list)
    last_uses: list[int] = field(default_factory=list)  # Results that are dropped after it.


@dataclass
class _Segment:
    replayable: bool
    steps: list[_Step] = field(default_factory=list)
    cost_bytes: int = 0
    written: set[Storage] = field(default_factory=set)
    has_run: bool = False
    replay: Replay | None = None


class _Expected(Resource):
    """Stands for an object that a call will make, while later calls are checked."""

    def __init__(self, made: Made) -> None:
        self.noun, self.settings = made


class Plan:
    def __init__(self, session: Scope, pinned: Mapping[int, Resource]) -> None:
        """`pinned` has what the calls name, apart from their own results."""
        self._handles = Handles(pinned)
        self._scope = Scope(session.backend, self._handles, session.memory)
        self._segments: list[_Segment] = []
        self._buffers = session.buffers
        self._kept: list[object] = []  # Buffers, and charges.

    def build(self, messages: Sequence[pb.Call], kept: Collection[int]) -> Iterator[None]:
        """Check the calls and place their results, of which those in `kept` outlive each run."""
        steps: list[_Step] = []
        users: dict[int, list[int]] = {}  # For each result, the steps that make and read it.
        for number, message in enumerate(messages):
            for handle in (h for each in message.arguments for h in named_handles(each)):
                users.get(handle, []).append(number)
            step, results = self._check(message)
            users |= {handle: [number] for handle in results}
            steps.append(step)
            yield None
        self._place(steps, users, kept)
        for step in steps:
            self._append(step)

    def add(self, operation: Operation, arguments: Arguments, places: list[Storage | None]) -> None:
        """In the place of `build`: a call whose tensors all have their memory. An object that it
        takes must not change."""
        call = Call(self._scope, operation, arguments)
        self._append(_Step(operation, _NO_MESSAGE, call, False, places))

    def run(self, session: Scope, changes: Mapping[int, OptimizerStep]) -> Iterator[None]:
        """`changes` has new steps for some optimisers, by their handles."""
        self._scope.random, self._scope.early = session.random, session.early
        for segment in self._segments:
            if segment.replayable and segment.has_run:
                self._replay(segment)
            else:
                _execute(self._scope, segment.steps, changes)
                segment.has_run = True
            pause_after(self._scope, segment.cost_bytes, least_bytes=0)
            yield None

    def result(self, handle: int) -> Resource | None:
        return self._handles.find(handle)

    def _check(self, message: pb.Call) -> tuple[_Step, list[int]]:
        operation = (call := Call.checked(self._scope, message)).operation
        for handle, made in (results := [*zip(message.results, call.made, strict=True)]):
            if handle and made:
                stand_in = _Expected(made) if isinstance(made, Made) else Storage(*made)
                self._handles.bind(handle, stand_in)
        step = _Step(
            operation,
            message,
            None if operation.takes_objects else call,
            bool(call.arguments.get("training")),
        )
        return step, [handle for handle, made in results if handle and made]

    def _place(
        self, steps: list[_Step], users: dict[int, list[int]], kept: Collection[int]
    ) -> None:
        backend, memory = self._scope.backend, self._scope.memory
        own: list[Storage] = []
        sharing: dict[Storage, tuple[int, int, int]] = {}
        for handle, numbers in users.items():
            result, fixed = self._handles.find(handle), [bool(steps[n].call) for n in numbers]
            if not isinstance(result, Storage) or not (any(fixed) or handle in kept):
                self._handles.free([handle])  # Each run makes it anew.
                if handle not in kept:
                    steps[numbers[-1]].last_uses.append(handle)
            elif handle in kept or any(steps[number].holds_inputs for number in numbers[1:]):
                own.append(result)
            else:
                sharing[result] = result.nbytes, numbers[0], numbers[-1]
        chosen, sizes = share_buffers(sharing.values())
        memory.require(sum(each.nbytes for each in own))
        for each in own:
            each.place(backend.empty(each.shape, each.dtype), memory.charge(each.nbytes))
        buffers = take_buffers(self._scope, self._buffers, sizes)
        self._kept += buffers
        for each, buffer in zip(sharing, chosen, strict=True):
            each.place(backend.reinterpret(buffers[buffer].array, each.shape, each.dtype), None)
        for step in steps:
            step.places = [self._handles.find(each) for each in step.message.results]  # type: ignore[misc]

    def _append(self, step: _Step) -> None:
        call, last = step.call, self._segments[-1] if self._segments else None
        replayable = call is not None and call.is_replayable()
        if not (
            replayable
            and last
            and last.replayable
            and len(last.steps) < MAX_SEGMENT_CALLS
            and last.cost_bytes < self._scope.backend.segment_bytes
        ):
            self._segments.append(last := _Segment(replayable))
        last.steps.append(step)
        if call is not None:
            last.written |= {*filter(None, step.places), *(each.storage for each in call.written)}
            last.cost_bytes += _cost_bytes(call)

    def _replay(self, segment: _Segment) -> None:
        if segment.replay is None:
            segment.replay = self._scope.backend.capture(
                partial(_execute, self._scope, segment.steps, {})
            )
            self._kept.append(self._scope.memory.charge(segment.replay.size_bytes))
        segment.replay.run()
        for storage in segment.written:
            storage.version += 1


def _execute(scope: Scope, steps: list[_Step], changes: Mapping[int, OptimizerStep]) -> None:
    for step in steps:
        pause()
        try:
            if step.call is not None:
                step.call.run(step.places)
                continue
            message = step.message
            if step.operation.label == "optimizer_step":
                [optimizer] = (
                    each.object for each in message.arguments if each.name == "optimizer"
                )
                message = (
                    to_call("optimizer_step", changes[optimizer])
                    if optimizer in changes
                    else message
                )
            results = Call(scope, operation_of(message), message).run(step.places)
        except SeqwireError as error:
            error.operation = step.operation.label
            raise
        scope.handles.bind_results(step.message.results, results)
        scope.handles.free(step.last_uses)


def _cost_bytes(call: Call) -> int:
    """The bytes that it moves, or as many as take the time of its arithmetic."""
    flops = call.operation.flops
    arithmetic = flops(call.arguments | {"sizes": call.sizes}) // FLOPS_PER_BYTE if flops else 0
    return call.moved_bytes() + arithmetic
