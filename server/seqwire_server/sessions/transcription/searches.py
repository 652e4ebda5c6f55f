"""Beam searches of many recordings, which the device advances together."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from seqwire_server.backends import Array, Backend
from seqwire_server.backends.text.live import LiveSearch
from seqwire_server.backends.text.scores import log_probabilities

_Group = list[tuple[LiveSearch, list[Array]]]


class Searches:
    def __init__(
        self, backend: Backend, on_device: Callable[[Callable[[], Any]], Awaitable[Any]]
    ) -> None:
        self._backend, self._on_device = backend, on_device
        # By hot words, of which each decoder has its own, even if none.
        self._groups: dict[int, tuple[_Group, asyncio.Task[None]]] = {}

    async def advance(self, search: LiveSearch, logits: list[Array]) -> None:
        """Those that ask before the event loop's next pass, with the same options, share a job."""
        if (key := id(search.hotwords)) not in self._groups:
            self._groups[key] = [], asyncio.create_task(self._run(key))
        group, task = self._groups[key]
        group.append((search, logits))
        await asyncio.shield(task)

    async def _run(self, key: int) -> None:
        group, _ = self._groups.pop(key)

        def job() -> None:
            x = self._backend.xp.concatenate([part for _, parts in group for part in parts])
            lengths = np.array([sum(map(len, parts)) for _, parts in group])
            logs = log_probabilities(self._backend, "logits", x)
            LiveSearch.advance([search for search, _ in group], logs, lengths)

        await self._on_device(job)
