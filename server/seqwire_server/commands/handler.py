"""The table of command handlers, and what they answer with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from seqwire._shared.framing import BULK_BYTES, header, opening
from seqwire._shared.wire import READ_PATH
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.backends import Pending


@dataclass(slots=True)
class Answer:
    """A reply that may still wait for the device. What is `pending` is a read chunk's data."""

    reply: Reply
    pending: Pending | None = None
    size_bytes: int = 2048  # An upper bound.

    def ready(self) -> bool:
        return self.pending is None or self.pending.done()

    def encode(self) -> tuple[bytes | memoryview, ...]:
        """The pieces of a SessionResponse with this reply alone. Call it once ready."""
        data = b"" if self.pending is None else self.pending.result()
        if len(data) < BULK_BYTES:
            if data:
                self.reply.read_chunk.data = bytes(data)
            reply = self.reply.SerializeToString()
            return header(READ_PATH[0], len(reply)), reply
        command_id = Reply(command_id=self.reply.command_id).SerializeToString()
        chunk = self.reply.read_chunk.SerializeToString()
        return opening(READ_PATH, (b"", command_id, chunk), len(data)), data


# It takes a scope and its message. Among its answers, a long one yields None where it can pause.
Handler = Callable[..., Iterable[Answer | None] | None]
HANDLERS: dict[str, Handler] = {}

_H = TypeVar("_H", bound=Handler)


def handler(function: _H) -> _H:
    HANDLERS[function.__name__] = function
    return function
