"""Streaming recognition on the event loop, with no thread for a stream."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from seqwire._endpoint import Endpoint
from seqwire._recognize import METHOD, OPENING_ATTEMPTS, OPENING_SECONDS, Exchange, Transcript
from seqwire.errors import SessionLostError
from seqwire.v1.recognize_pb2 import RecognizeResponse

# What a write raises once the call has ended. The receiver learns why.
_TOO_LATE = (grpc.aio.AioRpcError, grpc.aio.InternalError, asyncio.InvalidStateError)


class Recognition:
    """As `seqwire.Recognition`, with `send`, `finish` and `close` awaited, and `async for`.

    Await each `send` before the next call. Cancelling one ends the stream, since it is then unknown
    which of its frames were sent.
    """

    def __init__(self, exchange: Exchange, call: Any) -> None:
        self._exchange, self._call = exchange, call
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()
        # The receiver does not refer to this object, so that dropping it ends the stream.
        self._receiver = asyncio.create_task(_receive(call, exchange, self._changed))
        loop = asyncio.get_running_loop()
        weakref.finalize(self, lambda: loop.is_closed() or loop.call_soon_threadsafe(call.cancel))

    @classmethod
    async def _open(cls, channel: grpc.aio.Channel, endpoint: Endpoint, model: str) -> Self:
        for _ in range(OPENING_ATTEMPTS):
            exchange = Exchange(model)
            try:
                method: Any = channel.stream_stream(METHOD, None, RecognizeResponse.FromString)
                stream = cls(exchange, method(metadata=endpoint.call_metadata()))
            except grpc.aio.UsageError:
                raise SessionLostError("the session is closed") from None
            await stream._greet()
            if not exchange.found_no_server:
                break
        exchange.check()
        return stream

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._exchange.ended else 'open'})"

    async def __aiter__(self) -> AsyncIterator[Transcript]:
        exchange, seen = self._exchange, 1
        while True:
            await self._wait_until(lambda: exchange.answered > seen)  # noqa: B023
            exchange.check()
            transcript, seen = exchange.transcript(), exchange.answered
            yield transcript
            if transcript.final:
                return

    @property
    def partial(self) -> Transcript:
        """What has been decoded so far, even if the stream has failed since. It does not wait."""
        return self._exchange.transcript()

    async def send(self, frames: ArrayLike) -> None:
        """Send the next frames, [frames, features], and wait only if the server is far behind."""
        exchange, requests = self._exchange, self._exchange.requests(frames)
        try:
            async with self._writing:
                for request in requests:
                    await self._wait_until(lambda: exchange.has_room)
                    exchange.check()
                    exchange.sent += 1
                    await self._write(request)
        except asyncio.CancelledError:
            self._abandon("CANCELLED", "a send was cancelled, which ends the stream")
            raise
        exchange.check()

    async def finish(self) -> Transcript:
        """End the utterance, and wait for all of its labels."""
        self._exchange.finishing = True
        async with self._writing:
            await self._call.done_writing()
        await self._wait_until(lambda: False)
        self._exchange.check()
        return self.partial

    async def close(self) -> None:
        """Abandon the stream, unless it has finished."""
        self._abandon("CANCELLED", "the stream was closed")
        await asyncio.wait([self._receiver])

    def _abandon(self, code: str, why: str) -> None:
        self._exchange.end(code, why)
        self._call.cancel()

    async def _greet(self) -> None:
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                await self._write(self._exchange.opening)
                await self._wait_until(lambda: self._exchange.answered > 0)
        except TimeoutError:
            self._abandon("DEADLINE_EXCEEDED", "the stream's opening was not answered")

    async def _write(self, request: bytes) -> None:
        try:
            await self._call.write(request)
        except _TOO_LATE:
            await self._wait_until(lambda: False)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Or until the stream has ended."""
        while not (self._exchange.ended or condition()):
            self._changed.clear()
            await self._changed.wait()


async def _receive(call: Any, exchange: Exchange, changed: asyncio.Event) -> None:
    code, details = "CANCELLED", "the stream was closed"
    try:
        with contextlib.suppress(grpc.aio.AioRpcError):
            while (response := await call.read()) is not grpc.aio.EOF:
                exchange.receive(response)
                changed.set()
        code, details = (await call.code()).name, await call.details()
    finally:
        exchange.end(code, details)
        changed.set()
