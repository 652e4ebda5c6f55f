"""Admits, resumes and ends sessions and live streams."""

import asyncio
import contextlib
import heapq
import itertools
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from seqwire._shared.checks import invalid
from seqwire.errors import SeqwireError, SessionLostError
from seqwire_server.model_names import find_model
from seqwire_server.sessions import Executor, Person
from seqwire_server.sessions.person import present_person
from seqwire_server.sessions.streams import Batcher
from seqwire_server.sessions.transcription import Transcriber
from seqwire_server.transport.backlog import Backlog
from seqwire_server.transport.conversation import Conversation
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.people import Caller, People
from seqwire_server.transport.places import Places
from seqwire_server.transport.recognize import Utterance
from seqwire_server.transport.recognize_many import StreamGroup
from seqwire_server.transport.resumable import Resumable

log = logging.getLogger(__name__)

MAX_HOLDERS = 10  # The people, and the sessions, that the log names when memory is refused.
QUIET_SECONDS = 1.0  # Between two such entries.

_T = TypeVar("_T")


@dataclass
class _About:
    """A session, as the log names it. Its person's name may change with the tokens file."""

    number: int
    peer: str
    person: Person | None

    def fields(self) -> dict[str, object]:
        name = {"person": self.person.name} if self.person else {}
        return {"session": self.number, "peer": self.peer, **name}


class _Open(NamedTuple):
    conversation: Conversation
    about: _About


class SessionRegistry:
    def __init__(self, executor: Executor, people: People, counts: Counts) -> None:
        self._executor, self._people, self._counts = executor, people, counts
        self._places = Places(counts, limits := executor.info().limits)
        self._max_streams, self._lease_seconds = limits.max_streams, limits.lease_seconds
        self._open: dict[bytes, _Open] = {}  # By secret, issued or not.
        self._streams: dict[bytes, Resumable] = {}  # The same.
        self._empty: dict[bytes, Resumable] = {}  # Those that keep only their last responses.
        self.backlog = Backlog()
        self._numbers = itertools.count(1)  # Which name sessions in the log.
        self._quiet_until = 0.0
        counts.on_exhausted = self._log_holders

    def open(self, caller: Caller, resumable: bool, peer: str) -> Conversation:
        leave = self._places.take("sessions", person := caller.person)
        secret = secrets.token_bytes(32)
        about = _About(next(self._numbers), peer, person)

        def on_end(event: str) -> None:
            del self._open[secret], caller.endings[secret]
            leave()
            self._note(event, about)

        terms = self._counts, self.backlog, secret * resumable, on_end
        conversation = Conversation(self._executor, person, *terms)
        self._open[secret], caller.endings[secret] = _Open(conversation, about), conversation.end
        self._note("opened", about)
        return conversation

    def resume(self, secret: bytes, peer: str) -> Conversation:
        conversation, about = self._find(self._open, secret)
        about.peer = peer
        self._note("resumed", about)
        return conversation

    @contextlib.contextmanager
    def visit(self, person: Person | None) -> Iterator[None]:
        """Count a call as a session while it lasts."""
        leave = self._places.take("sessions", person)
        try:
            yield
        finally:
            leave()

    @contextlib.asynccontextmanager
    async def transcription(self, caller: Caller, model: str) -> AsyncIterator[Transcriber]:
        """Count a call as a stream while it lasts."""
        found, leave = self._find_model(model), self._places.take("streams", caller.person)
        stop, reasons = asyncio.timeout(None), list[SeqwireError]()

        def end(reason: SeqwireError) -> None:
            reasons.append(reason)
            stop.reschedule(0)

        caller.endings[stop] = end
        present_person.set(caller.person)
        try:
            async with stop:
                yield found
        except TimeoutError:
            raise reasons.pop() from None
        finally:
            del caller.endings[stop]
            leave()

    def open_stream(self, caller: Caller, name: str, resumable: bool) -> Resumable:
        (model, leave), secret = self._take_place(caller, name), secrets.token_bytes(32)

        def on_release() -> None:
            leave()
            self._note_empty(secret, True)

        terms = self._counts, secret * resumable, self._lease_seconds
        forget = partial(self._forget, caller, secret)
        return self._keep(caller, secret, Utterance(model, *terms, on_release, forget))

    def open_group(self, caller: Caller) -> Resumable:
        secret, take_place = secrets.token_bytes(32), partial(self._take_place, caller)
        hooks = partial(self._note_empty, secret), partial(self._forget, caller, secret)
        group = StreamGroup(take_place, self._counts, secret, self._lease_seconds, *hooks)
        return self._keep(caller, secret, group)

    def resume_streams(self, secret: bytes, kind: type[Resumable]) -> Resumable:
        if not isinstance(found := self._find(self._streams, secret), kind):
            raise invalid("secret", "from another method", "one that this method gave")
        return found

    async def wait_until_empty(self) -> None:
        await self._places.wait_until_empty()

    def end_all(self, reason: SeqwireError) -> None:
        for conversation, _ in list(self._open.values()):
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

    def _keep(self, caller: Caller, secret: bytes, streams: Resumable) -> Resumable:
        self._streams[secret], caller.endings[secret] = streams, streams.end
        return streams

    def _forget(self, caller: Caller, secret: bytes) -> None:
        del self._streams[secret], caller.endings[secret]
        self._empty.pop(secret, None)

    def _find(self, by_secret: dict[bytes, _T], secret: bytes) -> _T:
        if secret not in by_secret:
            self._counts.refusals["secret"] += 1
            raise SessionLostError("its lease ran out, or the server has restarted")
        return by_secret[secret]

    def _take_place(self, caller: Caller, model: str) -> tuple[Batcher, Callable[[], None]]:
        """Admit a live stream to the model of that name."""
        if (found := self._executor.models.get(self._find_model(model).info.name)) is None:
            self._counts.failures["INVALID_ARGUMENT"] += 1
            expected = "one for live streams. That one transcribes whole recordings only"
            raise invalid("model", repr(model), expected)
        present_person.set(caller.person)
        return found, self._places.take("streams", caller.person)

    def _find_model(self, model: str) -> Transcriber:
        if (found := find_model(served := self._executor.transcribers, model)) is None:
            self._counts.failures["NOT_FOUND"] += 1
            names = ", ".join(served) or "none; start the server with --model NAME=PATH"
            raise invalid("model", repr(model), f"one that is served: {names}", "NOT_FOUND")
        return found

    def _note(self, event: str, about: _About) -> None:
        self._counts.events[event] += 1
        log.info("session %s", event, extra=about.fields())

    def _log_holders(self, reason: str) -> None:
        if (now := time.monotonic()) < self._quiet_until:
            return
        self._quiet_until = now + QUIET_SECONDS
        largest = partial(heapq.nlargest, MAX_HOLDERS, key=lambda each: each["bytes"])
        people = ({"person": row.name, "bytes": row.memory_bytes} for row in self._people.usage())
        sessions = (
            about.fields() | {"bytes": own.memory.used_bytes} for own, about in self._open.values()
        )
        holders = {
            kind: largest(each for each in rows if each["bytes"])
            for kind, rows in [("people", people), ("sessions", sessions)]
        }
        total = self._executor.info().server_bytes
        log.info("out of memory", extra={"reason": reason, "bytes": total, **holders})
