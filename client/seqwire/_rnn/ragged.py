"""Sending a long batch from the host: a chunk at a time, and a ragged one without its padding."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._link import Link
from seqwire._shared.checks import ITEM_BYTES, Shape, frames_and_batch, valid_shape
from seqwire._shared.settings.rnn import longest_first
from seqwire._tensor.host import WIRE_NAMES, HostArray
from seqwire._tensor.uploads import MAX_LITERAL_BYTES, Argument, upload_pieces

# Picking the real frames out costs a copy, which pays only within these limits.
MAX_REAL_SHARE = 7 / 8
FRAME_BYTES = range(64, 64 << 10)


class LongBatch(NamedTuple):
    """One that is too long to travel in its call.

    Attributes:
        is_converted: whether `values` are as the wire has `dtype`. Other floats are converted as
            they are sent, which can take longer than sending them.
    """

    shape: Shape
    dtype: str
    values: NDArray[Any]
    is_converted: bool


def host_batch(x: object, dtype: str) -> HostArray | LongBatch:
    most = MAX_LITERAL_BYTES // ITEM_BYTES[dtype]
    if type(x) is np.ndarray and x.size > most and x.dtype.kind == "f":
        is_converted = WIRE_NAMES.get(x.dtype) == dtype
        return LongBatch(valid_shape("x.shape", x.shape), dtype, x, is_converted)
    array = HostArray("x", x, dtype)
    return LongBatch(array.shape, dtype, array.values, True) if array.values.size > most else array


def upload_batch(
    link: Link, x: LongBatch, lengths: "Argument | None", batch_first: bool
) -> tuple[Argument, int | None]:
    """Return the `x` and `packed_frames` of an RnnForward. The shapes have been checked, but
    lengths that are out of range are for the server to refuse."""
    frames, batch = frames_and_batch(x, batch_first, "input_size")
    if isinstance(lengths, HostArray) and x.shape[2] * ITEM_BYTES[x.dtype] in FRAME_BYTES:
        counts = lengths.values.tolist()
        rows, descending = sum(counts), sorted(counts, reverse=True)
        is_valid = descending[-1] >= 0 and descending[0] <= frames
        if is_valid and rows <= MAX_REAL_SHARE * frames * batch:
            packer = _Packer(x, lengths.values, counts == descending, batch_first)
            return upload_pieces(link, (rows, x.shape[2]), x.dtype, packer.cut), frames
    return upload_pieces(link, x.shape, x.dtype, _Cutter(x, 1).cut), None


class _Cutter:
    """Makes one chunk at a time, while the one before it travels, from rows of that width."""

    def __init__(self, x: LongBatch, width: int) -> None:
        self._x, self._row_bytes = x, width * ITEM_BYTES[x.dtype]
        self._padded = np.ascontiguousarray(x.values).reshape(-1, width)

    def cut(self, start: int, stop: int) -> memoryview:
        first, skipped = divmod(start, self._row_bytes)
        rows = self._rows(first, -(-stop // self._row_bytes))
        if not self._x.is_converted:
            rows = HostArray("x", rows, self._x.dtype).values
        return rows.ravel().view(np.uint8).data[skipped : skipped + stop - start]

    def _rows(self, first: int, last: int) -> NDArray[Any]:
        return self._padded[first:last]


class _Packer(_Cutter):
    """Its rows are the real frames: by time, and then longest sequence first."""

    def __init__(
        self, x: LongBatch, lengths: NDArray[np.int64], is_sorted: bool, batch_first: bool
    ) -> None:
        super().__init__(x, x.shape[2])
        self._lengths, self._batch_first = lengths, batch_first
        self._is_in_order = is_sorted and not batch_first
        # Such a batch begins as its packed form does, so its first chunks can set off at once.
        self._rows_in_place = lengths.item(-1) * len(lengths) if self._is_in_order else 0
        self._places: NDArray[np.intp] | None = None

    def _rows(self, first: int, last: int) -> NDArray[Any]:
        if last <= self._rows_in_place:
            return self._padded[first:last]
        if self._places is None:
            self._places = self._find_places()
        return self._padded.take(self._places[first:last], axis=0)

    def _find_places(self) -> NDArray[np.intp]:
        """Where each packed row is among the padded ones."""
        lengths, batch = self._lengths, len(self._lengths)
        frames = len(self._padded) // batch
        times = np.arange(frames)[:, None]
        if self._is_in_order:
            return (times < lengths).ravel().nonzero()[0]
        order = longest_first(lengths)
        places = order * frames + times if self._batch_first else times * batch + order
        real: NDArray[np.intp] = places[times < lengths[order]]
        return real
