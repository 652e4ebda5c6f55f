"""A call's launches, noted so that they can be made again on other tensors."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from seqwire_server.backends.cuda.arena import ALIGNMENT


class _Step(NamedTuple):
    """
    Attributes:
        moved: for each address among the values: its place there, its array, and its offset.
    """

    function: Callable[..., object]
    values: list[Any]
    moved: list[tuple[int, int, int]]


class Recording:
    """Scratch counts as one array more, after those that were given.

    Attributes:
        is_complete: whether every address so far lies in one of the arrays.
    """

    def __init__(self, arrays: Sequence[tuple[int, int]]) -> None:
        """Each array is its address, and its size in bytes."""
        self.is_complete = True
        self.scratch_bytes = 0
        self._count = len(arrays)
        self._spans = sorted((start, size, n, 0) for n, (start, size) in enumerate(arrays))
        self._steps: list[_Step] = []

    def add_scratch(self, address: int, size_bytes: int) -> None:
        """It must stay allocated until the call ends."""
        bisect.insort(self._spans, (address, size_bytes, self._count, self.scratch_bytes))
        self.scratch_bytes += -(-size_bytes // ALIGNMENT) * ALIGNMENT

    def add(self, function: Callable[..., object], values: list[Any], places: list[int]) -> None:
        """`places` are those of the addresses among the values."""
        moved, spans = [], self._spans
        for place in places:
            start, size, array, offset = spans[bisect.bisect(spans, (values[place] + 1,)) - 1]
            self.is_complete &= start <= values[place] < start + size
            moved.append((place, array, offset + values[place] - start))
        self._steps.append(_Step(function, values, moved))

    def repeat(self, addresses: Sequence[int]) -> None:
        for function, values, moved in self._steps:
            for place, array, offset in moved:
                values[place] = addresses[array] + offset
            function(*values)
