"""Sending one recording, and collecting its segments."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import grpc

from seqwire import errors
from seqwire._link import Link
from seqwire._link.retries import is_break
from seqwire._recognize.stream import ERRORS
from seqwire._shared.framing import header
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import decode_segment
from seqwire._shared.wire import FULL_TRAILER, SAMPLE_FORMATS
from seqwire._transcribe.audio import Source
from seqwire._transcribe.streams import IdleStreams, Stream
from seqwire.v1.transcribe_pb2 import TranscribeRequest, TranscribeSettings

LINES_CHARACTERS = 200_000  # A request of lines passes this by one line at most.

# Before each new call, once an idle one has broken. gRPC may put the first on the same connection,
# which it is still closing.
PAUSES_SECONDS = (0.0, 0.05, 0.5)

Progress = Callable[[float, float | None], object]

_FINISH = TranscribeRequest(finish=True).SerializeToString()
_ERRORS = ERRORS | {"RESOURCE_EXHAUSTED": errors.OutOfMemoryError}


class Call:
    """Its source is read only as fast as the server takes it."""

    def __init__(
        self, link: Link, idle: IdleStreams, settings: TranscribeSettings, lines: Sequence[str]
    ) -> None:
        self._link, self._idle, self._settings, self._lines = link, idle, settings, lines
        self._call: Any = None
        self._is_cancelled = False
        self._failure: Exception | None = None  # Of the source, on gRPC's thread.

    def run(self, source: Source, progress: Progress | None) -> list[Segment]:
        self._link.channel()  # It raises if the session has ended.
        first, is_only = next(requests := self._requests(source))
        # An idle stream may have broken unnoticed, so it gets only what can be sent again.
        if is_only and (stream := self._idle.take()):
            for seconds in PAUSES_SECONDS:
                try:
                    return self._exchange(stream, [first], source, progress)
                except errors.UnavailableError as error:
                    if self._is_cancelled or not is_break(error.code):
                        raise
                time.sleep(seconds)
                stream = Stream(self._link)
        else:
            stream = Stream(self._link)
        return self._exchange(stream, self._guarded(first, requests), source, progress)

    def _exchange(
        self, stream: Stream, requests: Iterable[bytes], source: Source, progress: Progress | None
    ) -> list[Segment]:
        segments: list[Segment] = []
        self._call = stream.call
        stream.send(requests)
        try:
            if self._is_cancelled:
                stream.call.cancel()
            for response in stream.call:
                segments += map(decode_segment, response.segments[:])
                if progress:
                    progress(response.done_seconds, source.seconds)
                if response.final:
                    self._call = None
                    self._idle.put(stream)
                    return segments
        except grpc.RpcError:
            pass
        except BaseException:
            stream.call.cancel()
            raise
        finally:
            if self._call is not None:
                stream.close()
        raise self._failure or self._error(stream.call)

    def cancel(self) -> None:
        """From any thread."""
        self._is_cancelled = True
        if (call := self._call) is not None:
            call.cancel()

    def _requests(self, source: Source) -> Iterator[tuple[bytes, bool]]:
        """Each with whether it is the last. Encoded messages merge when they are joined."""
        piece = next(source.pieces, None)
        self._settings.format = SAMPLE_FORMATS.number(
            "float32" if piece is None else piece.dtype.name
        )
        before = TranscribeRequest(settings=self._settings).SerializeToString()
        sizes = itertools.accumulate(len(line) + 1 for line in self._lines)
        for _, lines in itertools.groupby(self._lines, lambda _: next(sizes) // LINES_CHARACTERS):
            yield before + TranscribeRequest(lines=lines).SerializeToString(), False
            before = b""
        if piece is None:
            yield before + _FINISH, True
        while piece is not None:
            data, piece = piece.data, next(source.pieces, None)
            field = header(TranscribeRequest.SAMPLES_FIELD_NUMBER, data.nbytes)
            yield b"".join([before, _FINISH * (piece is None), field, data]), piece is None
            before = b""

    def _guarded(self, first: bytes, rest: Iterator[tuple[bytes, bool]]) -> Iterator[bytes]:
        """gRPC would report an exception here without its text."""
        yield first
        try:
            for request, _ in rest:
                yield request
        except Exception as error:
            self._failure = error
            self.cancel()

    def _error(self, call: Any) -> errors.SeqwireError:
        code, details = call.code().name, call.details() or "the call ended early"
        if code in _ERRORS and FULL_TRAILER not in dict(call.trailing_metadata() or ()):
            return _ERRORS[code](details, code=code)
        self._link.channel()  # It raises if the session was closed.
        return errors.UnavailableError(
            f"{self._link.address}: {details}", code=None if code == "OK" else code
        )
