"""Timing a session's commands."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

from seqwire.v1.profile_pb2 import OperationProfile, Profile
from seqwire_server.backends import Backend
from seqwire_server.commands import Answer, Handler
from seqwire_server.commands.calls import label
from seqwire_server.objects.scope import Scope
from seqwire_server.plans.routine import Routine

_MAX_UNREAD = 4096  # Pairs of marks. Beyond that, the server waits for the oldest.

_T = TypeVar("_T")


class Profiler:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._rows: dict[str, OperationProfile] = {}
        self._unread: deque[tuple[OperationProfile, Any, Any]] = deque()

    def watch(self, name: str, handler: Handler) -> Handler:
        def watched(scope: Scope, message: Any, *tail: memoryview) -> Iterator[Answer | None]:
            routine = scope.handles.find(message.routine) if name == "run_routine" else None
            shown = routine.label if isinstance(routine, Routine) else label(name, message)
            row = self._rows.setdefault(shown, OperationProfile(operation=shown))
            row.calls += 1
            row.sent_bytes += message.ByteSize() + sum(map(len, tail))
            answers = self._timed(row, lambda: handler(scope, message, *tail))
            if answers is not None:
                yield from self._follow(row, iter(answers))

        return watched

    def report(self) -> Profile:
        self._read_marks(0)
        return Profile(operations=self._rows.values())

    def _follow(
        self, row: OperationProfile, answers: Iterator[Answer | None]
    ) -> Iterator[Answer | None]:
        """Time each piece on its own, since other sessions may run between them."""
        answered = False
        while piece := self._timed(row, lambda: list(islice(answers, 1))):
            if answer := piece[0]:
                row.round_trips += not answered
                data = answer.pending.result() if answer.pending else b""
                row.received_bytes += answer.reply.ByteSize() + len(data)
                answered = True
            yield answer

    def _timed(self, row: OperationProfile, work: Callable[[], _T]) -> _T:
        start, started = self._backend.mark(), time.perf_counter()
        result = work()
        row.server_seconds += time.perf_counter() - started
        self._unread.append((row, start, self._backend.mark()))
        self._read_marks(_MAX_UNREAD)
        return result

    def _read_marks(self, keep: int) -> None:
        while len(self._unread) > keep:
            row, start, end = self._unread.popleft()
            row.device_seconds += self._backend.seconds_between(start, end)
