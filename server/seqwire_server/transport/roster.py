"""The open sessions: who is admitted, who may resume, and how they all end."""

import asyncio
import contextlib
import copy
import itertools
import logging
import secrets
from collections.abc import AsyncIterator, Iterator

from seqwire.errors import OutOfMemoryError, SeqwireError, SessionLostError, UnavailableError
from seqwire_server.sessions import Executor
from seqwire_server.transport.conversation import Conversation
from seqwire_server.transport.metrics import Counts

log = logging.getLogger(__name__)


class Roster:
    def __init__(self, executor: Executor, counts: Counts) -> None:
        self._executor, self._counts = executor, counts
        self._max_sessions = executor.info().limits.max_sessions
        self._max_streams = executor.info().limits.max_streams
        self._open: dict[bytes, tuple[int, Conversation]] = {}  # By secret, issued or not.
        self._streams: set[asyncio.Timeout] = set()
        self._reason = SeqwireError("")  # For which all are ended.
        self._numbers = itertools.count(1)  # Which name sessions in the log.
        self._left = asyncio.Event()

    def open(self, resumable: bool, peer: str) -> Conversation:
        self._admit()
        secret, number = secrets.token_bytes(32), next(self._numbers)

        def on_end(event: str) -> None:
            del self._open[secret]
            self._leave()
            self._note(event, session=number)

        conversation = Conversation(self._executor, self._counts, secret * resumable, on_end)
        self._open[secret] = number, conversation
        self._note("opened", session=number, peer=peer)
        return conversation

    def resume(self, secret: bytes, peer: str) -> Conversation:
        if secret not in self._open:
            self._counts.refusals["secret"] += 1
            raise SessionLostError("its lease ran out, or the server has restarted")
        number, conversation = self._open[secret]
        self._note("resumed", session=number, peer=peer)
        return conversation

    @contextlib.contextmanager
    def visit(self) -> Iterator[None]:
        """Count a call as a session while it lasts."""
        self._admit()
        try:
            yield
        finally:
            self._leave()

    @contextlib.asynccontextmanager
    async def stream(self) -> AsyncIterator[None]:
        """Count a Recognize call while it lasts, and let `end_all` end it."""
        self._check_room("streams", self._counts.streams, self._max_streams)
        self._counts.streams += 1
        self._streams.add(stop := asyncio.timeout(None))
        try:
            async with stop:
                yield
        except TimeoutError:
            raise copy.copy(self._reason) from None
        except SeqwireError as error:
            self._counts.failures[error.code] += 1
            raise
        finally:
            self._streams.remove(stop)
            self._counts.streams -= 1
            self._left.set()

    async def wait_until_empty(self) -> None:
        while self._counts.sessions or self._counts.streams:
            self._left.clear()
            await self._left.wait()

    def end_all(self, reason: SeqwireError) -> None:
        for _, conversation in list(self._open.values()):
            conversation.end(reason)
        self._reason = reason
        for stop in self._streams:
            stop.reschedule(0)

    def _admit(self) -> None:
        self._check_room("sessions", self._counts.sessions, self._max_sessions)
        self._counts.sessions += 1

    def _check_room(self, kind: str, count: int, limit: int) -> None:
        if not self._counts.serving:
            self._counts.refusals["stopping"] += 1
            raise UnavailableError("the server is stopping")
        if count >= limit:
            self._counts.refusals[kind] += 1
            raise OutOfMemoryError(f"all {limit:,} {kind} are in use")

    def _leave(self) -> None:
        self._counts.sessions -= 1
        self._left.set()

    def _note(self, event: str, **fields: object) -> None:
        self._counts.events[event] += 1
        log.info("session %s", event, extra=fields)
