"""One Transcribe call."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc

from seqwire import errors
from seqwire._link import Link
from seqwire._recognize.stream import ERRORS
from seqwire._shared.framing import header
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import decode_segment
from seqwire._shared.wire import SAMPLE_FORMATS, SERVICE
from seqwire._transcribe.audio import Source
from seqwire.v1.transcribe_pb2 import TranscribeRequest, TranscribeResponse, TranscribeSettings

METHOD = f"/{SERVICE}/Transcribe"
LINES_CHARACTERS = 200_000  # A request of lines passes this by one line at most.

Progress = Callable[[float, float | None], object]

_FINISH = TranscribeRequest(finish=True).SerializeToString()
_ERRORS = ERRORS | {"RESOURCE_EXHAUSTED": errors.OutOfMemoryError}


class Call:
    """The source is read only as fast as the server takes it."""

    def __init__(self, link: Link, settings: TranscribeSettings, lines: Sequence[str]) -> None:
        self._link, self._settings, self._lines = link, settings, lines
        self._call: Any = None
        self._is_cancelled = False
        self._failure: Exception | None = None  # Of the source, on gRPC's thread.

    def run(self, source: Source, progress: Progress | None) -> list[Segment]:
        channel, requests = self._link.channel(), self._requests(source)
        first, is_only = next(requests)
        # A decoder is on its session's server, which a proxy finds by the session's key.
        is_bound = self._settings.decoder_key
        metadata = self._link.metadata if is_bound else self._link.endpoint.call_metadata()
        segments: list[Segment] = []
        try:
            if is_only:  # The same on the wire, and it needs no thread.
                method: Any = channel.unary_stream(METHOD, None, TranscribeResponse.FromString)
                self._call = method(first, metadata=metadata)
            else:
                method = channel.stream_stream(METHOD, None, TranscribeResponse.FromString)
                self._call = method(self._guarded(first, requests), metadata=metadata)
            if self._is_cancelled:
                self._call.cancel()
            for response in self._call:
                segments += map(decode_segment, response.segments[:])
                if progress:
                    progress(response.done_seconds, source.seconds)
        except grpc.RpcError as error:
            raise self._failure or self._error(error) from None
        except BaseException:
            self.cancel()
            raise
        if self._failure:
            raise self._failure
        return segments

    def cancel(self) -> None:
        """From any thread."""
        self._is_cancelled = True
        if self._call is not None:
            self._call.cancel()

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

    def _error(self, error: grpc.RpcError) -> errors.SeqwireError:
        code, details = error.code().name, error.details() or "the call ended early"
        if code in _ERRORS and not details.endswith("streams are in use"):
            return _ERRORS[code](details, code=code)
        self._link.channel()  # It raises if the session was closed.
        return errors.UnavailableError(f"{self._link.address}: {details}", code=code)
