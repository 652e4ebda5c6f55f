"""A session with a server, and the handles that live on it."""

import functools
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import grpc

from seqwire._link.answers import Answer, Collector, Pending, inherited
from seqwire._link.connection import Connection
from seqwire._link.endpoint import Endpoint
from seqwire._link.outbox import Outbox
from seqwire._link.pipeline import Pipeline
from seqwire._link.recorder import Recorder
from seqwire._link.waiting import Steps, wait_for_future
from seqwire._shared.framing import varint
from seqwire.errors import SessionLostError, UnavailableError, UnsupportedError
from seqwire.v1.compute_pb2 import Command, Reply, Sync

CLOSE_SECONDS = 10.0  # How long `close` lets the server finish what is queued.
HURRIED_SECONDS = 0.5  # The same behind an exception. It is enough for a server that is idle.

_SYNC = Command(sync=Sync()).SerializeToString()

_T = TypeVar("_T")


class Traffic(NamedTuple):
    """A link's totals so far. Every command that asks for a reply counts as a round trip."""

    sent_bytes: int
    received_bytes: int
    round_trips: int


class LiveStream(Protocol):
    """A thread that carries some."""

    def abandon(self, why: str) -> None: ...
    def is_alive(self) -> bool: ...
    def join(self, timeout: float) -> None: ...


class _OnServer:
    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "what lives on a seqwire server cannot be pickled or deep-copied. Read a tensor with "
            "numpy() and a layer with state_dict(), or use seqwire.save"
        )


