"""A live stream's requests and responses, over however many Recognize calls it takes."""

import asyncio
import copy
from collections import deque
from collections.abc import Callable

from seqwire._shared.checks import invalid
from seqwire._shared.wire import MAX_CHUNK_FRAMES, MAX_UNANSWERED_CHUNKS
from seqwire.errors import SeqwireError, SessionLostError
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse
from seqwire_server.sessions.streams import Batcher, Stream
from seqwire_server.transport.chunks import check_finite, check_width, encode_words
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.inbox import decode
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.resumable import Resumable


class Utterance(Resumable):
    """It has one chunk under way at a time. Later ones wait in gRPC, which holds back their
    sender, and a caller who stops reading holds up nothing but this.

    Args:
        on_release: called once, before `on_end`, when it has given up its place among the streams.
    """

    def __init__(
        self,
        model: Batcher,
        counts: Counts,
        secret: bytes,
        lease_seconds: float,
        on_release: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        super().__init__(counts, secret, lease_seconds, on_end)
        self._stream, self._on_release = model.open(self), on_release
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._found: tuple[list[int], list[int]] = [], []  # In the chunk that was decoded last.
        self._responses: deque[bytes] = deque(maxlen=MAX_UNANSWERED_CHUNKS + 1 if secret else 0)
        self._answered = 0
        self._released = False
        self._failure: SeqwireError | None = None  # Kept for a client that did not receive it.

    def decoded(self, stream: Stream, labels: list[int], frames: list[int]) -> None:
        self._found = labels, frames
        self._is_idle.set()

    def failed(self, stream: Stream, error: SeqwireError) -> None:
        self._fail(error)
        self._is_idle.set()

    def _fail(self, error: SeqwireError) -> None:
        if self._failure is None:
            self._counts.add_failure(error.code, error.message)
            # A client takes INTERNAL for a proxy's report of a break, and would keep trying.
            is_retried = error.code == "INTERNAL" and self._secret
            self._failure = SessionLostError(str(error)) if is_retried else copy.copy(error)
            self._release()

    def _release(self) -> None:
        if not self._released:
            self._released = True
            self._stream.model.close(self._stream)
            self._on_release()

    async def _converse(self, context: Context, first: RecognizeRequest) -> bool:
        if first.close:
            return True
        self._raise_failure()
        missed: deque[bytes] = deque()
        if first.HasField("resume"):
            missed, response = self._since(first.resume.responses_received), b""
        else:
            if first.HasField("search"):
                await self._stream.model.add_search(self._stream, first.search)
            response = await self._answer(first)
        # Encoded messages merge when they are joined.
        terms = RecognizeResponse(secret=self._secret, lease_seconds=self._lease_seconds)
        await self._write(context, response + terms.SerializeToString() * bool(self._secret))
        while (message := await self._read(context)) is not None:
            request = decode(RecognizeRequest, message)
            if request.close:
                return True
            if request.model or request.HasField("search"):
                name = "model" if request.model else "search"
                raise invalid(name, "given again", "it in the first request only")
            await self._write(context, missed.popleft() if missed else await self._answer(request))
        if not (self._secret or self._released):
            await self._write(context, await self._answer(RecognizeRequest(finish=True)))
        return False

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise copy.copy(self._failure)

    def _since(self, received: int) -> deque[bytes]:
        oldest = self._answered - len(self._responses)
        if not oldest <= received <= self._answered:
            raise invalid("responses_received", received, f"{oldest} to {self._answered}")
        return deque(list(self._responses)[received - oldest :])

    async def _answer(self, request: RecognizeRequest) -> bytes:
        self._raise_failure()
        if self._released:
            raise invalid("the stream", "finished", "only `close` now", "FAILED_PRECONDITION")
        stream = self._stream
        # An earlier call may have ended within this chunk.
        if (chunk := _checked(request, stream)) and stream.frames_given == stream.frames_answered:
            self._is_idle.clear()
            stream.model.feed(stream, memoryview(chunk))
        await self._is_idle.wait()
        self._raise_failure()
        self._counts.frames += stream.frames_seen - stream.frames_answered
        stream.frames_answered = stream.frames_seen
        (labels, frames), self._found = self._found, ([], [])
        response = RecognizeResponse(
            labels=labels,
            frames=frames,
            frames_seen=stream.frames_seen,
            score=stream.score,
            final=request.finish,
        )
        if stream.search:
            encode_words(stream.search, response, request.finish)
        if request.finish:
            self._release()
        self._answered += 1
        self._responses.append(encoded := response.SerializeToString())
        return encoded


def _checked(request: RecognizeRequest, stream: Stream) -> bytes:
    data, frame_bytes = request.features, 4 * stream.model.width
    if data or request.width:
        check_width(stream, request.width)
    if len(data) % frame_bytes or len(data) // frame_bytes > MAX_CHUNK_FRAMES:
        expected = f"whole frames of {frame_bytes}, and at most {MAX_CHUNK_FRAMES:,}"
        raise invalid("features", f"{len(data)} bytes", expected)
    check_finite(stream, data, stream.frames_given)
    return data
