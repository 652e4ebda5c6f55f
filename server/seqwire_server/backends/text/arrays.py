"""Helpers for arrays on the host."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.slices import pause

Integers: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]
Require: TypeAlias = Callable[[int], None]  # Raises unless there is room for that many bytes.

_T = TypeVar("_T")
_BLOCK = 2048  # Words, which take Python a few milliseconds.


def blocks(items: Iterable[_T]) -> Iterator[list[_T]]:
    """Those of a vocabulary, with a pause after each block."""
    rest = iter(items)
    while block := list(islice(rest, _BLOCK)):
        yield block
        pause()


def code_points(text: str) -> Integers:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)


def offsets(counts: Integers) -> Integers:
    """Where each of some runs starts, if they lie end to end."""
    ends: Integers = counts.cumsum()
    return ends - counts


def ranges(starts: Integers, counts: Integers) -> Integers:
    """arange(start, start + count) for each pair, end to end."""
    shifts: Integers = (starts - offsets(counts)).repeat(counts)
    return shifts + np.arange(len(shifts))


def totals(flags: Flags, starts: Integers, stops: Integers) -> Integers:
    """flags[start:stop].sum() for each pair."""
    sums: Integers = np.append(0, flags.cumsum())
    return sums[stops] - sums[starts]
