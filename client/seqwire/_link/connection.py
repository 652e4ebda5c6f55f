"""The gRPC streams that carry a session, one after another."""

import atexit
import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import grpc

from seqwire._link.endpoint import Endpoint
from seqwire._link.outbox import Outbox
from seqwire._link.pipeline import Pipeline
from seqwire._link.retries import Retries, is_break
from seqwire._link.waiting import wait_in_slices
from seqwire._link.watchdog import Watchdog
from seqwire._shared.framing import detach
from seqwire._shared.receipts import Received
from seqwire._shared.wire import READ_PATH, REVISION, SERVICE
from seqwire.errors import AuthenticationError, SeqwireError, SessionLostError, UnavailableError
from seqwire.v1.compute_pb2 import Hello, ServerInfo, SessionRequest, SessionResponse

EXIT_SECONDS = 1.0  # How long a process that exits waits for its sessions to close.
CANCEL_SECONDS = 0.5  # How long a request to cancel has to reach the server.

_REFUSALS = ("UNAUTHENTICATED", "PERMISSION_DENIED")


class Connection(threading.Thread):
    """Receives replies, and resumes the session when its stream breaks.

    It does not refer to the link, so that the link can be collected.
    """

    def __init__(self, endpoint: Endpoint, outbox: Outbox, pipeline: Pipeline) -> None:
        super().__init__(name="seqwire-receiver", daemon=True)
        self.opened: Future[None] = Future()
        self.ended: Future[str] = Future()  # Says why.
        self.received_bytes = 0
        self.server = ServerInfo()
        self._endpoint = endpoint
        self.metadata = endpoint.call_metadata()
        self._outbox = outbox
        self._pipeline = pipeline
        self._responses = Received()
        self._secret = b""
        self._attempts = itertools.count()
        self._retries = Retries(f"the session with {endpoint.address}")
        self._call: Any = None
        self._watchdog: Watchdog | None = None  # Of the latest stream.
        self._fault: Exception | None = None
        self._cancelled = threading.Event()

    def close(self, seconds: float) -> None:
        """Let the server finish what is queued, for that long, and then cancel the rest. One
        that is out of reach is waited for only if a reply is due."""
        self._outbox.end()
        if self._retries.connected or self._outbox.awaited:
            wait_in_slices(self._has_stopped, seconds)
        self._cancelled.set()
        if self.cancel_work():
            wait_in_slices(self._has_stopped, CANCEL_SECONDS)
        if self._call is not None:
            self._call.cancel()
        # gRPC cannot close a channel while a write is stuck on it.
        wait_in_slices(self._has_stopped, seconds + EXIT_SECONDS)

    def cancel_work(self) -> bool:
        """Return whether the server can be asked to."""
        if can_ask := self._retries.connected and self.server.revision >= 4:
            self._outbox.cancel()
        return can_ask

    def run(self) -> None:
        self._outbox.exempt_this_thread()
        while isinstance(cause := self._listen(), grpc.RpcError) and is_break(cause.code().name):
            details = self._details(cause)
            pause = None if self._cancelled.is_set() else self._retries.fail(details)
            if pause is None or self._cancelled.wait(pause):
                break
        reason = self._explain(cause)
        reason.__cause__ = cause
        self._pipeline.end(reason)
        self._outbox.abandon()
        if not self.opened.done():
            self.opened.set_exception(reason)
        was_closed = cause is None or self._cancelled.is_set()
        self.ended.set_result("the session has ended" if was_closed else str(reason))

    def _has_stopped(self, seconds: float) -> bool:
        self.join(seconds)
        return not self.is_alive()

    def _listen(self) -> Exception | None:
        """Open a stream, and receive from it until it ends. Return what ended it."""
        hello = Hello(
            revision=REVISION, resumable=True, secret=self._secret, attempt=next(self._attempts)
        )
        first = SessionRequest(hello=hello, responses_received=self._responses.report())
        batches: Future[Iterator[bytes]] = Future()

        def requests() -> Iterator[bytes]:
            yield first.SerializeToString()
            yield from batches.result()

        try:
            with self._endpoint.open_channel() as channel:
                method: Any = channel.stream_stream(f"/{SERVICE}/Session", None, self._decode)
                call = self._call = method(requests(), metadata=self.metadata)
                watchdog = self._watchdog = Watchdog(self._endpoint.address, call.cancel)
                if self._cancelled.is_set():
                    call.cancel()
                for response, tail, size_bytes in call:
                    watchdog.ticks = 0
                    if batches.done():
                        self._receive(response, tail, size_bytes)
                    else:
                        batches.set_result(self._outbox.requests(response.batches_received))
                        self._welcome(response, watchdog)
        except Exception as error:
            return self._fault or error
        finally:
            if self._watchdog:
                self._watchdog.stop()
            self._outbox.interrupt()
            if not batches.done():
                batches.set_result(iter(()))
        return None

    def _welcome(self, response: SessionResponse, watchdog: Watchdog) -> None:
        self._secret, self.server = response.secret, response.welcome
        if self.server.revision >= 4:
            watchdog.expect_heartbeats()
        else:
            watchdog.stop()
        self._retries.succeed(response.welcome.limits.lease_seconds)
        if not self.opened.done():
            self.opened.set_result(None)

    def _decode(self, message: bytes) -> tuple[SessionResponse | None, memoryview | None, int]:
        """Runs on a thread of gRPC's, which nothing may hold up, while this one waits for it."""
        self.received_bytes += len(message)
        try:
            rest, tail = detach(message, READ_PATH)
            response = SessionResponse.FromString(rest)
            replies = response.replies[:]
            if tail is None and replies and all(map(self._pipeline.is_private, replies)):
                for reply in replies:  # Their callers need not wait for this thread.
                    self._pipeline.receive(reply)
                return None, None, len(message)
        except Exception as error:
            self._fault = error  # gRPC's report of it would pass for a broken connection.
            raise
        return response, tail, len(message)

    def _receive(
        self, response: SessionResponse | None, tail: memoryview | None, size_bytes: int
    ) -> None:
        if response is not None and not response.replies:
            self._outbox.confirm(response.batches_received)
            return
        self._responses.add(size_bytes)
        if self._responses.is_due():
            self._outbox.send_receipt(self._responses.report())
        if response is not None:
            for reply in response.replies if tail is None else response.replies[:-1]:
                self._pipeline.receive(reply)
            if tail is not None:
                self._pipeline.receive(response.replies[-1], tail)

    def _details(self, error: grpc.RpcError) -> str:
        return (self._watchdog and self._watchdog.verdict) or error.details() or error.code().name

    def _explain(self, cause: Exception | None) -> SeqwireError:
        address = self._endpoint.address
        details = "the server ended the stream" if cause is None else repr(cause)
        if isinstance(cause, grpc.RpcError):
            code, details = cause.code().name, self._details(cause)
            if not self.opened.done() and code in _REFUSALS:
                return AuthenticationError(f"{address} refused the session: {details}")
            if not self.opened.done() and code == "RESOURCE_EXHAUSTED":
                return UnavailableError(f"{address} refused the session: {details}", code=code)
        if not self.opened.done():
            return UnavailableError(details)
        return SessionLostError(f"the session with {address} has ended: {details}")


@atexit.register
def _close_all() -> None:
    """Otherwise the server would keep this process's tensors for a lease."""
    connections = [each for each in threading.enumerate() if isinstance(each, Connection)]
    deadline = time.monotonic() + EXIT_SECONDS
    for connection in connections:
        connection._outbox.end()
    for connection in connections:
        connection.join(max(0, deadline - CANCEL_SECONDS - time.monotonic()))
    for connection in connections:
        connection.cancel_work()
    for connection in connections:
        connection.join(max(0, deadline - time.monotonic()))
