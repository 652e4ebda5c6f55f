"""Where a long operation lets other work have the device.

Whatever loops for long calls `pause`. There the server may run other sessions' work before it goes
on, or may raise `Cancelled`. So nothing that sessions share may be half changed at that point. What
is computed never depends on whether it pauses.
"""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any


class Cancelled(BaseException):
    """Nobody wants the result any longer. No handler of errors should stop this."""


class _Slice:
    """The present one. A server sets both attributes."""

    __slots__ = ("deadline", "on_end")

    def __init__(self) -> None:
        self.deadline = math.inf
        self.on_end: Callable[[], None] = lambda: None


present = _Slice()


def pause(queued_seconds: float = 0.0) -> None:
    """A GPU runs behind the host, so what has launched long work gives an estimate of its time."""
    present.deadline -= queued_seconds
    if monotonic() > present.deadline:
        present.on_end()


_LEAST_SIDE = 128  # Of a panel. Its sides are multiples of this, but at the product's edges.


def flops(c: Any, a: Any) -> int:
    """Of the product c = a @ b."""
    return int(2 * c.size * a.shape[-1])


def panels(c: Any, a: Any, b: Any, most_flops: int) -> list[tuple[Any, Any, Any]]:
    """Views that cut the product c = a @ b, or a stack of them, into smaller ones. No sum is cut,
    and the cuts depend on the shapes alone."""
    if flops(c, a) <= most_flops or not (halves := _halves(c, a, b)):
        return [(c, a, b)]
    return [panel for half in halves for panel in panels(*half, most_flops)]


def _halves(c: Any, a: Any, b: Any) -> list[tuple[Any, Any, Any]]:
    *stack, rows, columns = c.shape
    for axis, size in enumerate(stack, -c.ndim):
        if size > 1:
            after = [slice(None)] * (-axis - 1)
            parts = (..., slice(size // 2), *after), (..., slice(size // 2, None), *after)
            return [
                tuple(x[part] if _has_axis(x, axis) else x for x in (c, a, b)) for part in parts
            ]
    middle = max(rows, columns) // (2 * _LEAST_SIDE) * _LEAST_SIDE
    cuts = [slice(middle), slice(middle, None)] if middle else []
    if rows >= columns:
        return [(c[..., cut, :], a[..., cut, :], b) for cut in cuts]
    return [(c[..., cut], a, b[..., cut]) for cut in cuts]


def _has_axis(array: Any, axis: int) -> bool:
    """Or else it is broadcast along that one, which is counted from the end."""
    return bool(array.ndim >= -axis and array.shape[axis] > 1)
