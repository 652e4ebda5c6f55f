"""The queue of commands that wait to be sent."""

import itertools
import threading
from collections.abc import Iterator
from queue import SimpleQueue

from seqwire._wire import CHUNK_BYTES, REVISION
from seqwire.v1.compute_pb2 import Command, Free, Hello, SessionRequest

LINGER_SECONDS = 0.001  # How long a command that nobody waits for may wait for company.
MAX_QUEUED_BYTES = 16 << 20


def _encode(command: Command) -> bytes:
    # Encoded messages merge when joined, so a batch is its commands' bytes end to end.
    return SessionRequest(commands=[command]).SerializeToString()


class Outbox:
    """Takes commands from any thread, and gives them in batches to gRPC's sending thread."""

    def __init__(self) -> None:
        # An encoded command, a handle to free, or None for the end. A finaliser can interrupt
        # any code, even while that holds a lock, and SimpleQueue is made to be called from one.
        self._items: SimpleQueue[bytes | int | None] = SimpleQueue()
        self._hurry = threading.Event()
        self._room = threading.Condition()
        self._queued_bytes = 0
        self._abandoned = False

    def wait_for_room(self) -> None:
        """Hold back a caller who is faster than the network or the server."""
        if self._queued_bytes > MAX_QUEUED_BYTES:
            with self._room:
                self._room.wait_for(
                    lambda: self._abandoned or self._queued_bytes <= MAX_QUEUED_BYTES
                )

    def put(self, command: bytes, number: int, *, hurry: bool) -> None:
        numbered = Command.FromString(command)
        numbered.id = number
        encoded = _encode(numbered)
        with self._room:
            self._queued_bytes += len(encoded)
        self._items.put(encoded)
        if hurry or self._queued_bytes >= CHUNK_BYTES:
            self._hurry.set()

    def free(self, handle: int) -> None:
        """Safe in a finaliser."""
        self._items.put(handle)

    def end(self) -> None:
        """End the stream after what is queued. Safe in a finaliser."""
        self._items.put(None)

    def abandon(self) -> None:
        """The stream is gone: release every thread that waits here."""
        self.end()
        with self._room:
            self._abandoned = True
            self._room.notify_all()

    def requests(self) -> Iterator[bytes]:
        yield SessionRequest(hello=Hello(revision=REVISION)).SerializeToString()
        for number in itertools.count(1):
            items = self._take()
            parts = [SessionRequest(batch_number=number).SerializeToString()]
            for _, run in itertools.groupby(items, type):
                alike = list(run)
                parts += [item for item in alike if isinstance(item, bytes)]
                if handles := [item for item in alike if isinstance(item, int)]:
                    parts.append(_encode(Command(free=Free(handles=handles))))
            yield b"".join(parts)
            if items[-1] is None:
                return

    def _take(self) -> list[bytes | int | None]:
        """Wait for the next batch. It passes CHUNK_BYTES by one command at most."""
        items = [self._items.get()]
        self._hurry.wait(LINGER_SECONDS)
        self._hurry.clear()
        size = 0
        while (item := items[-1]) is not None and not self._items.empty():
            size += len(item) if isinstance(item, bytes) else 16
            if size >= CHUNK_BYTES:
                self._hurry.set()
                break
            items.append(self._items.get())
        with self._room:
            self._queued_bytes -= sum(len(item) for item in items if isinstance(item, bytes))
            self._room.notify_all()
        return items
