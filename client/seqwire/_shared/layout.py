"""Where a view's elements lie in its storage."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from seqwire._shared.checks import Shape, fault, integer, invalid, valid_shape
from seqwire.errors import InvalidArgumentError


class BadIndexError(InvalidArgumentError, IndexError):
    """An index out of range, which Python code expects to catch as an IndexError."""


class Layout(NamedTuple):
    """Element (i, j, ...) lies at offset + i * strides[0] + j * strides[1] + ..., in elements."""

    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, shape: Shape, offset: int = 0) -> "Layout":
        strides, stride = [], 1
        for size in reversed(shape):
            strides.append(stride)
            stride *= size
        return cls(offset, shape, tuple(reversed(strides)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_dense(self) -> bool:
        axes = self._moving_axes()
        return self.size == 0 or axes == Layout.dense(self.shape)._moving_axes()

    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest position of a layout that is not empty."""
        reaches = [(size - 1) * stride for size, stride in self._moving_axes()]
        return (
            self.offset + sum(reach for reach in reaches if reach < 0),
            self.offset + sum(reach for reach in reaches if reach > 0),
        )

    def overlaps_itself(self) -> bool:
        """False if each axis steps over all the finer ones, as in any slice of a dense tensor."""
        reach = 0
        for stride, size in sorted((abs(stride), size) for size, stride in self._moving_axes()):
            if stride <= reach:
                return self.size > 0
            reach += (size - 1) * stride
        return False

    def select(self, key: object) -> "Layout":
        """Apply NumPy's basic indexing: integers, slices, None and an ellipsis."""
        items = list(key) if isinstance(key, tuple) else [key]
        spare = len(self.shape) - sum(item is not None and item is not ... for item in items)
        gaps = [place for place, item in enumerate(items) if item is ...] or [len(items)]
        if spare < 0 or len(gaps) > 1:
            raise fault(BadIndexError, "index", key, f"one that fits the shape {self.shape}")
        items[gaps[0] : gaps[0] + 1] = [slice(None)] * spare

        offset, shape, strides = self.offset, [], []
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        for item in items:
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            axis, (size, stride) = next(axes)
            picked = _pick(item, size, f"index[{axis}]")
            if isinstance(picked, range):
                offset += picked.start * stride if picked else 0
                shape.append(len(picked))
                strides.append(picked.step * stride if len(picked) > 1 else stride)
            else:
                offset += picked * stride
        return Layout(offset, valid_shape("shape", tuple(shape)), tuple(strides))

    def permute(self, axes: Iterable[object]) -> "Layout":
        rank = len(self.shape)
        order = tuple(integer("axis", axis, -rank, rank - 1) % rank for axis in axes)
        if sorted(order) != list(range(rank)):
            raise invalid("axes", order, f"each of the {rank} axes once")
        shape = tuple(self.shape[axis] for axis in order)
        return Layout(self.offset, shape, tuple(self.strides[axis] for axis in order))

    def reshape(self, wanted: Shape) -> "Layout":
        """The same elements in row-major order under another shape; one size may be -1."""
        shape = wanted
        known = math.prod(size for size in wanted if size != -1)
        if wanted.count(-1) == 1 and known > 0:
            shape = tuple(self.size // known if size == -1 else size for size in wanted)
        if math.prod(valid_shape("shape", shape)) != self.size:
            raise invalid("shape", wanted, f"one with the {self.size} elements of {self.shape}")
        if self.is_dense():
            return Layout.dense(shape, self.offset)

        # From the last axis on, cut each new axis out of a run of evenly spaced elements.
        axes, strides, run, step = self._moving_axes(), [], 1, 1
        for size in reversed(shape):
            while run % size:
                more, stride = axes.pop()
                if run == 1:
                    step = stride
                elif stride != run * step:
                    raise invalid("shape", wanted, "one that needs no copy; call contiguous()")
                run *= more
            strides.append(step)
            run, step = run // size, step * size
        return Layout(self.offset, shape, tuple(reversed(strides)))

    def _moving_axes(self) -> list[tuple[int, int]]:
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]


def _pick(item: object, size: int, name: str) -> int | range:
    if isinstance(item, slice):
        try:
            return range(size)[item]
        except (TypeError, ValueError):
            raise invalid(name, item, "a slice of integers with a step other than 0") from None
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise invalid(name, f"a {type(item).__name__}", "an integer, a slice, None or ...")
    if not -size <= int(item) < size:
        raise fault(BadIndexError, name, item, f"a position on an axis of size {size}")
    return int(item) % size
