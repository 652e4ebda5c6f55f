"""A live stream's requests and responses, over however many Recognize calls it takes."""

import asyncio
import copy
import math
from collections import deque
from collections.abc import Callable

import grpc
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire._shared.text_messages import encode_segment
from seqwire._shared.wire import MAX_CHUNK_FRAMES, MAX_UNANSWERED_CHUNKS
from seqwire.errors import SeqwireError, SessionLostError
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse
from seqwire_server.sessions.streams import MAX_TURN_FRAMES, Batcher
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.inbox import decode
from seqwire_server.transport.metrics import Counts


class Utterance:
    """It has one chunk under way at a time. Later ones wait in gRPC, which holds back their
    sender, and a caller who stops reading holds up nothing but this.

    Args:
        secret: what resumes it. Without one it ends with its call.
        on_release: called once, when it has given up its place among the model's streams.
        on_end: called once, after that, when nothing can resume it.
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
        self._model, self._counts, self._secret = model, counts, secret
        self._lease_seconds, self._on_release, self._on_end = lease_seconds, on_release, on_end
        self._stream = model.open()
        self._decoding: asyncio.Future[None] | None = None
        self._responses: deque[bytes] = deque(maxlen=MAX_UNANSWERED_CHUNKS + 1 if secret else 0)
        self._answered = self._frames_answered = self._attempt = 0
        self._released = self._ended = False
        self._one_call = asyncio.Lock()
        self._stop: asyncio.Timeout | None = None  # Ends the latest call.
        self._reason: SeqwireError = SessionLostError("the stream was resumed on another call")
        self._lease: asyncio.TimerHandle | None = None
        self._failure: SeqwireError | None = None  # Kept for a client that did not receive it.

    async def attend(self, context: Context, first: RecognizeRequest) -> None:
        """Serve a call in place of any other, until it ends. Raises what its status should be."""
        if first.resume.attempt < self._attempt:
            raise SessionLostError("a later call has resumed the stream")
        self._attempt = first.resume.attempt
        self._dismiss()
        stop = self._stop = asyncio.timeout(None)
        is_over = not self._secret
        try:
            async with stop, self._one_call:
                is_over |= await self._converse(context, first)
        except TimeoutError:
            raise copy.copy(self._reason) from None
        except SeqwireError as error:
            self._fail(error)
            raise
        finally:
            is_latest = self._stop is stop
            if is_latest:
                self._stop = None
            if is_over:
                self.end()
            elif is_latest:
                self._lease = asyncio.get_running_loop().call_later(self._lease_seconds, self.end)
        if not is_over:
            raise SeqwireError("the call ended without `close`", code="UNAVAILABLE")

    def end(self, reason: SeqwireError | None = None) -> None:
        if not self._ended:
            self._ended, self._reason = True, reason or SessionLostError("the stream has ended")
            self._dismiss()
            self._release()
            self._on_end()

    def _fail(self, error: SeqwireError) -> None:
        if self._failure is None:
            self._counts.failures[error.code] += 1
            # A client takes INTERNAL for a proxy's report of a break, and would keep trying.
            is_retried = error.code == "INTERNAL"
            self._failure = SessionLostError(str(error)) if is_retried else copy.copy(error)
            self._release()

    def _dismiss(self) -> None:
        if self._stop is not None:
            self._stop.reschedule(0)
        if self._lease is not None:
            self._lease.cancel()
        self._stop = self._lease = None

    def _release(self) -> None:
        if not self._released:
            self._released = True
            self._model.close(self._stream)
            self._on_release()

    async def _converse(self, context: Context, first: RecognizeRequest) -> bool:
        """Return whether the client closed the stream. A broken call can look like a whole one."""
        if first.close:
            return True
        if self._failure is not None:
            raise copy.copy(self._failure)
        missed: deque[bytes] = deque()
        if first.HasField("resume"):
            missed, response = self._since(first.resume.responses_received), b""
        else:
            if first.HasField("search"):
                await self._model.add_search(self._stream, first.search)
            response = await self._answer(first)
        # Encoded messages merge when they are joined.
        terms = RecognizeResponse(secret=self._secret, lease_seconds=self._lease_seconds)
        await self._write(context, response + terms.SerializeToString() * bool(self._secret))
        while (message := await context.read()) is not grpc.aio.EOF:
            self._counts.received_bytes += len(message)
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

    def _since(self, received: int) -> deque[bytes]:
        if self._decoding is not None:
            self._decoding.result()  # It may have failed as the last call ended.
        oldest = self._answered - len(self._responses)
        if not oldest <= received <= self._answered:
            raise invalid("responses_received", received, f"{oldest} to {self._answered}")
        return deque(list(self._responses)[received - oldest :])

    async def _answer(self, request: RecognizeRequest) -> bytes:
        if self._released:
            raise invalid("the stream", "finished", "only `close` now", "FAILED_PRECONDITION")
        stream = self._stream
        frames = _frames(request, self._model.info.input_size, self._frames_answered)
        # An earlier call may have ended within this chunk.
        for at in range(stream.frames_seen - self._frames_answered, len(frames), MAX_TURN_FRAMES):
            self._decoding = self._model.decode(stream, frames[at : at + MAX_TURN_FRAMES])
            await self._decoding
        self._counts.frames += len(frames)
        self._frames_answered = stream.frames_seen
        response = RecognizeResponse(
            frames_seen=stream.frames_seen, score=stream.score, final=request.finish
        )
        if stream.labels:
            response.labels.extend(stream.labels)
            response.frames.extend(stream.frames)
            stream.labels, stream.frames = [], []
        if search := stream.search:
            encode_segment(search.take_settled(), response.settled)
            tail = search.final() if request.finish else search.tentative()
            encode_segment(tail, response.tentative)
        if request.finish:
            self._release()
        self._answered += 1
        self._responses.append(encoded := response.SerializeToString())
        return encoded

    async def _write(self, context: Context, response: bytes) -> None:
        self._counts.sent_bytes += len(response)
        await context.write(response)


def _frames(request: RecognizeRequest, width: int, start: int) -> NDArray[np.float32]:
    data = request.features
    if request.width != width and (data or request.width):
        raise invalid("width", request.width, f"{width}, the model's features in a frame")
    count, rest = divmod(len(data), 4 * width)
    if rest or count > MAX_CHUNK_FRAMES:
        expected = f"whole frames of {4 * width}, and at most {MAX_CHUNK_FRAMES:,}"
        raise invalid("features", f"{len(data)} bytes", expected)
    flat = np.frombuffer(data, "<f4")
    # The sum of squares is the quickest look, and all but always the only one.
    if not math.isfinite(flat.dot(flat)) and len(wrong := np.flatnonzero(~np.isfinite(flat))):
        frame, feature = divmod(wrong[0], width)
        where = f"features[{start + frame}][{feature}]"
        raise invalid(where, flat[wrong[0]], "a finite number")
    return flat.reshape(count, width)
