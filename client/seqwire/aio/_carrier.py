"""The tasks that carry a session's live streams."""

import asyncio
import contextlib
import math
from typing import Any

import grpc

from seqwire._link.endpoint import Endpoint
from seqwire._recognize.group import new_exchange


class Signal:
    """An `asyncio.Event` that is never left set, and costs less for each wait."""

    __slots__ = ("_loop", "_waiters")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        if self._waiters:
            self._waiters = [each for each in self._waiters if not each.done()]
        self._waiters.append(waiter := self._loop.create_future())
        return waiter

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()


class Carrier:
    """Makes an exchange's calls, one after another. It refers to no `Recognition`, so that dropping
    one ends its stream."""

    def __init__(self, revision: int, endpoint: Endpoint, channel: "grpc.aio.Channel") -> None:
        self._woken = Signal()
        self.exchange = new_exchange(revision, endpoint.address, self._woken.notify)
        self._metadata = endpoint.call_metadata()
        self._method: Any = channel.stream_stream(self.exchange.method)

    async def run(self) -> None:
        try:
            while (pause := self.exchange.end_call(*await self._call())) is not None:
                await asyncio.sleep(pause)
        finally:
            self.exchange.abandon_all("the stream was closed")

    async def _call(self) -> tuple[str, str | None]:
        try:
            call = self._method(metadata=self._metadata)
        except grpc.aio.UsageError:  # The channel is closed.
            return "ABORTED", "the session is closed"
        loop = asyncio.get_running_loop()

        def cancel() -> None:
            """From any thread."""
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(call.cancel)

        self.exchange.begin_call(cancel)
        writer = asyncio.create_task(self._write(call))
        try:
            with contextlib.suppress(grpc.aio.AioRpcError):
                while (response := await call.read()) is not grpc.aio.EOF:
                    self.exchange.receive(response)
        except asyncio.CancelledError:  # A read raises it too when only the call was cancelled.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            writer.cancel()
        return (await call.code()).name, await call.details()

    async def _write(self, call: Any) -> None:
        loop, woken = asyncio.get_running_loop(), self._woken
        # A write raises these once the call has ended. The reader learns why.
        with contextlib.suppress(grpc.RpcError, grpc.aio.InternalError, asyncio.InvalidStateError):
            while (request := self.exchange.next_request()) is not None:
                if isinstance(request, bytes):
                    await call.write(request)
                elif request == math.inf:
                    await woken.wait()
                else:
                    timer = loop.call_later(request, woken.notify)
                    await woken.wait()
                    timer.cancel()
            await call.done_writing()
