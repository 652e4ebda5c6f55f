"""Windows that wait, and which of them form the next batch."""

import asyncio
import bisect
import time
from collections import deque
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.text.segments import Segment
from seqwire_server.backends import Array
from seqwire_server.sessions.person import Person, present_person
from seqwire_server.sessions.transcription.scorers import Scorer

MAX_ROWS = 64
SHRUNK_SECONDS = 60.0  # For so long after a batch did not fit, batches are smaller.


class Frames(NamedTuple):
    """What a model made of a window, or a part of that.

    Attributes:
        path, logs: each frame's best class, and that one's log-probability.
        scores: the logits on the device, if they were wanted.
        text: the words of that path, if they were wanted.
    """

    path: NDArray[np.int32]
    logs: NDArray[np.float32]
    scores: Array = None
    text: Segment | None = None

    def part(self, start: int, stop: int | None) -> "Frames":
        scores = None if self.scores is None else self.scores[start:stop]
        return Frames(self.path[start:stop], self.logs[start:stop], scores)


@dataclass(eq=False, slots=True)
class Window:
    samples: NDArray[Any]
    wants_scores: bool
    wants_text: bool
    done: asyncio.Future[Frames]
    place: float = 0.0  # In the queue.
    person: Person | None = field(default_factory=present_person.get)


class Queue:
    """A person's windows keep their order. Those of different people alternate by their weights.

    Args:
        batch_seconds: the most in a batch, with its padding, unless it has only one row.
    """

    def __init__(self, scorer: Scorer, batch_seconds: int, max_rows: int) -> None:
        # A graph that cannot be masked may also mix its rows, as a mean of the whole input does.
        self._scorer, self._max_rows = scorer, min(max_rows, MAX_ROWS) if scorer.can_pad else 1
        self._room = batch_seconds * scorer.per_second
        self._shrunk_room, self._shrunk_until = 0, 0.0
        self._by_length: dict[int, deque[Window]] = {}  # Padded. None is empty.
        self._front = 0.0  # The place of the last window to head a batch.
        self._ends: dict[Person | None, float] = {}  # The place after each person's last window.
        self.count = 0

    def rows(self, length: int) -> int:
        """The most that a batch has of that padded length."""
        room = self._shrunk_room if time.monotonic() < self._shrunk_until else self._room
        return _power_below(min(room // length, self._max_rows) or 1)

    def put(self, window: Window) -> None:
        length = self._scorer.padded(len(window.samples))
        person = window.person
        window.place = max(self._front, self._ends.get(person, 0))
        self._ends[person] = window.place + length / (person.weight if person else 1)
        bisect.insort(self._by_length.setdefault(length, deque()), window, key=attrgetter("place"))
        self.count += 1

    def put_back(self, batch: list[Window], length: int) -> None:
        """It did not fit in memory. For a while, no batch is over half its size."""
        self._shrunk_room = len(batch) * length // 2
        self._shrunk_until = time.monotonic() + SHRUNK_SECONDS
        for window in reversed(batch):
            own = self._scorer.padded(len(window.samples))
            self._by_length.setdefault(own, deque()).appendleft(window)
        self.count += len(batch)

    def take(self) -> tuple[list[Window], int]:
        """The first window, with others of its padded length, and that length.

        Their number is a power of two. Shorter windows fill the batch up to one, where they can.
        """
        queues = self._by_length
        length = min(queues, key=lambda each: queues[each][0].place)
        self._front = max(self._front, queues[length][0].place)
        shorter = sorted(each for each in queues if each < length)
        own = len(queues[length])
        available = own + sum(len(queues[each]) for each in shorter)
        rows = min(_power_below(2 * own - 1), _power_below(available), self.rows(length))
        batch: list[Window] = []
        for each in [length, *reversed(shorter)]:
            queue = queues[each]
            batch += [queue.popleft() for _ in range(min(len(queue), rows - len(batch)))]
            if not queue:
                del queues[each]
        self.count -= rows
        if not self.count:
            self._ends.clear()
        return batch, length


def _power_below(count: int) -> int:
    """The greatest power of two that is at most that."""
    return 1 << count.bit_length() - 1
