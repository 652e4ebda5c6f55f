"""Sending a ragged batch without its padding."""

import numpy as np
from numpy.typing import NDArray

from seqwire._host import HostArray
from seqwire._link import Link
from seqwire._rules.checks import ITEM_BYTES, frames_and_batch
from seqwire._rules.rnn import longest_first
from seqwire._tensor import MAX_LITERAL_BYTES, Argument, Tensor, dispatched, upload_pieces

# Picking the real frames out costs a copy, which pays only within these limits.
MAX_REAL_SHARE = 7 / 8
FRAME_BYTES = range(64, 64 << 10)


def send_batch(
    link: Link, x: HostArray, lengths: "Argument | None", batch_first: bool
) -> tuple[Argument, int | None]:
    """Return the `x` and `packed_frames` of an RnnForward. The shapes have been checked, but
    lengths that are out of range are for the server to refuse."""
    frames, batch = frames_and_batch(x, batch_first, "input_size")
    is_long = len(x.bytes) > MAX_LITERAL_BYTES
    if is_long and isinstance(lengths, HostArray) and _frame_bytes(x) in FRAME_BYTES:
        counts = lengths.bytes.view("<i8")
        order = longest_first(counts)
        counts = counts[order]
        in_range = counts[-1] >= 0 and counts[0] <= frames
        if in_range and counts.sum() <= MAX_REAL_SHARE * frames * batch:
            times = np.arange(counts[0])[:, None]
            places = order * frames + times if batch_first else times * batch + order
            return _upload_frames(link, x, places[times < counts]), frames
    return dispatched(link, x), None


def _frame_bytes(x: HostArray) -> int:
    return x.shape[2] * ITEM_BYTES[x.dtype]


def _upload_frames(link: Link, x: HostArray, places: NDArray[np.intp]) -> Tensor:
    """Each chunk is gathered while the one before it travels."""
    size = _frame_bytes(x)
    padded = x.bytes.reshape(-1, size)

    def cut(start: int, stop: int) -> memoryview:
        first, skipped = divmod(start, size)
        rows = padded.take(places[first : -(-stop // size)], axis=0)
        return rows.reshape(-1)[skipped : skipped + stop - start].data

    return upload_pieces(link, (len(places), x.shape[2]), x.dtype, cut)
