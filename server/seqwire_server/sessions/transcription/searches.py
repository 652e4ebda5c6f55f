"""Beam searches of many recordings, which the device advances together."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import numpy as np

from seqwire_server.backends import Array, Backend
from seqwire_server.backends.text.live import LiveSearch
from seqwire_server.backends.text.scores import log_probabilities
from seqwire_server.sessions.person import Person, present_person
from seqwire_server.sessions.scheduler import Payers

_Group = dict[LiveSearch, tuple[list[Array], Person | None]]  # Those that are still wanted.


class OnDevice(Protocol):
    def __call__(
        self,
        function: Callable[[], Any],
        callers: Payers | None = ...,
        is_wanted: Callable[[], bool] = ...,
    ) -> Awaitable[Any]:
        """Run it on the device's thread, in the turns of `callers` or else of the present one.

        Where it pauses, other jobs run. It is cancelled with its future, or once it is not wanted,
        and then gives None.
        """


class Searches:
    def __init__(self, backend: Backend, on_device: OnDevice) -> None:
        self._backend, self._on_device = backend, on_device
        # By hot words, of which each decoder has its own, even if none.
        self._groups: dict[int, tuple[_Group, asyncio.Task[None]]] = {}

    async def advance(self, search: LiveSearch, logits: list[Array]) -> None:
        """Those that ask before the event loop's next pass, with the same options, share a job."""
        if (key := id(search.hotwords)) not in self._groups:
            self._groups[key] = {}, asyncio.create_task(self._run(key))
        group, task = self._groups[key]
        group[search] = logits, present_person.get()
        try:
            await asyncio.shield(task)
        finally:
            del group[search]

    async def _run(self, key: int) -> None:
        group, _ = self._groups.pop(key)
        searches, logits = list(group), [parts for parts, _ in group.values()]

        def job() -> None:
            x = self._backend.xp.concatenate([part for parts in logits for part in parts])
            lengths = np.array([sum(map(len, parts)) for parts in logits])
            logs = log_probabilities(self._backend, "logits", x)
            LiveSearch.advance(searches, logs, lengths)

        callers = Counter(person for _, person in group.values() if person)
        await self._on_device(job, callers, lambda: bool(group))
