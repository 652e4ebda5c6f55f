"""A session's requests and responses, over however many streams it takes."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import grpc

from seqwire._shared.checks import invalid
from seqwire._shared.receipts import Kept, Received
from seqwire._shared.wire import HEARTBEAT_SECONDS
from seqwire.errors import OutOfMemoryError, SeqwireError, SessionLostError
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1.error_pb2 import ErrorCode
from seqwire_server.sessions import Answer, Executor, Person, Turn
from seqwire_server.transport.backlog import Backlog
from seqwire_server.transport.inbox import Inbox, decode_request
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.replies import encode_response

log = logging.getLogger(__name__)

# Turns' worth of answers that may wait for a slow reader before its session pauses.
MAX_UNSENT_TURNS = 4

Context = grpc.aio.ServicerContext[Any, Any]
_Decoded = tuple[bytes, pb.SessionRequest, memoryview | None]  # A message, and what it holds.


class Conversation:
    """Batches wait in the inbox, run in turns, and leave answers, which wait to be sent.

    All of that outlasts a stream, which only adds a reader and a writer. Either may be cancelled
    at any `await`, so neither holds anything across one that the next stream would miss. Between
    two streams, work pauses.

    Args:
        secret: what resumes it. Without one it ends with its stream, and needs no receipts.
        on_end: called once, with "closed", "expired" or "ended".
    """

    def __init__(
        self,
        executor: Executor,
        person: Person | None,
        counts: Counts,
        backlog: Backlog,
        secret: bytes,
        on_end: Callable[[str], None],
    ) -> None:
        self._executor, self._counts, self._secret, self._on_end = executor, counts, secret, on_end
        self._session = executor.open_session(person)
        self.memory = self._session.memory
        self._inbox, self._begun = Inbox(), Received()
        self._in_batch = self._in_turn = self._closing = self._ended = False
        self._unsent: deque[list[Answer]] = deque()
        self._kept = Kept()
        self._backlog, self._backlog_bytes = backlog, 0
        self._attempt = 0
        self._is_heartbeat_due = False
        self._news = asyncio.Event()  # For the writer.
        self._tasks: list[asyncio.Task[None]] = []
        self._verdict: asyncio.Future[SeqwireError | None] | None = None  # Of the present stream.
        self._lease: asyncio.TimerHandle | None = None

    async def attend(self, context: Context, responses_received: int, attempt: int) -> None:
        """Serve a stream in place of any other, until it ends. Raises what its status should be."""
        if attempt < self._attempt:
            raise SessionLostError("a later stream has resumed the session")
        self._check_receipt(responses_received)
        self._attempt = attempt
        self._dismiss(SessionLostError("the session was resumed on another stream"))
        self._stop_lease()
        self._kept.rewind(responses_received)
        self._inbox = Inbox(self._begun.count)  # The client sends the rest again.
        welcome = pb.SessionResponse(
            welcome=self._executor.info(),
            secret=self._secret,
            batches_received=self._begun.report(),
        )
        verdict = self._verdict = asyncio.get_running_loop().create_future()
        works = [self._read(context), self._write(context, welcome.SerializeToString())]
        if self._secret:
            works.append(self._beat())
        self._tasks = [asyncio.create_task(work) for work in works]
        for task in self._tasks:
            task.add_done_callback(self._task_done)
        self._advance()
        try:
            if error := await verdict:
                raise error
        finally:
            if verdict is self._verdict:
                self._lose_stream()

    def end(self, reason: SeqwireError | None, event: str = "ended") -> None:
        """Free all that the session holds, and then tell its stream why."""
        if self._ended:
            return
        self._ended = True
        self._stop_lease()
        self._inbox, self._kept, self._unsent = Inbox(), Kept(), deque()
        self._count_backlog()
        self._executor.turns.close(self._session)
        self._dismiss(reason)
        self._on_end(event)

    # Streams

    def _dismiss(self, reason: SeqwireError | None) -> None:
        for task in self._tasks:
            task.cancel()
        if self._verdict is not None and not self._verdict.done():
            self._verdict.set_result(reason)
        self._tasks, self._verdict = [], None

    def _lose_stream(self) -> None:
        if not self._secret:
            self.end(None, "closed")
            return
        self._dismiss(SeqwireError("the stream ended without `close`", code="UNAVAILABLE"))
        self._counts.disconnected_sessions += 1
        seconds = self._executor.info().limits.lease_seconds
        self._lease = asyncio.get_running_loop().call_later(seconds, self.end, None, "expired")

    def _stop_lease(self) -> None:
        if self._lease is not None:
            self._lease.cancel()
            self._lease = None
            self._counts.disconnected_sessions -= 1

    def _task_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and task in self._tasks:
            if isinstance(error, EOFError | grpc.aio.BaseError):
                self._lose_stream()
            else:
                self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, MemoryError):
            error = SessionLostError("the server has no host memory left for its messages")
            self._counts.add_failure(OutOfMemoryError.code, error.message)
        elif not isinstance(error, SeqwireError):
            log.error("a session failed", exc_info=error)
            error = SessionLostError("a fault in the server; see its log")
        self.end(error)

    async def _read(self, context: Context) -> None:
        """It reads ahead of the batch that runs, which may be waiting for a later receipt."""
        while (message := await context.read()) is not grpc.aio.EOF:
            self._counts.received_bytes += len(message)
            request, tail = decode_request(message)
            if request.cancel:
                self.end(None, "closed")
                return
            if request.responses_received:
                self._check_receipt(request.responses_received)
                self._kept.confirm(request.responses_received)
                self._news.set()
            self._inbox.put(request, message)
            self._advance((message, request, tail))
            await self._inbox.wait_for_room()
        if self._secret and not self._inbox.closed:
            raise EOFError  # A broken stream can look like a finished one.
        self._inbox.closed = True
        self._advance()

    def _check_receipt(self, count: int) -> None:
        if not self._kept.can_confirm(count):
            raise invalid("responses_received", count, "from the last receipt to the number sent")

    async def _write(self, context: Context, welcome: bytes) -> None:
        message: bytes | None = welcome
        while message is not None:
            self._counts.sent_bytes += len(message)
            await context.write(message)
            message = await self._next_response()
        self.end(None, "closed")

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._is_heartbeat_due = True
            self._news.set()

    def _must_beat(self) -> bool:
        return self._is_heartbeat_due

    async def _next_response(self) -> bytes | None:
        while True:
            if self._is_heartbeat_due or (self._secret and self._begun.is_due()):
                self._is_heartbeat_due = False
                return pb.SessionResponse(batches_received=self._begun.report()).SerializeToString()
            if message := self._kept.next_again():
                return message
            if self._unsent and self._kept.has_room():
                if (message := await encode_response(self._unsent[0], self._must_beat)) is None:
                    continue
                self._unsent.popleft()
                if self._secret:
                    self._kept.add(message)
                self._advance()
                return message
            if self._closing and not (self._in_batch or self._unsent):
                return None
            self._news.clear()
            await self._news.wait()

    # Turns

    def _advance(self, newest: _Decoded | None = None) -> None:
        """Ask for a turn, if there is work, room for its answers, and a client to want them."""
        self._count_backlog()
        if self._in_turn or self._lease or len(self._unsent) >= MAX_UNSENT_TURNS:
            return
        if not self._in_batch and (message := self._inbox.take()):
            if newest is None or newest[0] is not message:
                newest = message, *decode_request(message)
            _, request, tail = newest
            self._session.begin(request.commands, tail)
            self._counts.commands += len(request.commands)
            self._begun.add(len(message))
            self._in_batch = True
        self._closing = self._closing or self._inbox.is_finished()
        if self._closing or self._begun.is_due():
            self._news.set()
        if self._in_batch:
            self._in_turn = True
            self._executor.turns.take(self._session).add_done_callback(self._turn_done)

    def _count_backlog(self) -> None:
        before, now = self._backlog_bytes, self._inbox.size_bytes + self._kept.size_bytes
        self._backlog_bytes = now
        self._backlog.change(before, now)

    def _turn_done(self, turn: Turn) -> None:
        if error := turn.exception():
            self._fail(error)
        if self._ended:
            return
        answers, finished = turn.result()
        self._in_turn, self._in_batch = False, not finished
        if answers:
            self._unsent.append(answers)
            self._news.set()
        for answer in answers:
            if code := answer.reply.failure.code:
                name = ErrorCode.Name(code).removeprefix("ERROR_CODE_")
                self._counts.add_failure(name, answer.reply.failure.message)
        self._advance()
