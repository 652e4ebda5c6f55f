"""Splitting and converting a block of text in NumPy, with no Python object for each field."""

import contextlib
import math

import numpy as np
from numpy.typing import NDArray

Indexes = NDArray[np.intp]

_WIDTH = 16  # The bytes of a field that are packed. Fields this long are converted one by one.
_SPACES = np.frombuffer(b" " * 8, np.uint64)
_MASKS = (np.tri(_WIDTH + 1, _WIDTH, -1, np.uint8) * 255).view(np.uint64)  # By a field's length.
_CACHE_BITS = 18


class Fields:
    """What `block.split()` gives, numbered from 0.

    Attributes:
        per_line: how many fields each line has.
    """

    def __init__(self, block: bytes) -> None:
        self._text = b"\n" + block + b"\n" + b" " * _WIDTH
        codes = np.frombuffer(self._text, np.uint8)
        space = (codes == ord(" ")) | ((codes >= ord("\t")) & (codes <= ord("\r")))
        edges = np.flatnonzero(space[:-1] != space[1:]) + 1
        self._starts, self._ends = edges[::2], edges[1::2]
        self.per_line = np.diff(np.searchsorted(self._starts, np.flatnonzero(codes == ord("\n"))))

    def texts(self, indexes: Indexes) -> list[bytes]:
        spans = zip(self._starts[indexes].tolist(), self._ends[indexes].tolist(), strict=True)
        return [self._text[start:end] for start, end in spans]

    def packed(self, indexes: Indexes) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        """Fields padded with spaces to two integers each, and which ones are too long for that."""
        starts = self._starts[indexes]
        lengths = np.minimum(self._ends[indexes] - starts, _WIDTH)
        windows = np.ndarray(len(self._text) - _WIDTH, f"V{_WIDTH}", self._text, strides=(1,))
        masks = _MASKS.take(lengths, axis=0)
        packed = windows[starts].view(np.uint64).reshape(-1, 2)
        return (packed & masks) | (_SPACES & ~masks), lengths == _WIDTH

    def numbers(self, indexes: Indexes) -> NDArray[np.float32]:
        """NaN stands for a field that is no number."""
        packed, long = self.packed(indexes)
        with np.errstate(over="ignore"):
            with contextlib.suppress(ValueError):
                if not long.any():
                    return packed.view(f"S{_WIDTH}").ravel().astype(np.float32)
            return np.fromiter(map(_number, self.texts(indexes)), np.float32, len(indexes))


class WordIds:
    """A dictionary behind a direct-mapped cache. An id must not change once it is looked up."""

    def __init__(self) -> None:
        self.ids: dict[bytes, int] = {}
        self._cache = np.zeros((1 << _CACHE_BITS, 3), np.uint64)  # A packed word, and its id + 1.

    def find(self, fields: Fields, indexes: Indexes) -> NDArray[np.int32]:
        """Each field's id, or -1."""
        packed, long = fields.packed(indexes)
        low, high = packed.T
        hashes = (low ^ (low >> np.uint64(29)) ^ high) * np.uint64(0x9E3779B97F4A7C15)
        slots = (hashes >> np.uint64(64 - _CACHE_BITS)).astype(np.intp)
        cached = self._cache.take(slots, axis=0)
        misses = np.flatnonzero(long | (cached[:, 0] != low) | (cached[:, 1] != high))
        cached[misses, :2] = packed[misses]
        cached[misses, 2] = [self.ids.get(word, -1) + 1 for word in fields.texts(indexes[misses])]
        self._cache[slots[misses]] = cached[misses]
        ids: NDArray[np.int32] = cached[:, 2].astype(np.int32) - 1
        return ids


def _number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
