"""A ragged batch as rows without padding."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.parameters import Array
from seqwire._shared.settings.rnn import batch_sizes, longest_first


class Packing:
    """Sequences are ranked, longest first. Frame t of rank r is row starts[t] + r.

    So the sequences that are alive at any frame are consecutive rows, and the padding, which
    may hold NaN, never enters a product.

    Attributes:
        axes: the first two of the padded batch.
        order: for each rank, the sequence's place in the batch.
        lengths: by rank.
        starts: with the number of rows as a last entry.
        capacity: the rows of an array that holds the batch. Those beyond its own are zero.
        padded_capacity: the same for its padded form.
        sizes: on the device: the numbers of rows and of frames.
        table: on the device: order, lengths and starts, end to end.
    """

    sizes: Array
    table: Array

    def __init__(self, lengths: NDArray[np.int64], frames: int, batch_first: bool) -> None:
        self.frames, self.batch, self.batch_first = frames, len(lengths), batch_first
        self.axes = (self.batch, frames) if batch_first else (frames, self.batch)
        self.order = longest_first(lengths)
        self.lengths = lengths[self.order]
        alive = batch_sizes(lengths)
        self.longest = len(alive)
        self.starts = np.zeros(self.longest + 1, np.int64)
        np.add.accumulate(alive, out=self.starts[1:])
        self.rows: int = self.starts.item(-1)
        self.capacity, self.padded_capacity = self.rows, frames * self.batch

    def numbers(self, extra: Sequence[int] = ()) -> NDArray[np.int64]:
        """What the device needs: `sizes`, any extra numbers, and `table`."""
        first = self.rows, self.frames, *extra
        return np.concatenate([first, self.order, self.lengths, self.starts])

    def place(self, numbers: Array, extra: int = 0) -> None:
        """Take those numbers on the device."""
        self.sizes, self.table = numbers, numbers[2 + extra :]

    def places(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each row, its indexes in the padded batch."""
        time = np.arange(self.longest).repeat(self.starts[1:] - self.starts[:-1])
        sequence = self.order[np.arange(self.rows) - self.starts[time]]
        return (sequence, time) if self.batch_first else (time, sequence)
