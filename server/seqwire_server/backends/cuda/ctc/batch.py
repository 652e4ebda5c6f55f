"""The arguments that every CTC kernel starts with."""

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.interface import Array, Backend

STRIP = 1024

_INPUTS = {"logits": 0, "log_probs": 1, "probs": 2}


class Batch:
    """`areas` is the room that each sequence takes in a kernel's largest buffer."""

    def __init__(
        self,
        backend: Backend,
        settings: CtcSettings,
        x: Array,
        targets: Targets,
        areas: NDArray[np.int64],
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        frame_counts, labels, counts = targets
        firsts = counts.cumsum() - counts, areas.cumsum() - areas
        bits = np.zeros_like(counts) if weights is None else weights.view(np.int64)
        table = backend.from_host(np.concatenate([frame_counts, counts, *firsts, bits, labels]))
        strides = (stride // x.itemsize for stride in x.strides[:2])
        self._common = (table, *x.shape, *strides, _INPUTS[settings.input], settings.blank)
        self._dtype = x.dtype
        self.rows: int = x.shape[0] * x.shape[1]
        self.cells = int(areas.sum())
        self.columns = int(counts.max(initial=0)) + 1
        self.column_threads = min(32 * blocks(self.columns, 32), STRIP)

    def launch(
        self, name: str, grid: tuple[int, ...], threads: int, *arguments: object, **macros: int
    ) -> None:
        if all(grid):
            launch = kernel(f"{name}.cu", name, self._dtype, **macros)
            launch(grid, (threads,), (*self._common, *arguments))

    def launch_by_warp(self, name: str, *arguments: object, **macros: int) -> None:
        """With a warp for each frame of each sequence."""
        self.launch(name, (blocks(self.rows, 8),), 256, *arguments, **macros)
