"""Streaming recognition on the event loop, with no thread for a stream."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from numpy.typing import ArrayLike

from seqwire._link.endpoint import Endpoint
from seqwire._link.link import HURRIED_SECONDS
from seqwire._recognize.exchange import METHOD, OPENING_ATTEMPTS, OPENING_SECONDS, Exchange
from seqwire._recognize.transcript import Transcript
from seqwire.errors import SessionLostError
from seqwire.v1.recognize_pb2 import RecognizeResponse, StreamSearch


class Recognition:
    """As `seqwire.Recognition`, with `send`, `finish` and `close` awaited, and `async for`.

    Await each `send` before the next call. Cancelling one ends the stream, since it is then unknown
    which of its frames were sent.
    """

    def __init__(self, carrier: "_Carrier", task: asyncio.Task[None]) -> None:
        self._carrier, self._exchange, self._task = carrier, carrier.exchange, task
        self._sending = asyncio.Lock()
        loop, why = asyncio.get_running_loop(), "the stream was dropped"
        weakref.finalize(
            self, lambda: loop.is_closed() or loop.call_soon_threadsafe(carrier.abandon, why)
        )

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._exchange.ended else 'open'})"

    async def __aiter__(self) -> AsyncIterator[Transcript]:
        exchange, seen = self._exchange, 1
        while True:
            await self._carrier.wait_until(lambda: exchange.answered > seen)  # noqa: B023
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
            async with self._sending:
                for request in requests:
                    await self._carrier.wait_until(lambda: exchange.has_room)
                    exchange.send(request)
                    await asyncio.sleep(0)  # It sets off now, whatever the caller does next.
        except asyncio.CancelledError:
            self._carrier.abandon("a send was cancelled, which ends the stream")
            raise

    async def finish(self) -> Transcript:
        """End the utterance, and wait for all of its labels."""
        async with self._sending:
            await self._carrier.wait_until(lambda: self._exchange.has_room)
            self._exchange.finish()
        await self._carrier.wait_until(lambda: False)
        return self.partial

    async def close(self) -> None:
        """Abandon the stream, unless it has finished."""
        self._carrier.abandon("the stream was closed")
        if self._exchange.has_failed:  # The next stream may need its place on the server.
            await asyncio.wait([self._task], timeout=HURRIED_SECONDS)


class Streams:
    """A session's live streams, and their channel."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channel: grpc.aio.Channel | None = None
        self._carriers: dict[asyncio.Task[None], _Carrier] = {}
        self._closed = False

    def check_open(self) -> None:
        if self._closed:
            raise SessionLostError("the session is closed")

    async def open(self, model: str, search: StreamSearch | None) -> Recognition:
        for _ in range(OPENING_ATTEMPTS):
            self.check_open()
            channel = self._channel = self._channel or self._endpoint.open_aio_channel()
            exchange = Exchange(model, self._endpoint.address, search)
            carrier = _Carrier(exchange, channel, self._endpoint.call_metadata())
            stream = Recognition(carrier, task := asyncio.create_task(carrier.run()))
            self._carriers[task] = carrier
            task.add_done_callback(self._carriers.pop)
            await carrier.wait_until_open()
            if not exchange.found_no_server:
                break
        exchange.check()
        return stream

    async def close(self) -> None:
        """Give the streams a moment to tell the server, which would keep them for a lease."""
        self._closed = True
        for carrier in self._carriers.values():
            carrier.abandon("the session is closed")
        if self._carriers:
            await asyncio.wait(self._carriers, timeout=HURRIED_SECONDS)
        if self._channel is not None:
            await self._channel.close()


class _Carrier:
    """Makes a stream's calls, one after another. It does not refer to the `Recognition`, so that
    dropping that ends the stream."""

    def __init__(self, exchange: Exchange, channel: "grpc.aio.Channel", metadata: object) -> None:
        self.exchange, self._metadata = exchange, metadata
        self._method: Any = channel.stream_stream(METHOD, None, RecognizeResponse.FromString)
        self._changed = asyncio.Event()

    def abandon(self, why: str, code: str = "CANCELLED") -> None:
        self.exchange.abandon(code, why)
        self._changed.set()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Or until the stream has ended. Raise its failure."""
        await self._wait(condition)
        self.exchange.check()

    async def wait_until_open(self) -> None:
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                await self._wait(lambda: self.exchange.answered > 0)
        except TimeoutError:
            self.abandon("the stream's opening was not answered", "DEADLINE_EXCEEDED")

    async def run(self) -> None:
        try:
            while (pause := self.exchange.end_call(*await self._call())) is not None:
                await asyncio.sleep(pause)
        finally:
            self.abandon("the stream was closed")

    async def _wait(self, condition: Callable[[], bool]) -> None:
        while not (self.exchange.ended or condition()):
            self._changed.clear()
            await self._changed.wait()

    async def _call(self) -> tuple[str, str | None]:
        requests: asyncio.Queue[bytes | None] = asyncio.Queue()
        try:
            call = self._method(metadata=self._metadata)
        except grpc.aio.UsageError:  # The channel is closed.
            return "ABORTED", "the session is closed"
        self.exchange.begin_call(requests.put_nowait, call.cancel)
        writer = asyncio.create_task(_write(call, requests))
        try:
            with contextlib.suppress(grpc.aio.AioRpcError):
                while (response := await call.read()) is not grpc.aio.EOF:
                    self.exchange.receive(response)
                    self._changed.set()
        except asyncio.CancelledError:  # A read raises it too when only the call was cancelled.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            writer.cancel()
        return (await call.code()).name, await call.details()


async def _write(call: Any, requests: asyncio.Queue[bytes | None]) -> None:
    # A write raises these once the call has ended. The reader learns why.
    with contextlib.suppress(grpc.RpcError, grpc.aio.InternalError, asyncio.InvalidStateError):
        while (request := await requests.get()) is not None:
            await call.write(request)
        await call.done_writing()
