"""Where the batch and the time lie in the values of a graph, and masks for their padding."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from seqwire._shared.checks import Shape
from seqwire._shared.layout import Layout
from seqwire_server.onnx.values import (
    Value,
    apply,
    arange,
    expand,
    reshape,
    where,
)


class Frames(NamedTuple):
    """An item of some length has (length + offset) // step frames."""

    offset: int = 0
    step: int = 1

    def then(self, more: int, step: int = 1) -> "Frames":
        """The rule for (frames + more) // step."""
        return Frames(self.offset + more * self.step, self.step * step)


class Track(NamedTuple):
    """Element n in row-major order has the position n // stride % size in the batch, or with
    `frames` in time. So a reshape changes no track."""

    stride: int
    size: int
    frames: Frames | None

    def place(self, shape: Shape) -> tuple[int, int]:
        """The axis that it lies within, and its stride along that."""
        for axis, step in enumerate(Layout.dense(shape).strides):
            if (
                step
                and not self.stride % step
                and not step * shape[axis] % (self.stride * self.size)
            ):
                return axis, self.stride // step
        raise LostError


class LostError(Exception):
    """An operation mixes items or frames in a way that no mask mends."""


Found = set[Track]
_Moves = Callable[
    [int], int | None
]  # From an operand's axis to the result's, unless it is used up.


class Tracks:
    """
    Attributes:
        of: the tracks of each value so far, but for those of a single position.
    """

    def __init__(self, lengths: Value) -> None:
        self.of: dict[Value, Found] = {}
        self._lengths = lengths

    def note(self, value: Value, found: Found) -> None:
        self.of[value] = {each for each in found if each.size > 1}

    def moved(self, x: Value, shape: Shape, moves: _Moves | None = None) -> Found:
        """Those of x in a result, by default by broadcasting. Only time may be used up."""
        moved, strides = set(), Layout.dense(shape).strides
        for track in self.of.get(x, ()):
            axis, within = track.place(x.shape)
            if (to := moves(axis) if moves else axis + len(shape) - x.ndim) is None:
                if not track.frames:
                    raise LostError
            elif shape[to] == x.shape[axis]:
                moved.add(track._replace(stride=strides[to] * within))
            else:
                raise LostError
        return moved

    def times(self, x: Value, *axes: int) -> list[Track]:
        return [t for t in self.of.get(x, ()) if t.frames and t.place(x.shape)[0] in axes]

    def stretched(self, x: Value, shape: Shape, axis: int, more: int, step: int = 1) -> Found:
        """The track of time along all of an axis, whose frames become (frames + more) // step."""
        times, stride = self.times(x, axis), math.prod(shape[axis + 1 :])
        if any(each.size != x.shape[axis] for each in times):
            raise LostError
        return {Track(stride, shape[axis], t.frames and t.frames.then(more, step)) for t in times}

    def counts(self, x: Value, time: Track) -> Value:
        """Each item's frames, in a shape that broadcasts to x."""
        offset, step = time.frames or Frames()
        counts = self._lengths + offset if offset else self._lengths
        counts = apply("floor_divide", counts, step) if step > 1 else counts
        batches = [each for each in self.of[x] if not each.frames]
        if len(batches) != (counts.size > 1):
            raise LostError
        return _spread(counts, batches[0], x.shape) if batches else reshape(counts, ())

    def real(self, x: Value, time: Track) -> Value:
        return _spread(arange(time.size), time, x.shape) < self.counts(x, time)

    def masked(self, x: Value, fill: Value | float, *axes: int) -> Value:
        masked = x
        for time in self.times(x, *axes):
            masked = where(self.real(x, time), masked, fill)
        return masked

    def beside(self, x: Value, y: Value, *axes: int) -> Found:
        return self.moved(x, y.shape, lambda axis: None if axis in axes else axis)


def _spread(vector: Value, track: Track, shape: Sequence[int]) -> Value:
    """The vector's element for each position of the track, as it broadcasts to the shape."""
    axis, within = track.place(tuple(shape))
    repeats = shape[axis] // (within * track.size), track.size, within
    along = expand(reshape(vector, (1, -1, 1)), repeats)
    return reshape(along, [size if n == axis else 1 for n, size in enumerate(shape)])
