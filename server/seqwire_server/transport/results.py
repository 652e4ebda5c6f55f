"""The responses of a RecognizeMany call, from their first result to the client's receipt."""

import asyncio
from collections import deque

import grpc

from seqwire._shared.checks import invalid
from seqwire._shared.wire import RESPONSE_BYTES
from seqwire.errors import SeqwireError
from seqwire.v1.recognize_pb2 import RecognizeManyResponse
from seqwire_server.sessions.streams import Stream
from seqwire_server.transport.chunks import encode_words

MAX_DETAILS = 1000  # Characters of a failure's message. A status travels in a header of 8 KiB.

_ENTRY_BYTES, _LABEL_BYTES = 40, 12  # About the most that each takes in a response.


class Results:
    """All that happens while a response is being written goes into the next.

    Attributes:
        requests_received: for each response to say.
        news: set when there is something to send.
        kept_bytes: of the responses that have no receipt.
    """

    def __init__(self) -> None:
        self.requests_received = self.kept_bytes = 0
        self.news = asyncio.Event()
        self._kept: deque[bytes] = deque()
        self._confirmed = self._sent = 0  # Counts of responses.
        self._begin()

    def add_chunk(self, stream: Stream, labels: list[int], frames: list[int]) -> None:
        self._chunks.append((stream.number, stream.frames_seen, stream.score, len(labels)))
        self._labels += labels
        self._frames += frames
        self._added(_LABEL_BYTES * len(labels))

    def add_words(self, stream: Stream, final: bool) -> None:
        """Before the chunk or the ending that they belong to, so that they share a response."""
        if stream.search:
            encode_words(stream.search, words := self._next.words.add(stream=stream.number), final)
            self._size_bytes += words.ByteSize()

    def add_event(self, kind: str, number: int) -> None:
        """The stream was "opened", "finished" or "closed"."""
        getattr(self._next, kind).append(number)
        self._added(0)

    def add_failure(self, number: int, error: SeqwireError) -> None:
        code, message = grpc.StatusCode[error.code].value[0], error.message[:MAX_DETAILS]
        self._added(self._next.failures.add(stream=number, code=code, message=message).ByteSize())

    def take(self) -> bytes | None:
        """The next response to send, if there is any."""
        if self._sent == self._confirmed + len(self._kept):
            if not self._size_bytes:
                self.news.clear()
                return None
            self._seal()
        self._sent += 1
        return self._kept[self._sent - self._confirmed - 1]

    def confirm(self, count: int) -> None:
        """The client has so many responses. A request that is sent again has an old count."""
        if count > self._sent:
            raise invalid("responses_received", count, f"at most the {self._sent} that were sent")
        while self._confirmed < count:
            self.kept_bytes -= len(self._kept.popleft()) + _ENTRY_BYTES
            self._confirmed += 1

    def rewind(self, count: int) -> None:
        """The client has only so many, and the others are to be sent again."""
        if count < self._confirmed:
            raise invalid("responses_received", count, f"{self._confirmed} to {self._sent}")
        self.confirm(count)
        self._sent = count

    def _begin(self) -> None:
        self._next, self._size_bytes = RecognizeManyResponse(), 0
        self._chunks: list[tuple[int, int, float, int]] = []
        self._labels, self._frames = list[int](), list[int]()

    def _added(self, size_bytes: int) -> None:
        if not self.news.is_set():
            self.news.set()
        self._size_bytes += _ENTRY_BYTES + size_bytes
        if self._size_bytes >= RESPONSE_BYTES:
            self._seal()

    def _seal(self) -> None:
        response = self._next
        response.requests_received = self.requests_received
        if self._chunks:
            numbers, frames_seen, scores, label_counts = zip(*self._chunks, strict=True)
            response.streams.extend(numbers)
            response.frames_seen.extend(frames_seen)
            response.scores.extend(scores)
            response.label_counts.extend(label_counts)
        response.labels.extend(self._labels)
        response.frames.extend(self._frames)
        self._kept.append(encoded := response.SerializeToString())
        self.kept_bytes += len(encoded) + _ENTRY_BYTES
        self._begin()
