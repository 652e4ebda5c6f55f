"""Live streams that outlast their call, for a lease."""

import asyncio
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import grpc

from seqwire.errors import SeqwireError, SessionLostError
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.metrics import Counts


class Resumable(ABC):
    """What a series of calls serves, one call at a time.

    Args:
        secret: what resumes it. Without one it ends with its call.
        on_end: called once, when nothing can resume it.
    """

    farewell_seconds = 0.0  # After `end`, for its call to send the responses that are ready.

    def __init__(
        self, counts: Counts, secret: bytes, lease_seconds: float, on_end: Callable[[], None]
    ) -> None:
        self._counts, self._secret = counts, secret
        self._lease_seconds, self._on_end = lease_seconds, on_end
        self._attempt = 0
        self._ended = False
        self._one_call = asyncio.Lock()
        self._stop: asyncio.Timeout | None = None  # Ends the latest call.
        self._reason: SeqwireError = SessionLostError("the stream was resumed on another call")
        self._lease: asyncio.TimerHandle | None = None

    async def attend(self, context: Context, first: Any) -> None:
        """Serve a call in place of any other, until it ends. Raises what its status should be."""
        if first.resume.attempt < self._attempt:
            raise SessionLostError("a later call has resumed the stream")
        self._attempt = first.resume.attempt
        self._dismiss(0)
        stop = self._stop = asyncio.timeout(None)
        is_over = not self._secret
        try:
            try:
                async with stop, self._one_call:
                    is_over |= await self._converse(context, first)
            finally:
                if is_latest := self._stop is stop:
                    self._stop = None
        except TimeoutError:
            raise copy.copy(self._reason) from None
        except SeqwireError as error:
            self._fail(error)
            raise
        finally:
            if is_over:
                self.end()
            elif is_latest and not self._ended:
                self._lease = asyncio.get_running_loop().call_later(self._lease_seconds, self.end)
        if not is_over:
            raise SeqwireError("the call ended without `close`", code="UNAVAILABLE")

    def end(self, reason: SeqwireError | None = None) -> None:
        if not self._ended:
            self._ended, self._reason = True, reason or SessionLostError("the stream has ended")
            self._dismiss(self.farewell_seconds)
            self._release()
            self._on_end()

    @abstractmethod
    async def _converse(self, context: Context, first: Any) -> bool:
        """Return whether the client is done with it. A broken call can look like a whole one."""

    @abstractmethod
    def _fail(self, error: SeqwireError) -> None:
        """`_converse` has raised that."""

    @abstractmethod
    def _release(self) -> None:
        """Close what streams it still has."""

    async def _read(self, context: Context) -> bytes | None:
        if (message := await context.read()) is grpc.aio.EOF:
            return None
        self._counts.received_bytes += len(message)
        return bytes(message)

    async def _write(self, context: Context, response: bytes) -> None:
        self._counts.sent_bytes += len(response)
        await context.write(response)

    def _dismiss(self, seconds: float) -> None:
        if self._stop is not None:
            self._stop.reschedule(seconds and asyncio.get_running_loop().time() + seconds)
        if self._lease is not None:
            self._lease.cancel()
        self._stop = self._lease = None
