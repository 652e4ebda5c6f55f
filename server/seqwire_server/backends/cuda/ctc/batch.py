"""The arguments that every CTC kernel starts with."""

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.cuda.slicing import Slices, rounds
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.work import Table

STRIP = 1024

_STEP_SECONDS, _COLUMN_SECONDS = 2e-7, 4e-10
_INPUTS = {"logits": 0, "log_probs": 1, "probs": 2}


def tabulate(
    frames: int, batch_stride: int, targets: Targets, areas: Table, weights: NDArray[np.float64]
) -> Table:
    """`areas` is the room that each sequence takes in a kernel's largest buffer."""
    frame_counts, labels, counts = targets
    firsts = np.add.accumulate(counts) - counts, np.add.accumulate(areas) - areas
    by_sequence = frame_counts, counts, *firsts, weights.view(np.int64)
    return np.concatenate([(frames, batch_stride), *by_sequence, labels])


def column_threads(columns: int) -> int:
    return min(32 * blocks(columns, 32), STRIP)


def strip_slices(frames: int, columns: int, sequences: int, passes: int = 1) -> Slices:
    """For a recursion through time, with a block for each of those sequences: see `StripSlice`."""
    threads = column_threads(columns)
    seconds = (_STEP_SECONDS + threads * _COLUMN_SECONDS) * rounds(sequences * threads / STRIP)
    return Slices(passes * blocks(columns, STRIP) * (frames + 4), seconds, multiple=4)


class Batch:
    """
    Args:
        rows: the padded batch's frames times its sequences, or more.
        columns: one more than the most labels of a sequence, or more.
    """

    def __init__(
        self,
        settings: CtcSettings,
        table: Array,
        x: Array,
        sizes: tuple[int, int, int],
        rows: int,
        columns: int,
    ) -> None:
        """`sizes` are the sequences, the classes, and the step in x from a frame to the next."""
        self._common = (table, *sizes, _INPUTS[settings.input], settings.blank)
        self._dtype = x.dtype
        self.sequences, self.classes, _ = sizes
        self.rows, self.columns = rows, columns
        self.column_threads = column_threads(columns)

    @classmethod
    def of(
        cls, backend: Backend, settings: CtcSettings, x: Array, targets: Targets, areas: Table
    ) -> "Batch":
        """For an x of [frames, batch, classes]."""
        frames, count, classes = x.shape
        frame_stride, batch_stride = (stride // x.itemsize for stride in x.strides[:2])
        table = backend.from_host(tabulate(frames, batch_stride, targets, areas, np.ones(count)))
        columns = int(targets.label_counts.max(initial=0)) + 1
        return cls(settings, table, x, (count, classes, frame_stride), frames * count, columns)

    def launch(
        self, name: str, grid: tuple[int, ...], threads: int, *arguments: object, **macros: int
    ) -> None:
        if all(grid):
            launch = kernel(f"{name}.cu", name, self._dtype, **macros)
            launch(grid, (threads,), (*self._common, *arguments))

    def launch_by_warp(self, name: str, *arguments: object, **macros: int) -> None:
        """With a warp for each frame of each sequence."""
        self.launch(name, (blocks(self.rows, 8),), 256, *arguments, **macros)
