"""Admits, resumes and ends sessions and live streams."""

import asyncio
import contextlib
import itertools
import logging
import secrets
from collections.abc import Iterator
from functools import partial
from typing import TypeVar

from seqwire._shared.checks import invalid
from seqwire.errors import OutOfMemoryError, SeqwireError, SessionLostError, UnavailableError
from seqwire_server.model_names import find_model
from seqwire_server.sessions import Executor
from seqwire_server.sessions.streams import Batcher
from seqwire_server.sessions.transcription import Transcriber
from seqwire_server.transport.conversation import Conversation
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.recognize import Utterance
from seqwire_server.transport.recognize_many import StreamGroup
from seqwire_server.transport.resumable import Resumable

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class SessionRegistry:
    def __init__(self, executor: Executor, counts: Counts) -> None:
        self._executor, self._counts = executor, counts
        self._max_sessions = executor.info().limits.max_sessions
        self._max_streams = executor.info().limits.max_streams
        self._open: dict[bytes, tuple[int, Conversation]] = {}  # By secret, issued or not.
        self._lease_seconds = executor.info().limits.lease_seconds
        self._streams: dict[bytes, Resumable] = {}  # The same.
        self._empty: dict[bytes, Resumable] = {}  # Those that keep only their last responses.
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
        number, conversation = self._find(self._open, secret)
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

    @contextlib.contextmanager
    def transcription(self, model: str) -> Iterator[Transcriber]:
        """Count a call as a stream while it lasts."""
        found = self._admit_stream(model)
        self._counts.streams += 1
        try:
            yield found
        finally:
            self.free_place()

    def take_place(self, model: str) -> Batcher:
        """Admit a live stream to the model of that name."""
        if (found := self._executor.models.get(self._admit_stream(model).info.name)) is None:
            self._counts.failures["INVALID_ARGUMENT"] += 1
            expected = "one for live streams. That one transcribes whole recordings only"
            raise invalid("model", repr(model), expected)
        self._counts.streams += 1
        return found

    def free_place(self) -> None:
        self._counts.streams -= 1
        self._left.set()

    def open_stream(self, name: str, resumable: bool) -> Resumable:
        model, secret = self.take_place(name), secrets.token_bytes(32)

        def on_release() -> None:
            self.free_place()
            self._note_empty(secret, True)

        terms = self._counts, secret * resumable, self._lease_seconds
        self._streams[secret] = Utterance(model, *terms, on_release, partial(self._forget, secret))
        return self._streams[secret]

    def open_group(self) -> Resumable:
        secret = secrets.token_bytes(32)
        hooks = partial(self._note_empty, secret), partial(self._forget, secret)
        self._streams[secret] = StreamGroup(self, self._counts, secret, self._lease_seconds, *hooks)
        return self._streams[secret]

    def resume_streams(self, secret: bytes, kind: type[Resumable]) -> Resumable:
        if not isinstance(found := self._find(self._streams, secret), kind):
            raise invalid("secret", "from another method", "one that this method gave")
        return found

    async def wait_until_empty(self) -> None:
        while self._counts.sessions or self._counts.streams:
            self._left.clear()
            await self._left.wait()

    def end_all(self, reason: SeqwireError) -> None:
        for _, conversation in list(self._open.values()):
            conversation.end(reason)
        for streams in list(self._streams.values()):
            streams.end(reason)

    def _note_empty(self, secret: bytes, is_empty: bool) -> None:
        if not is_empty:
            self._empty.pop(secret, None)
            return
        self._empty[secret] = self._streams[secret]
        if len(self._empty) > self._max_streams:
            next(iter(self._empty.values())).end()

    def _forget(self, secret: bytes) -> None:
        del self._streams[secret]
        self._empty.pop(secret, None)

    def _find(self, by_secret: dict[bytes, _T], secret: bytes) -> _T:
        if secret not in by_secret:
            self._counts.refusals["secret"] += 1
            raise SessionLostError("its lease ran out, or the server has restarted")
        return by_secret[secret]

    def _admit(self) -> None:
        self._check_room("sessions", self._counts.sessions, self._max_sessions)
        self._counts.sessions += 1

    def _admit_stream(self, model: str) -> Transcriber:
        self._check_room("streams", self._counts.streams, self._max_streams)
        if (found := find_model(served := self._executor.transcribers, model)) is None:
            self._counts.failures["NOT_FOUND"] += 1
            names = ", ".join(served) or "none; start the server with --model NAME=PATH"
            raise invalid("model", repr(model), f"one that is served: {names}", "NOT_FOUND")
        return found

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
