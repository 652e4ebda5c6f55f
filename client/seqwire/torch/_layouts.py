"""PyTorch's forms of a batch, turned into [frames, batch, width] and back on the server."""

import numpy as np
import torch
from numpy.typing import NDArray

from seqwire._matrix import new_matrix
from seqwire._shared.checks import sum_dtype
from seqwire._tensor.tensor import Tensor, converted


class Dense:
    """Sequences that all have every frame."""

    lengths = None

    def __init__(self, batch_first: bool) -> None:
        self._axes = (1, 0, 2) if batch_first else (0, 1, 2)

    def to_frames(self, batch: Tensor) -> Tensor:
        return batch.permute(self._axes)

    from_frames = to_frames


class Packed:
    """The rows of a PackedSequence. They travel as they are, so no padding crosses the wire."""

    def __init__(self, batch_sizes: torch.Tensor) -> None:
        sizes = batch_sizes.numpy()
        self._alive = np.arange(sizes[0]) < sizes[:, None]  # [frames, batch]
        self.lengths = self._alive.sum(0)

    def to_frames(self, rows: Tensor) -> Tensor:
        sources = np.where(self._alive.ravel(), self._alive.cumsum() - 1, -1)
        return _take(rows, sources).reshape(*self._alive.shape, -1)

    def from_frames(self, frames: Tensor) -> Tensor:
        return _take(frames.reshape(-1, frames.shape[2]), np.flatnonzero(self._alive))


Layout = Dense | Packed


def _take(rows: Tensor, indexes: NDArray[np.intp]) -> Tensor:
    """Those rows, and zeros for -1. Matrix members take no 16-bit type."""
    wide = sum_dtype(rows.dtype)
    taken = new_matrix(rows._link, len(indexes), rows.shape[1], wide, pitched=False)
    return converted(taken.copy_rows(converted(rows, wide), indexes.astype(np.int32)), rows.dtype)
