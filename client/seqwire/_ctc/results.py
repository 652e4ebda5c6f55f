"""What decoding and alignment give."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Hypothesis:
    """Decoded labels, the log-probability of the paths kept for them, and the frame where each
    begins on the best of those."""

    labels: list[int]
    score: float
    frames: list[int]


@dataclass(frozen=True)
class Span:
    """A label's frames, from `start` to before `end`, and its mean probability over them."""

    label: int
    start: int
    end: int
    confidence: float


class Alignment:
    """The most probable path that spells a sequence's labels.

    Attributes:
        path: each frame's class. Empty if there is no path.
        score: its log-probability: -inf if there is none, and NaN if x makes it so.
    """

    def __init__(
        self, path: NDArray[np.int32], frame_scores: NDArray[np.float64], score: float, blank: int
    ) -> None:
        self.path = path[path >= 0]
        self.score = score
        self._frame_scores = frame_scores[: len(self.path)]
        self._blank = blank

    def __repr__(self) -> str:
        return (
            f"Alignment(score={self.score:.6g}, frames={len(self.path)}, labels={len(self.spans)})"
        )

    @functools.cached_property
    def spans(self) -> list[Span]:
        """One for each label, in order."""
        if not len(self.path):
            return []
        edges = np.flatnonzero(np.diff(self.path, prepend=-1, append=-1))
        starts, ends = edges[:-1], edges[1:]
        means = np.add.reduceat(np.exp(self._frame_scores), starts) / (ends - starts)
        runs = zip(
            *(each.tolist() for each in (self.path[starts], starts, ends, means)), strict=True
        )
        return [Span(*run) for run in runs if run[0] != self._blank]