class Link(_OnServer):
    """An open session. It ends with `close`, or when nothing refers to it any longer."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.address = endpoint.address
        self.endpoint = endpoint
        self.for_asyncio = False
        self.who: Callable[[], object] = threading.get_ident  # Names the present caller.
        self.outbox = Outbox()
        self._pipeline = Pipeline(self.outbox)
        self.handle_numbers = itertools.count(1)
        self._pid = os.getpid()
        self.profiling = False
        self._channel: grpc.Channel | None = None
        self.streams: weakref.WeakSet[LiveStream] = weakref.WeakSet()  # On that channel.
        self.streams_lock = threading.RLock()
        self._opening = threading.Lock()
        self.recorders: dict[object, Recorder] = {}  # By who records.
        self.encoded_calls: dict[object, Any] = {}  # Calls that were checked before.
        self._connection = Connection(endpoint, self.outbox, self._pipeline)
        self._connection.start()
        weakref.finalize(self, self.outbox.end)
        if not wait_for_future(self._connection.opened, timeout):
            self._connection.close(0)
            raise UnavailableError("no answer")
        self._connection.opened.result()
        self.server = self._connection.server  # As it was when the session opened.
        self.revision: int = self._connection.server.revision  # The server's, of the protocol.

    @property
    def traffic(self) -> Traffic:
        received = self._connection.received_bytes
        return Traffic(self.outbox.sent_bytes, received, self._pipeline.round_trips)

    @property
    def is_ours(self) -> bool:
        """False in a forked child."""
        return os.getpid() == self._pid

    def require_revision(self, revision: int, need: str) -> None:
        if self.revision < revision:
            raise UnsupportedError(
                f"{need} needs a newer server than seqwire {self._connection.server.version}. "
                f"Upgrade the server at {self.address}"
            )

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """For a call that a proxy must bring to this session's server."""
        return self._connection.metadata

    @property
    def recorder(self) -> Recorder | None:
        """What records this thread's commands, if anything does."""
        return self.recorders.get(self.who()) if self.recorders else None

    def serve_asyncio(self, who: Callable[[], object]) -> None:
        """Have methods that wait return awaitables, and treat tasks as threads otherwise are."""
        self.for_asyncio, self.who = True, who
        self._pipeline.serve_tasks(who)

    def join_threads(self) -> None:
        """Treat all threads as one: a failure is raised once, in whichever reads first."""
        self._pipeline.join_threads()

    @property
    def last_id(self) -> int:
        return self._pipeline.last_id

    @property
    def skipped(self) -> list[range]:
        """For each failure so far, the ids of the commands that failed or were skipped."""
        return self._pipeline.skipped

    def take_failed_id(self) -> int | None:
        """That of the command whose failure has been raised since this was last called, if any."""
        failed_id, self._pipeline.failed_id = self._pipeline.failed_id, None
        return failed_id

    def new_handle(self) -> "Handle":
        return Handle(self)

    def send(self, command: Command) -> None:
        """Queue a command that has no reply."""
        self.send_encoded(command.SerializeToString())

    def send_encoded(
        self,
        command: bytes,
        tail: memoryview | None = None,
        answer: Pending[Any] | None = None,
        hurry: bool = False,
    ) -> None:
        """As `send`, for a serialised Command without its id. Its last bytes may come apart.

        Every command but a free passes through here, on the thread that issued it.
        """
        if os.getpid() != self._pid:
            raise inherited()
        if self.recorders and tail is None and (recorder := self.recorder):
            command = recorder.divert(command)
        self._pipeline.submit(command, answer, tail, hurry)

    def request(self, command: Command | bytes, collect: Collector[_T]) -> Answer[_T]:
        """Send a command now, and return the future of what `collect` makes of its replies."""
        answer = self._pipeline.new_answer(collect)
        self.send_encoded(_encoded(command), None, answer, hurry=True)
        return answer

    def call(self, command: Command | bytes, collect: Collector[_T]) -> Steps[_T]:
        """As `request`, and wait for the result."""
        answer = self._pipeline.new_private_answer(collect)
        self.send_encoded(_encoded(command), None, answer, hurry=True)
        result: _T = yield answer
        return result

    def call_all(self, requests: Sequence[tuple[bytes, Collector[_T]]]) -> Steps[list[_T]]:
        """As `call` for each, in one batch and with one wait."""
        answers = [self._pipeline.new_private_answer(collect) for _, collect in requests]
        for answer, (command, _) in zip(answers, requests, strict=True):
            self.send_encoded(command, None, answer, hurry=answer is answers[-1])
        results = []
        for answer in reversed(answers):  # Once the last has come, so have the others.
            results.append((yield answer))
        return results[::-1]

    def ask(self, command: Command | bytes) -> Steps[Reply]:
        """Send a command that has one reply, and wait for that."""
        return self.call(command, _itself)

    def post(self, command: Command) -> None:
        """Queue a command that has one reply, and ignore that. This never waits or raises."""
        if self.is_ours:
            self._pipeline.post(command.SerializeToString(), _itself)

    def sync(self) -> Steps[None]:
        yield from self.ask(_SYNC)

    def drain(self) -> Steps[None]:
        """As `sync`, unless all that could go wrong has been reported."""
        if self._pipeline.may_hide_failure():
            yield from self.sync()

    def channel(self) -> grpc.Channel:
        """A connection for calls beside the session's own stream. It closes with the session."""
        self.check_process()
        with self._opening:
            if self._channel is None:
                self._channel = self.endpoint.open_channel()
                closing = functools.partial(_close_channel, self._channel, self.streams)
                self._connection.ended.add_done_callback(closing)
        if self._connection.ended.done():
            raise SessionLostError("the session has ended")
        return self._channel

    def after_end(self, action: Callable[[], object]) -> None:
        """Run `action` once the session has ended. `close` waits for it."""
        self._connection.ended.add_done_callback(lambda _: action())

    def close(self, hurried: bool = False) -> None:
        if not self.is_ours:
            return  # The session is the parent's.
        self._pipeline.close()
        self._connection.close(HURRIED_SECONDS if hurried else CLOSE_SECONDS)

    def check_process(self) -> None:
        if not self.is_ours:
            raise inherited()


def _close_channel(
    channel: grpc.Channel, streams: "weakref.WeakSet[LiveStream]", why: Future[str]
) -> None:
    """Give its streams a moment to tell the server, which would keep them for a lease."""
    open_streams, deadline = list(streams), time.monotonic() + HURRIED_SECONDS
    for stream in open_streams:
        stream.abandon(why.result())
    for stream in open_streams:
        if stream.is_alive():
            stream.join(max(0, deadline - time.monotonic()))
    channel.close()


def _encoded(command: Command | bytes) -> bytes:
    return command if isinstance(command, bytes) else command.SerializeToString()


def _itself(reply: Reply) -> Reply:
    return reply


class Handle(_OnServer):
    """The number of something on the server, which is freed when this object goes.

    Its finaliser runs no Python code, in which a KeyboardInterrupt would be raised and then lost.
    """

    __slots__ = ("__del__", "encoded", "id", "link")

    def __init__(self, link: Link) -> None:
        self.link = link
        self.id = number = next(link.handle_numbers)
        self.encoded = encoded = varint(number)
        self.__del__ = functools.partial(link.outbox.free, encoded)
