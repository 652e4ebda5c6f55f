"""A live stream's requests and responses, apart from the threads or tasks that carry them."""

import functools
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from numpy.typing import ArrayLike

from seqwire import errors
from seqwire._link import Link
from seqwire._link.retries import Retries, is_break
from seqwire._recognize.transcript import Growing, SearchedTranscript, Transcript, join_words
from seqwire._shared.checks import invalid, reported_as
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import decode_segment
from seqwire._shared.wire import MAX_CHUNK_FRAMES, MAX_UNANSWERED_CHUNKS, SERVICE
from seqwire._tensor.host import HostArray
from seqwire.v1.recognize_pb2 import (
    RecognizeRequest,
    RecognizeResponse,
    RecognizeResumption,
    StreamSearch,
)

METHOD = f"/{SERVICE}/Recognize"
OPENING_SECONDS = 30.0
OPENING_ATTEMPTS = 16  # Behind a proxy, each may reach another server.
_CHUNK_BYTES = 1 << 20

_FINISH = RecognizeRequest(finish=True).SerializeToString()
_CLOSE = RecognizeRequest(close=True).SerializeToString()

_ERRORS: dict[str, type[errors.SeqwireError]] = {
    "INVALID_ARGUMENT": errors.InvalidArgumentError,
    "NOT_FOUND": errors.InvalidArgumentError,
    "UNIMPLEMENTED": errors.UnsupportedError,
    "UNAUTHENTICATED": errors.AuthenticationError,
    "PERMISSION_DENIED": errors.AuthenticationError,
    "INTERNAL": errors.SeqwireError,
}

# Queues a request on a call. None closes the client's side.
Put = Callable[[bytes | None], None]


class Searcher(Protocol):
    """A `text.Decoder`."""

    def _for_stream(self, link: Link, hotwords: Any, nbest: int) -> StreamSearch: ...


def search_options(
    link: Link, decoder: Searcher | None, hotwords: Iterable[str] | None, nbest: int
) -> StreamSearch | None:
    if decoder is None and hotwords is None and nbest == 1:
        return None
    if decoder is None or not hasattr(decoder, "_for_stream"):
        raise invalid("decoder", repr(decoder), "a text.Decoder, which hotwords and nbest need too")
    return decoder._for_stream(link, hotwords, nbest)


class Exchange:
    """Keeps each request until it is answered, so that a new call can go on where one broke."""

    def __init__(self, model: object, address: str, search: StreamSearch | None = None) -> None:
        if not isinstance(model, str):
            raise invalid("model", repr(model), "a name from info().models")
        self.answered = 0
        self._address = address
        self._unanswered = deque(
            [RecognizeRequest(model=model, search=search, resumable=True).SerializeToString()]
        )
        self._put: Put = lambda _: None
        self._cancel: Callable[[], object] = lambda: None
        self._retries = Retries(f"a live stream to {address}")
        self._secret, self._attempt = b"", 0
        self._finishing = self._resuming = self._owes_close = False
        self._error: errors.SeqwireError | None = None
        self._labels, self._frames = Growing(), Growing()
        self._settled = None if search is None else list[Segment]()
        self._last = RecognizeResponse()

    # For the caller

    @property
    def ended(self) -> bool:
        return self._error is not None or self._last.final

    @property
    def has_room(self) -> bool:
        return len(self._unanswered) < MAX_UNANSWERED_CHUNKS

    @property
    def found_no_server(self) -> bool:
        return not self.answered and self._error is not None and self._error.code == "UNAVAILABLE"

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def transcript(self) -> Transcript:
        last, lists = self._last, (self._labels, self._frames)
        labels, frames = (each.items[:] if self.ended else each.copy() for each in lists)
        greedy = labels, frames, last.score, last.frames_seen, last.final
        if (settled := self._settled) is None:
            return Transcript(*greedy)
        words = functools.partial(join_words, settled, len(settled), last.tentative)
        return SearchedTranscript(*greedy, words)

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    @reported_as("recognize")
    def requests(self, frames: ArrayLike) -> list[bytes]:
        self.check()
        if self._finishing:
            raise invalid("stream", "finished", "an open one", "FAILED_PRECONDITION")
        array = HostArray("frames", frames, "float32")
        if array.shape == (0,) or (len(array.shape) == 2 and not array.shape[0]):
            return []
        if len(array.shape) != 2 or not array.shape[1]:
            raise invalid("frames.shape", array.shape, "(frames, features)")
        width, data = array.shape[1], array.bytes
        step = min(max(_CHUNK_BYTES // (4 * width), 1), MAX_CHUNK_FRAMES) * 4 * width
        return [
            RecognizeRequest(
                width=width, features=data[at : at + step].tobytes()
            ).SerializeToString()
            for at in range(0, len(data), step)
        ]

    def send(self, request: bytes) -> None:
        self._unanswered.append(request)
        self._put(request)

    def finish(self) -> None:
        was_finishing, self._finishing = self._finishing, True
        if not self._secret:
            self._put(None)
        elif not was_finishing:
            self.send(_FINISH)

    def abandon(self, code: str, why: str) -> None:
        """Safe in a finaliser. `close` goes on a new call, so as not to wait behind chunks."""
        if not self.ended:
            self._owes_close = bool(self._secret)
            self._fail(code, why)
            if self.answered:
                self._cancel()
            else:
                self._close()

    # For the carrier

    def begin_call(self, put: Put, cancel: Callable[[], object]) -> None:
        self._put, self._cancel, self._resuming = put, cancel, bool(self._secret)
        if self._resuming:
            self._attempt += 1
            resume = RecognizeResumption(
                secret=self._secret, attempt=self._attempt, responses_received=self.answered
            )
            closes, self._owes_close = self._owes_close, False
            put(RecognizeRequest(resume=resume, close=closes).SerializeToString())
            if closes:
                put(None)
                return
        for request in self._unanswered:
            put(request)
        if self.ended:
            self._close()

    def receive(self, response: RecognizeResponse) -> None:
        if response.secret:
            self._secret = response.secret
            self._retries.succeed(response.lease_seconds)
        if self._resuming or self.ended:
            self._resuming = False
            return
        if self._unanswered:  # Without a secret, the final response answers no request.
            self._unanswered.popleft()
        self._labels.items += response.labels
        self._frames.items += response.frames
        if self._settled is not None and response.settled.words:
            self._settled.append(decode_segment(response.settled))
        self._last = response
        self.answered += 1
        if response.final:
            self._close()

    def end_call(self, code: str, details: str | None) -> float | None:
        """The call is over, with that status. Return the pause before the next, if any."""
        self._put(None)
        if self.ended:
            return 0 if self._owes_close and is_break(code) else None
        message = details or "the stream ended early"
        if self._secret and is_break(code):
            if (pause := self._retries.fail(details)) is not None:
                return pause
        elif self.answered and code == "UNAVAILABLE":
            message += f". Upgrade the server at {self._address}: it cannot resume a stream"
        self._fail("ABORTED" if code == "OK" else code, message)
        return None

    def _fail(self, code: str, message: str) -> None:
        lost = errors.SessionLostError if self.answered else errors.UnavailableError
        self._error = _ERRORS.get(code, lost)(message, code=code, operation="recognize")

    def _close(self) -> None:
        if self._secret or not self.answered:
            self._put(_CLOSE)
        self._put(None)
