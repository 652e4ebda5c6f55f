"""Which rows of a source go into which rows of a target, worked out on the host."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import MAX_SIZE
from seqwire._shared.operations.primitives import Primitives, Selection

Integers: TypeAlias = NDArray[np.int64]


def select(device: Primitives, **tables: Integers) -> Selection:
    """Put a selection's tables on the device in one copy, as narrow as they allow."""
    joined = np.concatenate(list(tables.values()))
    if joined.max(initial=0) <= MAX_SIZE:
        joined = joined.astype(np.int32)
    rest, parts = device.from_host(joined), {}
    for name, table in tables.items():
        parts[name], rest = rest[: len(table)], rest[len(table) :]
    if "starts" in tables:
        count, terms = len(tables["starts"]), int((tables["stops"] - tables["starts"]).sum())
    else:
        count = terms = len(next(iter(tables.values())))
    return Selection(count, terms, **parts)


def gathering(device: Primitives, sources: Integers) -> Selection:
    return select(device, sources=sources)


def skipping(device: Primitives, sources: Integers) -> Selection:
    """As `gathering`, but with no entry for a row whose source is -1."""
    targets = np.flatnonzero(sources >= 0)
    if len(targets) == len(sources):
        return gathering(device, sources)
    return select(device, sources=sources[targets], targets=targets)


def summing(device: Primitives, ranges: Integers) -> Selection:
    """(-1, -1) becomes (0, 0), since a kernel's spare threads take every start for a real row."""
    starts, stops = np.maximum(ranges, 0).T
    return select(device, starts=starts, stops=stops)


def scattering(
    device: Primitives, targets: Integers, sources: "Integers | None" = None
) -> Selection:
    """Row k, or row sources[k], goes to targets[k]. Rows that meet add up, and -1 skips."""
    # NumPy's stable sort is a radix sort for narrow integers.
    order = targets.astype(np.min_scalar_type(-2 - targets.max(initial=0))).argsort(kind="stable")
    order = order[np.count_nonzero(targets < 0) :]
    ordered = targets[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    rows = order if sources is None else sources[order]
    if len(starts) == len(order):
        return select(device, sources=rows, targets=ordered)
    stops = np.append(starts[1:], len(order))
    return select(device, starts=starts, stops=stops, sources=rows, targets=ordered[starts])


class Indexes:
    """Checked integers on the host. They keep their latest selections, for the next call."""

    KEPT = 4

    def __init__(self, values: Integers) -> None:
        self.values = values
        self._made: dict[object, Selection] = {}

    def selection(
        self, device: Primitives, make: Callable[..., Selection], *details: Any
    ) -> Selection:
        """make(device, values, *details)."""
        if (made := self._made.get((make, details))) is None:
            if len(self._made) == self.KEPT:
                self._made.clear()
            made = self._made[make, details] = make(device, self.values, *details)
        return made
