"""The queue of commands that wait to be sent."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Iterator, Sized
from queue import Empty, SimpleQueue

from seqwire._link.waiting import wait_in_slices
from seqwire._shared.framing import BULK_BYTES, header, integer_tag, opening, varint
from seqwire._shared.receipts import Kept
from seqwire._shared.wire import BATCH_BYTES
from seqwire.v1.compute_pb2 import Command, Free, SessionRequest

LINGER_SECONDS = 0.001  # How long a command that nobody waits for may wait for company.
IDLE_SECONDS = 0.1  # How often an idle sender looks for handles to free.
MAX_SEALED_BYTES = 4 << 20  # A caller may be this far ahead of a busy sender.
MAX_FREE_BYTES = 2048  # Of the handles in one command.

_BATCH_NUMBER = integer_tag(SessionRequest.BATCH_NUMBER_FIELD_NUMBER)
_COMMANDS = SessionRequest.COMMANDS_FIELD_NUMBER
_CLOSE = SessionRequest(close=True).SerializeToString()
_CANCEL = SessionRequest(cancel=True).SerializeToString()
_ID = integer_tag(Command.ID_FIELD_NUMBER)


@functools.cache
def _before_frees(size: int) -> bytes:
    path = _COMMANDS, Command.FREE_FIELD_NUMBER, Free.HANDLES_FIELD_NUMBER
    return opening(path, (b"", b"", b""), size)


class Outbox:
    """Takes commands from any thread, and gives them in batches to gRPC's sending thread.

    Commands gather in the open batch until it is sealed: numbered, and joined into a request.
    A request that has been sent is kept until the server confirms it.

    Attributes:
        awaited: the commands whose replies have not come. The request that closes the session
            waits for those, since a closed session could not send them again after a cut.
        free: takes a handle as a varint. It runs no Python code, and so does not wake the sender.
        lock: guards the queue, and the pipeline's record of what is in it.
        sealed: the requests that the sender has yet to take. Without any, there is room.
    """

    def __init__(self) -> None:
        self.sent_bytes = 0
        self.linger_seconds = LINGER_SECONDS
        self.awaited: Sized = ()
        self.lock = threading.Lock()
        self._room = threading.Condition(self.lock)
        self._open: list[bytes | memoryview] = []
        self._open_bytes = 0
        self.sealed: deque[bytes] = deque()
        self._number = 1
        self._kept = Kept()
        # Confirmed chunks, each freed only when the next can take over its memory. Freed together,
        # their pages would go back to the system, and uploads would fall from 2.0 GB/s to 1.8.
        self._spent: deque[bytes] = deque(maxlen=8)
        self._receipt = 0  # To be sent.
        self._cancelling = False  # The same.
        self._stream = 0  # Counts interruptions.
        self._sending = threading.Lock()  # An old stream's thread may linger beside the new one's.
        self._exempt: int | None = None
        self._writing = False  # The sender is away with a request.
        self._hurried = False  # Somebody waits for a command in the open batch.
        self._urgent = self._asleep = self._ended = self._closed = self._abandoned = False
        # A finaliser can interrupt any code, even while that holds the lock. These two need none.
        self._frees: deque[bytes] = deque()
        self.free = self._frees.append
        self._bell: SimpleQueue[None] = SimpleQueue()

    def wait_for_room(self) -> None:
        """Hold a caller back while too much is sealed, or until an idle sender has set off.

        The second leaves the interpreter to the sender, so that a tensor's first chunk is on its
        way while the next is cut.
        """
        with self.lock:
            if not self._has_room() and threading.get_ident() != self._exempt:
                self._ring()  # Ctrl-C may have kept `put` from it.
                wait_in_slices(functools.partial(self._room.wait_for, self._has_room))

    def exempt_this_thread(self) -> None:
        """It brings the receipts that make room, so a callback on it must not wait for them."""
        self._exempt = threading.get_ident()

    def put(
        self, command: bytes, number: int, tail: memoryview | None = None, hurry: bool = False
    ) -> None:
        """Queue a command under that id, with the lock held. Its `tail`, if any, is copied before
        this returns."""
        if self._frees:
            self._add_frees()
        if hurry:
            self._hurried = True
        named = _ID + varint(number)
        if tail is not None:
            self._seal_with(named + command, tail)
        else:
            self._open += header(_COMMANDS, size := len(named) + len(command)), named, command
            self._open_bytes += size
            if self._open_bytes >= BATCH_BYTES:
                self._seal()
        if (hurry or self.sealed) and not self._urgent:
            self._urgent = True
            self._ring()
        elif self._asleep:
            self._ring()

    def end(self) -> None:
        """Close the session after what is queued. Safe in a finaliser."""
        self._ended = True
        self._ring()

    def cancel(self) -> None:
        """Have the server drop the session, ahead of all that is queued. Since revision 4."""
        self._cancelling = True
        self.end()

    def replies_have_come(self) -> None:
        if self._ended:
            self._ring()

    def abandon(self) -> None:
        """The session is gone: release every thread that waits here."""
        self.end()
        with self._room:
            self._abandoned = True
            self._room.notify_all()

    def confirm(self, batches: int) -> None:
        with self.lock:
            self._spent += (each for each in self._kept.confirm(batches) if len(each) > BULK_BYTES)
        self._ring()

    def send_receipt(self, responses: int) -> None:
        with self.lock:
            self._receipt = responses
        self._ring()

    def requests(self, batches: int = 0) -> Iterator[bytes]:
        """What to send on a new stream, to a server that has so many batches."""
        with self._sending, self.lock:
            self._kept.rewind(batches)
            self._receipt = 0
        return self._requests(self._stream)

    def interrupt(self) -> None:
        """End those requests."""
        self._stream += 1
        self._ring()

    def _requests(self, stream: int) -> Iterator[bytes]:
        while request := self._next(stream):
            self.sent_bytes += len(request)
            yield request
            self._writing = False

    def _next(self, stream: int) -> bytes | None:
        with self._sending:
            while stream == self._stream:
                if request := self._take(seal=self._urgent):
                    return request
                self._sleep(stream)
                if not (self._urgent or self._ended or self._receipt):
                    with contextlib.suppress(Empty):
                        self._bell.get(timeout=self.linger_seconds)
                if request := self._take(seal=True):
                    return request
        return None

    def _add_frees(self) -> None:
        frees = self._frees
        while frees:
            handles = frees.popleft()
            while frees and len(handles) < MAX_FREE_BYTES:
                handles += frees.popleft()
            self._open.append(command := _before_frees(len(handles)) + handles)
            self._open_bytes += len(command)
            if self._open_bytes >= BATCH_BYTES:
                self._seal()

    def _seal_with(self, command: bytes, tail: memoryview) -> None:
        if self._spent:
            self._spent.popleft()
        self._open += header(_COMMANDS, len(command) + len(tail)), command, tail
        self._seal()

    def _seal(self) -> None:
        request = b"".join([_BATCH_NUMBER, varint(self._number), *self._open])
        # Only now, since Ctrl-C during the join must not leave a gap in the numbers.
        self._open, self._open_bytes, self._number = [], 0, self._number + 1
        self._hurried = False
        self.sealed.append(request)

    def _take(self, seal: bool) -> bytes | None:
        with self.lock:
            if self._cancelling:
                self._cancelling, self._closed = False, True
                return _CANCEL
            if self._receipt:
                receipt, self._receipt = self._receipt, 0
                return SessionRequest(responses_received=receipt).SerializeToString()
            if request := self._kept.next_again():
                return request
            if not (seal and self._may_send()):
                return None
            while not self._bell.empty():
                self._bell.get()
            self._add_frees()
            if not self.sealed and self._may_close():
                self._open.append(_CLOSE)
                self._closed = True
            if not self.sealed and self._open:
                self._seal()
            if request := self.sealed.popleft() if self.sealed else None:
                self._kept.add(request)
            self._writing = request is not None
            self._urgent = self._hurried or bool(self.sealed)
            self._room.notify_all()
            return request

    def _has_room(self) -> bool:
        if self._abandoned or not self.sealed:
            return True
        return self._writing and sum(map(len, self.sealed)) < MAX_SEALED_BYTES

    def _may_close(self) -> bool:
        return self._ended and not self.awaited

    def _may_send(self) -> bool:
        return self._kept.has_room() and not self._closed

    def _sleep(self, stream: int) -> None:
        """Wait until there may be something to do."""
        self._asleep = True
        while stream == self._stream and not self._has_work():
            try:
                self._bell.get(timeout=IDLE_SECONDS)
            except Empty:
                continue
            break
        self._asleep = False

    def _has_work(self) -> bool:
        has_batch = self._open or self.sealed or self._frees or self._may_close()
        return bool((has_batch and self._may_send()) or self._receipt or self._cancelling)

    def _ring(self) -> None:
        self._asleep = False
        self._bell.put(None)
