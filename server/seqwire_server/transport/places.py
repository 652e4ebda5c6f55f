"""The limits on sessions and streams: the server's, and each person's."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Literal

from seqwire.errors import OutOfMemoryError, UnavailableError
from seqwire.v1.compute_pb2 import Limits
from seqwire_server.sessions import Person
from seqwire_server.transport.metrics import Counts

Kind = Literal["sessions", "streams"]


class FullError(OutOfMemoryError):
    """All places of that kind are in use. A lack of memory has the same status."""

    kind: Kind


class Places:
    def __init__(self, counts: Counts, limits: Limits) -> None:
        self._counts = counts
        self._limits = {"sessions": limits.max_sessions, "streams": limits.max_streams}
        self._left = asyncio.Event()

    def take(self, kind: Kind, person: Person | None) -> Callable[[], None]:
        """Return what gives the place up."""
        if not self._counts.serving:
            self._counts.refusals["stopping"] += 1
            raise UnavailableError("the server is stopping")
        if person and person.open[kind] >= person.limits[kind]:
            raise self._refusal(kind, person.name, person.limits[kind])
        if getattr(self._counts, kind) >= self._limits[kind]:
            raise self._refusal(kind, "the server", self._limits[kind])
        self._add(kind, person, 1)
        return partial(self._add, kind, person, -1)

    async def wait_until_empty(self) -> None:
        while self._counts.sessions or self._counts.streams:
            self._left.clear()
            await self._left.wait()

    def _add(self, kind: Kind, person: Person | None, change: int) -> None:
        setattr(self._counts, kind, getattr(self._counts, kind) + change)
        if person:
            person.open[kind] += change
        if change < 0:
            self._left.set()

    def _refusal(self, kind: Kind, whose: str, limit: int) -> FullError:
        self._counts.refusals[kind] += 1
        error = FullError(f"{whose}'s limit is reached: all {limit:,} {kind} are in use")
        error.kind = kind
        return error
