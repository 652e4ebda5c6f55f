"""A session with a server, and the handles that live on it."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

import grpc

from seqwire._endpoint import Endpoint
from seqwire._link.connection import Connection
from seqwire._link.outbox import Outbox
from seqwire._link.pipeline import Answer, Collector, Pipeline, inherited
from seqwire._link.recorder import Recorder
from seqwire._link.waiting import Steps
from seqwire._wire import keep_chunks_on_the_heap
from seqwire.errors import SessionLostError, UnavailableError
from seqwire.v1.compute_pb2 import Command, Reply, Sync

CLOSE_SECONDS = 10.0  # How long `close` lets the server finish what is queued.
INTERRUPTED_SECONDS = 0.5  # The same after Ctrl-C, which is enough for a server that is idle.

_T = TypeVar("_T")


class Traffic(NamedTuple):
    """A link's totals so far. Every command that asks for a reply counts as a round trip."""

    sent_bytes: int
    received_bytes: int
    round_trips: int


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
        keep_chunks_on_the_heap()
        self.address = endpoint.address
        self.endpoint = endpoint
        self.for_asyncio = False
        self.who: Callable[[], object] = threading.get_ident  # Names the present caller.
        self.outbox = Outbox()
        self._pipeline = Pipeline(self.outbox)
        self._handles = itertools.count(1)
        self._pid = os.getpid()
        self.profiling = False
        self._channel: grpc.Channel | None = None
        self._opening = threading.Lock()
        self.recorders: dict[object, Recorder] = {}  # By who records.
        self.encoded_calls: dict[object, Any] = {}  # Matrix calls that were checked before.
        self._connection = Connection(endpoint, self.outbox, self._pipeline)
        self._connection.start()
        weakref.finalize(self, self.outbox.end)
        try:
            self._connection.opened.result(timeout)
        except TimeoutError:
            self._connection.close(0)
            raise UnavailableError("no answer") from None

    @property
    def traffic(self) -> Traffic:
        received = self._connection.received_bytes
        return Traffic(self.outbox.sent_bytes, received, self._pipeline.round_trips)

    @property
    def recorder(self) -> Recorder | None:
        """What records this thread's commands, if anything does."""
        return self.recorders.get(self.who())

    def serve_asyncio(self, who: Callable[[], object]) -> None:
        """Have methods that wait return awaitables, and treat tasks as threads otherwise are."""
        self.for_asyncio, self.who = True, who
        self._pipeline.serve_tasks(who)

    def new_handle(self) -> "Handle":
        return Handle(self, next(self._handles))

    def send(self, command: Command) -> None:
        """Queue a command that has no reply."""
        self._submit(command.SerializeToString())

    def send_encoded(self, command: bytes, tail: memoryview | None = None) -> None:
        """As `send`, for a serialised Command without its id. Its last bytes may come apart."""
        self._submit(command, None, tail)

    def request(self, command: Command, collect: Collector[_T]) -> Answer[_T]:
        """Send a command now, and return the future of what `collect` makes of its replies."""
        answer = self._pipeline.new_answer(collect)
        self._submit(command.SerializeToString(), answer)
        return answer

    def call(self, command: Command, collect: Collector[_T]) -> Steps[_T]:
        """As `request`, and wait for the result."""
        answer = self._pipeline.new_answer(collect)
        answer.private = True
        self._submit(command.SerializeToString(), answer)
        result: _T = yield answer
        return result

    def ask(self, command: Command) -> Steps[Reply]:
        """Send a command that has one reply, and wait for that."""
        return self.call(command, _itself)

    def post(self, command: Command) -> None:
        """Queue a command that has one reply, and ignore that. This never waits or raises."""
        if os.getpid() == self._pid:
            self._pipeline.post(command.SerializeToString(), _itself)

    def sync(self) -> Steps[None]:
        yield from self.ask(Command(sync=Sync()))

    def channel(self) -> grpc.Channel:
        """A connection for calls beside the session's own stream. It closes with the session."""
        self._check_process()
        with self._opening:
            if self._channel is None:
                channel = self._channel = self.endpoint.open_channel()
                self.after_end(channel.close)
        if self._connection.ended.done():
            raise SessionLostError("the session has ended")
        return self._channel

    def after_end(self, action: Callable[[], object]) -> None:
        """Run `action` once the session has ended. `close` waits for it."""
        self._connection.ended.add_done_callback(lambda _: action())

    def close(self, interrupted: bool = False) -> None:
        if os.getpid() != self._pid:
            return  # The session is the parent's.
        self._pipeline.refuse_more(SessionLostError("the session is closed"))
        self._connection.close(INTERRUPTED_SECONDS if interrupted else CLOSE_SECONDS)

    def _submit(
        self, command: bytes, answer: Answer[Any] | None = None, tail: memoryview | None = None
    ) -> None:
        """Every command but a free passes through here, on the thread that issued it."""
        self._check_process()
        if self.recorders and tail is None and (recorder := self.recorder):
            command = recorder.divert(command)
        self._pipeline.submit(command, answer, tail)

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise inherited()


def _itself(reply: Reply) -> Reply:
    return reply


class Handle(_OnServer):
    """The number of something on the server, which is freed when this object goes."""

    __slots__ = ("id", "link")

    def __init__(self, link: Link, number: int) -> None:
        self.link = link
        self.id = number

    def __del__(self) -> None:
        self.link.outbox.free(self.id)
