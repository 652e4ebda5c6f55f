"""What the client knows of one live stream, apart from the calls that carry it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from seqwire import errors
from seqwire._link import Link
from seqwire._recognize.transcript import Growing, SearchedTranscript, Transcript, join_words
from seqwire._shared.checks import invalid, reported_as
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import decode_segment
from seqwire._shared.wire import MAX_UNANSWERED_CHUNKS, max_chunk_frames
from seqwire._tensor.host import HostArray
from seqwire.v1 import text_pb2
from seqwire.v1.recognize_pb2 import StreamSearch

OPENING_SECONDS = 30.0
OPENING_ATTEMPTS = 16  # Behind a proxy, each may reach another server.

# So that no stream's request can be too large for a message, which would end the others too.
_MAX_WIDTH = 1 << 19
_MAX_NAME_CHARACTERS = 1 << 16

_FLOAT = np.dtype("<f4")
ERRORS: dict[str, type[errors.SeqwireError]] = {
    "INVALID_ARGUMENT": errors.InvalidArgumentError,
    "NOT_FOUND": errors.InvalidArgumentError,
    "UNIMPLEMENTED": errors.UnsupportedError,
    "UNAUTHENTICATED": errors.AuthenticationError,
    "PERMISSION_DENIED": errors.AuthenticationError,
    "INTERNAL": errors.SeqwireError,
}

Chunk = tuple[int, int, bytes]  # Its frames, the features in each, and their bytes.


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


class Stream:
    """
    Attributes:
        notify: called after each change, for those who wait.
        answered: its opening, its chunks and its finish, as far as they are.
        unanswered: its other chunks.
        ended: whether it is final or has failed.
        released: whether the server has given up its place, or cannot be asked to.
    """

    def __init__(
        self, model: object, search: StreamSearch | None, notify: Callable[[], None]
    ) -> None:
        if not isinstance(model, str) or len(model) > _MAX_NAME_CHARACTERS:
            raise invalid("model", repr(model)[:100], "a name from info().models")
        self.model, self.search, self.notify = model, search, notify
        self.number = self.answered = self.unanswered = self.frames_seen = 0
        self.finishing = self.ended = self.released = False
        self.error: errors.SeqwireError | None = None
        self.score = 0.0
        self.labels, self.frames = Growing(), Growing()
        self._settled, self._tentative = list[Segment](), text_pb2.Segment()

    # For the caller

    def has_room(self) -> bool:
        return self.unanswered < MAX_UNANSWERED_CHUNKS

    @property
    def found_no_server(self) -> bool:
        return not self.answered and self.error is not None and self.error.code == "UNAVAILABLE"

    def transcript(self) -> Transcript:
        if self.ended:
            labels, frames = self.labels.items[:], self.frames.items[:]
        else:
            labels, frames = self.labels.copy(), self.frames.copy()
        greedy = labels, frames, self.score, self.frames_seen, self.ended and self.error is None
        if self.search is None:
            return Transcript(*greedy)
        words = functools.partial(join_words, self._settled, len(self._settled), self._tentative)
        return SearchedTranscript(*greedy, words)

    def check(self) -> None:
        if self.error is not None:
            raise self.error

    @reported_as("recognize")
    def chunks(self, frames: ArrayLike) -> list[Chunk]:
        self.check()
        if self.finishing:
            raise invalid("stream", "finished", "an open one", "FAILED_PRECONDITION")
        if type(frames) is not np.ndarray or frames.dtype != _FLOAT:
            frames = HostArray("frames", frames, "float32").values
        if len(shape := frames.shape) != 2 or not 0 < shape[1] <= _MAX_WIDTH:
            if shape in ((0,), (0, 0)):
                return []
            raise invalid("frames.shape", shape, "(frames, features)")
        (count, width), step = shape, max_chunk_frames(shape[1])
        if 0 < count <= step:
            return [(count, width, frames.tobytes())]
        pieces = (frames[at : at + step] for at in range(0, count, step))
        return [(len(piece), width, piece.tobytes()) for piece in pieces]

    # For the exchange

    def take_words(self, message: Any) -> None:
        if message.settled.words:
            self._settled.append(decode_segment(message.settled))
        self._tentative = text_pb2.Segment()
        self._tentative.CopyFrom(message.tentative)  # Or it would keep the whole response.

    def complete(self) -> None:
        self.answered += 1
        self.ended = self.released = True
        self.notify()

    def fail(self, code: str, message: str, released: bool = True) -> None:
        if not self.ended:
            lost = errors.SessionLostError if self.answered else errors.UnavailableError
            self.error = ERRORS.get(code, lost)(message, code=code, operation="recognize")
        self.ended, self.released = True, released
        self.notify()
