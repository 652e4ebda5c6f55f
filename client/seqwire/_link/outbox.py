"""The queue of commands that wait to be sent."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from queue import Empty, SimpleQueue

from seqwire._framing import header, integer_tag, varint
from seqwire._wire import BATCH_BYTES, REVISION
from seqwire.v1.compute_pb2 import Command, Free, Hello, SessionRequest

LINGER_SECONDS = 0.001  # How long a command that nobody waits for may wait for company.
MAX_FREES = 10_000  # In one command.

_BATCH_NUMBER = integer_tag(SessionRequest.BATCH_NUMBER_FIELD_NUMBER)
_COMMANDS = SessionRequest.COMMANDS_FIELD_NUMBER
_ID = integer_tag(Command.ID_FIELD_NUMBER)


class Outbox:
    """Takes commands from any thread, and gives them in batches to gRPC's sending thread.

    Commands gather in the open batch until it is sealed: numbered, and joined into a request.
    """

    def __init__(self) -> None:
        self.sent_bytes = 0
        self._lock = threading.Lock()
        self._room = threading.Condition(self._lock)
        self._open: list[bytes | memoryview] = []
        self._open_bytes = 0
        self._sealed: deque[bytes] = deque()
        self._number = 1
        self._urgent = self._asleep = self._ended = self._abandoned = False
        # A finaliser can interrupt any code, even while that holds the lock. These two need none.
        self._frees: deque[int] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()

    def wait_for_room(self) -> None:
        """Hold a caller back until the sender has taken what is sealed.

        That bounds the queue, and leaves the interpreter to the sender, so that a tensor's first
        chunk is on its way while the next is cut.
        """
        if self._sealed:
            self._ring()  # Ctrl-C may have kept `put` from it.
            with self._room:
                self._room.wait_for(lambda: self._abandoned or not self._sealed)

    def put(
        self, command: bytes, number: int, tail: memoryview | None = None, hurry: bool = False
    ) -> None:
        """Queue a command under that id. Its `tail`, if any, is copied before this returns."""
        with self._lock:
            if self._frees:
                self._add_frees()
            self._add(_ID + varint(number) + command, tail)
            if not self._urgent and (hurry or self._sealed):
                self._urgent = True
                self._ring()
            elif self._asleep:
                self._ring()

    def free(self, handle: int) -> None:
        """Safe in a finaliser."""
        self._frees.append(handle)
        if self._asleep:
            self._ring()

    def end(self) -> None:
        """End the stream after what is queued. Safe in a finaliser."""
        self._ended = True
        self._ring()

    def abandon(self) -> None:
        """The stream is gone: release every thread that waits here."""
        self.end()
        with self._room:
            self._abandoned = True
            self._room.notify_all()

    def requests(self) -> Iterator[bytes]:
        yield SessionRequest(hello=Hello(revision=REVISION)).SerializeToString()
        while True:
            self._sleep()
            if not (self._urgent or self._ended):
                with contextlib.suppress(Empty):
                    self._bell.get(timeout=LINGER_SECONDS)
            ended = self._ended
            if request := self._take():
                self.sent_bytes += len(request)
                yield request
            elif ended:
                return

    def _add(self, command: bytes, tail: memoryview | None = None) -> None:
        if tail is not None:
            self._open += header(_COMMANDS, len(command) + len(tail)), command, tail
            self._seal()
            return
        self._open += header(_COMMANDS, len(command)), command
        self._open_bytes += len(command)
        if self._open_bytes >= BATCH_BYTES:
            self._seal()

    def _add_frees(self) -> None:
        while count := min(len(self._frees), MAX_FREES):
            handles = b"".join([varint(self._frees.popleft()) for _ in range(count)])
            free = header(Free.HANDLES_FIELD_NUMBER, len(handles)) + handles
            self._add(header(Command.FREE_FIELD_NUMBER, len(free)) + free)

    def _seal(self) -> None:
        request = b"".join([_BATCH_NUMBER, varint(self._number), *self._open])
        # Only now, since Ctrl-C during the join must not leave a gap in the numbers.
        self._open, self._open_bytes, self._number = [], 0, self._number + 1
        self._sealed.append(request)

    def _take(self) -> bytes:
        with self._lock:
            while not self._bell.empty():
                self._bell.get()
            self._add_frees()
            if self._open and not self._sealed:
                self._seal()
            request = self._sealed.popleft() if self._sealed else b""
            self._urgent = bool(self._sealed or self._open)
            self._room.notify_all()
            return request

    def _sleep(self) -> None:
        """Wait until there is something to do."""
        self._asleep = True
        if not (self._open or self._sealed or self._frees or self._ended):
            self._bell.get()
        self._asleep = False

    def _ring(self) -> None:
        self._asleep = False
        self._bell.put(None)
