"""Streaming recognition on the event loop, with no thread for a stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from seqwire._endpoint import Endpoint
from seqwire._recognize import METHOD, Exchange, Transcript
from seqwire.v1.recognize_pb2 import RecognizeResponse

# What a write raises once the call has ended. The receiver learns why.
_TOO_LATE = (grpc.aio.AioRpcError, grpc.aio.InternalError, asyncio.InvalidStateError)


class Recognition:
    """As `seqwire.Recognition`, with `send`, `finish` and `close` awaited, and `async for`."""

    def __init__(self, exchange: Exchange, call: Any) -> None:
        self._exchange, self._call = exchange, call
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()
        self._receiver = asyncio.create_task(self._receive())

    @classmethod
    async def _open(cls, channel: grpc.aio.Channel, endpoint: Endpoint, model: str) -> Self:
        exchange = Exchange(model)
        method: Any = channel.stream_stream(METHOD, None, RecognizeResponse.FromString)
        stream = cls(exchange, method(metadata=endpoint.call_metadata()))
        try:
            await stream._write(exchange.opening)
            await stream._wait_until(lambda: exchange.answered > 0)
        except BaseException:
            stream._call.cancel()
            raise
        return stream

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._exchange.ended else 'open'})"

    async def __aiter__(self) -> AsyncIterator[Transcript]:
        exchange, seen = self._exchange, 1
        while True:
            await self._wait_until(lambda: exchange.answered > seen)  # noqa: B023
            transcript, seen = exchange.transcript(), exchange.answered
            yield transcript
            if transcript.final:
                return

    @property
    def partial(self) -> Transcript:
        """What has been decoded so far. It does not wait."""
        return self._exchange.transcript()

    async def send(self, frames: ArrayLike) -> None:
        """Send the next frames, [frames, features], without waiting for their result."""
        requests = self._exchange.requests(frames)
        async with self._writing:
            for request in requests:
                await self._wait_until(lambda: self._exchange.has_room)
                self._exchange.sent += 1
                await self._write(request)

    async def finish(self) -> Transcript:
        """End the utterance, and wait for all of its labels."""
        self._exchange.finishing = True
        async with self._writing:
            await self._call.done_writing()
        await self._wait_until(lambda: False)
        return self.partial

    async def close(self) -> None:
        """Abandon the stream, unless it has finished."""
        self._call.cancel()
        await asyncio.wait([self._receiver])

    async def _write(self, request: bytes) -> None:
        try:
            await self._call.write(request)
        except _TOO_LATE:
            await self._wait_until(lambda: False)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not (self._exchange.ended or condition()):
            self._changed.clear()
            await self._changed.wait()
        self._exchange.check()

    async def _receive(self) -> None:
        code, details = "CANCELLED", "the stream was closed"
        try:
            with contextlib.suppress(grpc.aio.AioRpcError):
                while (response := await self._call.read()) is not grpc.aio.EOF:
                    self._exchange.receive(response)
                    self._changed.set()
            code, details = (await self._call.code()).name, await self._call.details()
        finally:
            self._exchange.end(code, details)
            self._changed.set()
