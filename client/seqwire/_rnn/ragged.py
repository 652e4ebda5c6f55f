"""Sending a ragged batch without its padding."""

import functools

import numpy as np
from numpy.typing import NDArray

from seqwire._link import Link
from seqwire._shared.checks import ITEM_BYTES, frames_and_batch
from seqwire._shared.settings.rnn import longest_first
from seqwire._tensor.host import HostArray
from seqwire._tensor.uploads import Argument, upload, upload_pieces

# Picking the real frames out costs a copy, which pays only within these limits.
MAX_REAL_SHARE = 7 / 8
FRAME_BYTES = range(64, 64 << 10)


def upload_batch(
    link: Link, x: HostArray, lengths: "Argument | None", batch_first: bool
) -> tuple[Argument, int | None]:
    """Return the `x` and `packed_frames` of an RnnForward. The shapes have been checked, but
    lengths that are out of range are for the server to refuse."""
    frames, batch = frames_and_batch(x, batch_first, "input_size")
    frame_bytes = x.shape[2] * ITEM_BYTES[x.dtype]
    if isinstance(lengths, HostArray) and frame_bytes in FRAME_BYTES:
        counts = lengths.values.tolist()
        rows = sum(counts)
        if min(counts) >= 0 and max(counts) <= frames and rows <= MAX_REAL_SHARE * frames * batch:
            packer = _Packer(x.bytes.reshape(-1, frame_bytes), counts, batch_first)
            return upload_pieces(link, (rows, x.shape[2]), x.dtype, packer.cut), frames
    return upload(link, x), None


class _Packer:
    """Gathers one chunk at a time, while the one before it travels.

    Args:
        padded: the bytes of the batch, with a row for each frame of each sequence.
    """

    def __init__(self, padded: NDArray[np.uint8], lengths: list[int], batch_first: bool) -> None:
        self._padded, self._lengths, self._batch_first = padded, lengths, batch_first
        # A sorted batch begins as its packed form does, so its first chunks can set off at once.
        is_sorted = not batch_first and lengths == sorted(lengths, reverse=True)
        self._rows_in_place = lengths[-1] * len(lengths) if is_sorted else 0

    def cut(self, start: int, stop: int) -> memoryview:
        size = self._padded.shape[1]
        (first, skipped), last = divmod(start, size), -(-stop // size)
        if last <= self._rows_in_place:
            rows = self._padded[first:last]
        else:
            rows = self._padded.take(self._places[first:last], axis=0)
        return rows.reshape(-1)[skipped : skipped + stop - start].data

    @functools.cached_property
    def _places(self) -> NDArray[np.intp]:
        lengths, batch = np.array(self._lengths), len(self._lengths)
        order, times = longest_first(lengths), np.arange(lengths.max())[:, None]
        frames = len(self._padded) // batch
        places = order * frames + times if self._batch_first else times * batch + order
        real: NDArray[np.intp] = places[times < lengths[order]]
        return real
