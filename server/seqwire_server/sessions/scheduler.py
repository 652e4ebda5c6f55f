"""Whose turn is next: that of the person who has had the least device time for their weight.

This is start-time fair queuing. A GPU runs behind the host, so a turn's time is read from two marks
once the device has passed them, and a person may have only a few turns that it has not finished.
"""

import asyncio
import math
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from seqwire_server.backends import Backend
from seqwire_server.sessions.person import Person
from seqwire_server.sessions.polling import until
from seqwire_server.sessions.thread import DeviceThread, Queued

# How much a person can save up by being idle. It carries a share over a client's round trips.
CREDIT_SECONDS = 0.25

# A GPU runs work in the order it was queued, so this much of each person's is ahead of a newcomer.
MAX_TURNS_AHEAD = 2
MAX_TURNS_AHEAD_ALONE = 8  # This bounds what runs on after a client is gone.

# How far behind the others a turn's time may put its payer. An hour of live streams must not shut
# their owner out for another, and a session that is alone has kept nobody waiting.
_QUEUED, _LIVE, _ALONE = math.inf, CREDIT_SECONDS, -math.inf

Payers = Mapping[Person, float]  # Each with a number that its part of the time is in proportion to.

_T = TypeVar("_T")


class _Share:
    """
    Attributes:
        used: a person's device time over their weight, on the scheduler's clock.
        ends: the marks after their latest turns.
    """

    __slots__ = ("ends", "turns", "used")

    def __init__(self, used: float) -> None:
        self.used = used
        self.turns: deque[Queued] = deque()
        self.ends: deque[Any] = deque(maxlen=MAX_TURNS_AHEAD_ALONE)


def _used(share: _Share) -> float:
    return share.used


class Scheduler:
    """
    Attributes:
        is_shared: whether several sessions or models have worked lately.
        is_ready: whether `take` may have a turn to give.
    """

    def __init__(self, thread: DeviceThread, backend: Backend) -> None:
        self.is_shared = self.is_ready = False
        self._thread, self._loop, self._backend = thread, thread.loop, backend
        self._shares: weakref.WeakKeyDictionary[Person, _Share] = weakref.WeakKeyDictionary()
        self._waiting: dict[_Share, None] = {}  # Of two that are level, the earlier goes first.
        self._clock = 0.0
        self._unpaid: deque[tuple[Any, Any, Payers, float]] = deque()
        self._spent: deque[Any] = deque(maxlen=2 * MAX_TURNS_AHEAD_ALONE)  # Marks to reuse.
        self._unchecked = 0  # How many more of a lone session's turns skip the queue.
        self._awaited: Any = None  # The mark that holds up the next turn.
        self._watcher: asyncio.Task[None] | None = None
        thread.turns = self

    def submit(self, job: Callable[[], _T], payers: Payers) -> asyncio.Future[_T]:
        """Queue a turn, from the loop."""
        share = min(map(self._share, payers), key=_used)
        future = self._loop.create_future()
        share.turns.append((partial(self._timed, job, payers, _QUEUED, share), future))
        self._waiting[share] = None
        self.is_ready = True
        self._loop.stop()
        return future

    def submit_alone(self, job: Callable[[], _T], person: Person) -> asyncio.Future[_T]:
        """The same for the only session at work. While the device keeps up, most of its turns skip
        the queue. They keep nobody waiting, so they are timed only for a named person's status."""
        if not self._unchecked:
            ends = self._share(person).ends
            if not ends or self._backend.has_reached(ends[-1]):
                self._unchecked = MAX_TURNS_AHEAD_ALONE - 1
            return self.submit(job, {person: 1})
        self._unchecked -= 1
        if person.name:
            job = partial(self._timed, job, {person: 1}, _ALONE)
        return self._thread.submit(job)

    def run_first(self, job: Callable[[], _T], payers: Payers) -> _T:
        """Count a job that goes ahead of all turns."""
        try:
            return self._timed(job, payers, _LIVE)
        finally:
            self.settle()

    def take(self) -> Queued | None:
        share = min(self._waiting, key=_used)
        ahead = MAX_TURNS_AHEAD if self.is_shared else MAX_TURNS_AHEAD_ALONE
        if len(share.ends) >= ahead and not self._backend.has_reached(share.ends[-ahead]):
            # The device is busy with their work, and anyone else's would take their place.
            self.is_ready, self._awaited = False, share.ends[-ahead]
            self._watcher = self._watcher or self._loop.create_task(self._watch())
            return None
        self._clock = max(self._clock, share.used)
        turn = share.turns.popleft()
        if not share.turns:
            del self._waiting[share]
            self.is_ready = bool(self._waiting)
        return turn

    def settle(self) -> None:
        """Charge for the turns that the device has finished. This does not wait for it."""
        while self._unpaid and self._backend.has_reached(self._unpaid[0][1]):
            start, end, payers, most_behind = self._unpaid.popleft()
            seconds = self._backend.seconds_between(start, end) / sum(payers.values())
            if most_behind != _QUEUED:  # A queued turn's end stays in `ends`.
                self._spent += start, end
            for person, part in payers.items():
                person.device_seconds += part * seconds
                share = self._share(person)
                used = share.used + part * seconds / person.weight
                share.used = max(share.used, min(used, self._clock + most_behind))

    def _share(self, person: Person) -> _Share:
        least = self._clock - CREDIT_SECONDS
        if (share := self._shares.get(person)) is None:
            share = self._shares[person] = _Share(self._clock)
        elif share.used < least and not share.turns:
            share.used = least
        return share

    def _timed(
        self, job: Callable[[], _T], payers: Payers, most_behind: float, share: _Share | None = None
    ) -> _T:
        mark, spent = self._backend.mark, self._spent
        start = mark(spent.pop() if spent else None)
        try:
            return job()
        finally:
            end = mark(spent.pop() if spent else None)
            self._unpaid.append((start, end, payers, most_behind))
            if share is not None:
                share.ends.append(end)
                self.settle()

    async def _watch(self) -> None:
        await until(lambda: self._backend.has_reached(self._awaited))
        self._watcher, self.is_ready = None, bool(self._waiting)
        self._loop.stop()
