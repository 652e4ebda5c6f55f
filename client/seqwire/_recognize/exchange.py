"""The requests and responses of live streams, apart from the threads or tasks that carry them."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from seqwire._recognize.stream import Chunk, Stream
from seqwire._shared.wire import SERVICE
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse


class Exchange(ABC):
    """One series of calls. Its methods never wait, and are used by one thread at a time.

    Args:
        wake: has the carrier ask for `next_request`.
    """

    method: str

    def __init__(self, address: str, wake: Callable[[], object]) -> None:
        self.address, self.wake = address, wake

    # For the streams' callers

    @abstractmethod
    def has_room(self) -> bool:
        """Whether another stream may join."""

    @abstractmethod
    def add(self, stream: Stream) -> None: ...

    @abstractmethod
    def send(self, stream: Stream, chunk: Chunk) -> bool:
        """Return whether the carrier was woken."""

    @abstractmethod
    def finish(self, stream: Stream) -> None:
        """Once, after its last chunk."""

    @abstractmethod
    def abandon(self, stream: Stream, code: str, why: str) -> None:
        """Nothing happens if it has ended."""

    @abstractmethod
    def abandon_all(self, why: str) -> None: ...

    # For the carrier

    @abstractmethod
    def begin_call(self, cancel: Callable[[], object]) -> None:
        """Any thread may call `cancel`."""

    @abstractmethod
    def next_request(self) -> bytes | float | None:
        """A request, or the seconds after which to ask again, or None to close our side."""

    @abstractmethod
    def receive(self, message: bytes) -> None: ...

    @abstractmethod
    def end_call(self, code: str, details: str | None) -> float | None:
        """The call is over, with that status. Return the pause before the next, if any."""


class SingleExchange(Exchange):
    """One stream on one Recognize call, for a server that has no RecognizeMany."""

    method = f"/{SERVICE}/Recognize"

    def __init__(self, address: str, wake: Callable[[], object]) -> None:
        super().__init__(address, wake)
        self._requests: deque[bytes | None] = deque()
        self._cancel: Callable[[], object] = lambda: None

    def has_room(self) -> bool:
        return False

    def add(self, stream: Stream) -> None:
        self._stream = stream
        self._put(RecognizeRequest(model=stream.model, search=stream.search))

    def send(self, stream: Stream, chunk: Chunk) -> bool:
        stream.unanswered += 1
        self._put(RecognizeRequest(width=chunk[1], features=chunk[2]))
        return True

    def finish(self, stream: Stream) -> None:
        self._put(None)

    def abandon(self, stream: Stream, code: str, why: str) -> None:
        if not stream.ended:
            stream.fail(code, why, released=False)
            self._cancel()

    def abandon_all(self, why: str) -> None:
        self.abandon(self._stream, "CANCELLED", why)

    def begin_call(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel
        if self._stream.ended:
            cancel()

    def next_request(self) -> bytes | float | None:
        return self._requests.popleft() if self._requests else math.inf

    def receive(self, message: bytes) -> None:
        if (stream := self._stream).ended:
            return
        response = RecognizeResponse.FromString(message)
        stream.labels.items += response.labels
        stream.frames.items += response.frames
        stream.frames_seen, stream.score = response.frames_seen, response.score
        stream.take_words(response)
        if response.final:
            stream.complete()
            return
        stream.unanswered -= stream.answered > 0
        stream.answered += 1
        stream.notify()

    def end_call(self, code: str, details: str | None) -> None:
        message = details or "the stream ended early"
        if self._stream.answered and code == "UNAVAILABLE":
            message += f". Upgrade the server at {self.address}: it cannot resume a stream"
        self._stream.fail("ABORTED" if code == "OK" else code, message)

    def _put(self, request: RecognizeRequest | None) -> None:
        self._requests.append(None if request is None else request.SerializeToString())
        self.wake()
