"""Placing a plan's results in memory, so that those which are never needed together share it."""

import bisect
from collections.abc import Iterable
from weakref import WeakSet

from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Storage


def share_buffers(tensors: Iterable[tuple[int, int, int]]) -> tuple[list[int], list[int]]:
    """Return each tensor's buffer, and each buffer's size.

    A tensor is its size, the step that makes it and the last step that reads it, in the order of
    their making. It takes the smallest free buffer that fits, or else enlarges the largest.
    """
    chosen: list[int] = []
    sizes: list[int] = []
    free: list[tuple[int, int]] = []  # Sizes and buffers, in order.
    busy: list[tuple[int, int]] = []  # Last steps, negated, and buffers, in order.
    for size, first, last in tensors:
        while busy and -busy[-1][0] < first:
            _, buffer = busy.pop()
            bisect.insort(free, (sizes[buffer], buffer))
        if free:
            _, buffer = free.pop(min(bisect.bisect(free, (size, -1)), len(free) - 1))
            sizes[buffer] = max(sizes[buffer], size)
        else:
            buffer = len(sizes)
            sizes.append(size)
        bisect.insort(busy, (-last, buffer))
        chosen.append(buffer)
    return chosen, sizes


def take_buffers(scope: Scope, existing: WeakSet[Storage], sizes: list[int]) -> list[Storage]:
    """A session's plans never run at once, so a new one takes others' buffers where they fit."""
    spare, taken = sorted(existing, key=lambda each: each.nbytes), {}
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        if (fits := bisect.bisect_left(spare, sizes[index], key=lambda each: each.nbytes)) < len(
            spare
        ):
            taken[index] = spare.pop(fits)
        else:
            scope.memory.require(sizes[index])
            taken[index] = scope.empty((sizes[index],), "bool")
            existing.add(taken[index])
    return [taken[index] for index in range(len(sizes))]
