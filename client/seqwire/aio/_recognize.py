"""Streaming recognition on the event loop, with no thread for a stream."""

import asyncio
import contextlib
import functools
import weakref
from collections.abc import AsyncIterator, Callable

import grpc
from numpy.typing import ArrayLike

from seqwire._link.endpoint import Endpoint
from seqwire._link.link import HURRIED_SECONDS
from seqwire._recognize.exchange import Exchange
from seqwire._recognize.stream import OPENING_ATTEMPTS, OPENING_SECONDS, Chunk, Stream
from seqwire._recognize.transcript import Transcript
from seqwire.aio._carrier import Carrier, Signal
from seqwire.errors import SessionLostError
from seqwire.v1.recognize_pb2 import StreamSearch


class Recognition:
    """As `seqwire.Recognition`, with `send`, `finish` and `close` awaited, and `async for`.

    Await each `send` before the next call. Cancelling one ends the stream, since it is then unknown
    which of its frames were sent.
    """

    def __init__(self, exchange: Exchange, stream: Stream, changed: Signal) -> None:
        self._exchange, self._stream, self._changed = exchange, stream, changed
        self._sending = asyncio.Lock()
        loop = asyncio.get_running_loop()
        drop = functools.partial(exchange.abandon, stream, "CANCELLED", "the stream was dropped")
        weakref.finalize(
            self, lambda: stream.ended or loop.is_closed() or loop.call_soon_threadsafe(drop)
        )

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._stream.ended else 'open'})"

    async def __aiter__(self) -> AsyncIterator[Transcript]:
        stream, seen = self._stream, 1
        while True:
            while not (stream.ended or stream.answered > seen):
                await self._changed.wait()
            stream.check()
            transcript, seen = stream.transcript(), stream.answered
            yield transcript
            if transcript.final:
                return

    @property
    def partial(self) -> Transcript:
        """What has been decoded so far, even if the stream has failed since. It does not wait."""
        return self._stream.transcript()

    async def send(self, frames: ArrayLike) -> None:
        """Send the next frames, [frames, features], and wait only if the server is far behind."""
        stream, chunks = self._stream, self._stream.chunks(frames)
        try:
            if len(chunks) != 1 or stream.unanswered or self._sending.locked():
                await self._send_in_turn(chunks)
            elif self._exchange.send(stream, chunks[0]):
                await asyncio.sleep(0)  # It sets off now, whatever the caller does next.
        except asyncio.CancelledError:
            why = "a send was cancelled, which ends the stream"
            self._exchange.abandon(stream, "CANCELLED", why)
            raise

    async def finish(self) -> Transcript:
        """End the utterance, and wait for all of its labels."""
        async with self._sending:
            if not ((stream := self._stream).finishing or stream.ended):
                stream.finishing = True
                self._exchange.finish(stream)
        await self._wait_until(lambda: False)
        return self.partial

    async def close(self) -> None:
        """Abandon the stream, unless it has finished."""
        self._exchange.abandon(self._stream, "CANCELLED", "the stream was closed")
        # The next stream may need its place on the server.
        await self._wait(lambda: self._stream.released, HURRIED_SECONDS)

    async def _open(self) -> None:
        stream = self._stream
        self._exchange.add(stream)
        if not await self._wait(lambda: stream.ended or stream.answered > 0, OPENING_SECONDS):
            why = "the stream's opening was not answered"
            self._exchange.abandon(stream, "DEADLINE_EXCEEDED", why)

    async def _send_in_turn(self, chunks: list[Chunk]) -> None:
        async with self._sending:
            for chunk in chunks:
                await self._wait_until(self._stream.has_room)
                self._exchange.send(self._stream, chunk)
                await asyncio.sleep(0)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Or until the stream has ended. Raise its failure."""
        while not (self._stream.ended or condition()):
            await self._changed.wait()
        self._stream.check()

    async def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
        return condition()


class Streams:
    """A session's live streams, and their channel."""

    def __init__(self, endpoint: Endpoint, revision: int) -> None:
        self._endpoint, self._revision = endpoint, revision
        self._channel: grpc.aio.Channel | None = None
        self._exchanges: dict[asyncio.Task[None], Exchange] = {}
        self._closed = False

    def check_open(self) -> None:
        if self._closed:
            raise SessionLostError("the session is closed")

    async def open(self, model: str, search: StreamSearch | None) -> Recognition:
        for _ in range(OPENING_ATTEMPTS):
            self.check_open()
            stream = Stream(model, search, (changed := Signal()).notify)
            recognition = Recognition(self._exchange_with_room(), stream, changed)
            await recognition._open()
            if not stream.found_no_server:
                break
        stream.check()
        return recognition

    async def close(self) -> None:
        """Give the streams a moment to tell the server, which would keep them for a lease."""
        self._closed = True
        for exchange in self._exchanges.values():
            exchange.abandon_all("the session is closed")
        if self._exchanges:
            await asyncio.wait(self._exchanges, timeout=HURRIED_SECONDS)
        if self._channel is not None:
            await self._channel.close()

    def _exchange_with_room(self) -> Exchange:
        for exchange in self._exchanges.values():
            if exchange.has_room():
                return exchange
        self._channel = self._channel or self._endpoint.open_aio_channel()
        carrier = Carrier(self._revision, self._endpoint, self._channel)
        self._exchanges[task := asyncio.create_task(carrier.run())] = carrier.exchange
        task.add_done_callback(self._exchanges.pop)
        return carrier.exchange
