"""One client's commands, in order, and what happens when one fails."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from seqwire._shared.wire import RESPONSE_BYTES, encode_error
from seqwire.errors import OutOfMemoryError, SeqwireError, UnsupportedError
from seqwire.v1 import compute_pb2 as pb
from seqwire_server.backends import Backend
from seqwire_server.commands import HANDLERS, Answer, Handler, calls
from seqwire_server.objects.handles import Handles
from seqwire_server.objects.memory import Account
from seqwire_server.objects.scope import Scope
from seqwire_server.onnx import Model
from seqwire_server.plans.steps import LateError, Step
from seqwire_server.sessions.person import Person
from seqwire_server.sessions.profile import Profiler

log = logging.getLogger(__name__)

_NEVER_SKIPPED = ("free", "acknowledge")
# These leave a training step's calls waiting, or see to them themselves.
_WITHIN_A_STEP = frozenset(["free", "upload", "upload_chunk", *calls.NAMES])


class Session:
    """Its work runs on the device's thread alone."""

    def __init__(
        self,
        backend: Backend,
        memory: Account,
        info: Callable[[], pb.ServerInfo],
        find_model: Callable[[str], Model | None] = lambda _: None,
    ) -> None:
        self.memory = memory
        self.person = Person("", memory)
        self.closed = False
        self._info = info
        self._handles = Handles()
        self._scope = Scope(backend, self._handles, memory)
        self._step = self._scope.step = Step(self._scope)
        self._scope.find_model, memory.reclaim = find_model, self._reclaim
        self._is_shared = False
        self._failed_id: int | None = None
        self._deadline = 0.0
        # What is left of the present batch. It yields answers, and None once past the deadline.
        # Nothing else may keep it: paused within a read, it holds a tensor.
        self._work: Iterator[Answer | None] = iter(())
        self._answers: list[Answer] = []
        self._profiler: Profiler | None = None
        self._plain_handlers: dict[str | None, Handler] = {
            None: _unknown,
            "free": self._free,
            "acknowledge": self._acknowledge,
            "sync": _sync,
            "get_session_info": self._get_session_info,
            "start_profile": self._start_profile,
            "stop_profile": self._stop_profile,
        }
        self._plain_handlers.update(HANDLERS.items())
        self._handlers = self._plain_handlers

    def begin(self, commands: Sequence[pb.Command], tail: memoryview | None = None) -> None:
        """Take a batch. `tail` is the data of its last command, if that came apart from it."""
        if tail is None:
            self._work = self._run(commands[:])  # A list is quicker to walk.
        else:
            self._work = itertools.chain(self._run(commands[:-1]), self._run(commands[-1:], tail))

    def advance(self, seconds: float, is_shared: bool = False) -> tuple[list[Answer], bool]:
        """Work for about that long, and if the device `is_shared`, for one graph at most. Return
        answers, which fit one message, and whether the batch is done."""
        self._deadline, self._is_shared = time.monotonic() + seconds, is_shared
        size = 0
        for answer in self._work:
            if answer is None:
                return self.take_answers(), False
            self._answers.append(answer)
            if (size := size + answer.size_bytes) >= RESPONSE_BYTES:
                return self.take_answers(), False
        return self.take_answers(), True

    def take_answers(self) -> list[Answer]:
        """Those so far. They need not wait for a later operation that has paused."""
        answers, self._answers = self._answers, []
        return answers

    def rest(self) -> None:
        """Give back the memory that only speeds up training."""
        self._step.cache.release()

    def give_way(self) -> bool:
        """The same, for lack of memory. Return whether it had any."""
        return self._step.cache.give_way()

    @property
    def wants_graphs(self) -> bool:
        """Whether what it allocates now is only for speed."""
        return self._step.cache.is_busy

    def close(self) -> None:
        self.closed = True
        self._work = iter(())  # On Python 3.12.3, a generator's `close` would keep its locals.
        self._handles.clear()
        self._scope.served.clear()
        self._step.close()
        self.memory.reclaim = self._scope.step = None
        self._handlers = self._plain_handlers = {}  # They refer to this session.

    def _reclaim(self) -> bool:
        return self._step.reclaim() or any(each.drop_plans() for each in self._scope.runners)

    def _run(self, commands: Iterable[pb.Command], *tail: memoryview) -> Iterator[Answer | None]:
        step = self._step
        for command in commands:
            if time.monotonic() > self._deadline:
                yield None
            name = command.WhichOneof("operation")
            if self._failed_id is not None and name not in _NEVER_SKIPPED:
                continue
            try:
                if step.calls and name not in _WITHIN_A_STEP:
                    step.launch()
                step.command_id = command.id
                answers = self._handlers[name](self._scope, name and getattr(command, name), *tail)
                for answer in answers or ():
                    if answer is not None:
                        answer.reply.command_id = command.id
                        yield answer
                    elif (
                        self._is_shared and name in calls.NAMES
                    ) or time.monotonic() > self._deadline:
                        yield None
                continue
            except Exception as error:
                reply = self._failure(error, command.id, name or "")
            self._failed_id = reply.command_id
            yield Answer(reply)

    def _failure(self, error: BaseException, command_id: int, name: str) -> pb.Reply:
        """The first failure, which may be that of a call that had waited."""
        try:
            self._step.launch()
        except LateError as earlier:
            return self._failure(earlier, command_id, name)
        if isinstance(error, LateError):
            command_id, name = error.command_id, error.label
            error = error.__cause__ or error
        self._scope.backend.check()  # If the device has failed, the session ends.
        return pb.Reply(command_id=command_id, failure=encode_error(explain(error, name), name))

    def _free(self, _: Scope, command: pb.Free) -> None:
        self._handles.free(command.handles[:])
        self._step.cache.release_if_stale()

    def _acknowledge(self, _: Scope, command: pb.Acknowledge) -> None:
        if command.command_id == self._failed_id:
            self._failed_id = None

    def _get_session_info(self, *_: object) -> list[Answer]:
        info = pb.SessionInfo(
            server=self._info(),
            session_bytes=self.memory.used_bytes,
            step_graphs=len(self._step.cache.graphs),
            replayed_steps=self._step.cache.replays,
        )
        return [Answer(pb.Reply(session_info=info))]

    def _start_profile(self, scope: Scope, _: object) -> None:
        self._step.is_timed = True
        profiler = self._profiler = Profiler(scope.backend)
        self._handlers = {
            name: profiler.watch(name, handler) if name in (*HANDLERS, "sync") else handler
            for name, handler in self._plain_handlers.items()
        }

    def _stop_profile(self, scope: Scope, _: object) -> list[Answer]:
        profile = (self._profiler or Profiler(scope.backend)).report()
        self._profiler, self._handlers, self._step.is_timed = None, self._plain_handlers, False
        return [Answer(pb.Reply(profile=profile), size_bytes=profile.ByteSize() + 32)]


def _sync(scope: Scope, _: pb.Sync) -> list[Answer]:
    return [Answer(pb.Reply(synced=pb.Synced()), scope.backend.fence())]


def _unknown(*_: object) -> None:
    raise UnsupportedError("this server does not know the command; is it an older version?")


def explain(error: BaseException, name: str | None) -> SeqwireError:
    if isinstance(error, SeqwireError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemoryError(f"out of memory: {error}")
    log.error("%s failed", name, exc_info=error)
    return SeqwireError("a fault in the server; see its log")
