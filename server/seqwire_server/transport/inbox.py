"""The batches of a stream that wait to run."""

import asyncio
from collections import deque
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from seqwire._shared.framing import detach
from seqwire._shared.receipts import MAX_QUEUED_BYTES, MAX_QUEUED_MESSAGES
from seqwire._shared.wire import MAX_BATCH_COMMANDS, MAX_MESSAGE_BYTES, UPLOAD_PATH
from seqwire.errors import InvalidArgumentError, OutOfMemoryError
from seqwire.v1.compute_pb2 import SessionRequest

_M = TypeVar("_M", bound=Message)


def decode(kind: type[_M], message: bytes) -> _M:
    try:
        return kind.FromString(message)
    except DecodeError:
        raise InvalidArgumentError(f"the request is no {kind.DESCRIPTOR.name}") from None


def decode_request(message: bytes) -> tuple[SessionRequest, memoryview | None]:
    """The request, and the data of its last command if that is worth keeping apart."""
    message, tail = detach(message, UPLOAD_PATH)
    return decode(SessionRequest, message), tail


class Inbox:
    """Batches wait in their encoding, since a decoded one can be many times as large.

    Attributes:
        closed: whether the last batch has come.
    """

    def __init__(self, last_number: int = 0) -> None:
        self.closed = False
        self._last_number = last_number
        self._messages: deque[bytes] = deque()
        self.size_bytes = 0
        self._taken = asyncio.Event()

    def put(self, request: SessionRequest, message: bytes) -> None:
        number, count = request.batch_number, len(request.commands)
        hello = request.HasField("hello")
        if request.responses_received and not (number or count or hello or request.close):
            return  # A receipt alone.
        if self.closed:
            raise InvalidArgumentError(f"expected only receipts after `close`; got batch {number}")
        if number != (expected := self._last_number + 1) or hello:
            raise InvalidArgumentError(
                f"expected batch {expected} and no hello; got batch {number}"
            )
        if count > MAX_BATCH_COMMANDS:
            raise OutOfMemoryError(
                f"a batch has {count:,} commands, but may have {MAX_BATCH_COMMANDS:,}"
            )
        self._last_number, self.closed = number, request.close
        self._messages.append(message)
        self.size_bytes += len(message)

    def take(self) -> bytes | None:
        if not self._messages:
            return None
        self.size_bytes -= len(self._messages[0])
        self._taken.set()
        return self._messages.popleft()

    def is_finished(self) -> bool:
        return self.closed and not self._messages

    async def wait_for_room(self) -> None:
        """A client that waits for its receipts never fills the inbox."""
        while (
            self.size_bytes >= MAX_QUEUED_BYTES + MAX_MESSAGE_BYTES
            or len(self._messages) > MAX_QUEUED_MESSAGES
        ):
            self._taken.clear()
            await self._taken.wait()
