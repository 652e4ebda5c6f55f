"""CTC prefix beam search in NumPy, one sequence at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.slices import pause
from seqwire_server.backends.cpu.ctc import Floats, Integers, blocks, log_probabilities

_BLANK, _LABEL = 0, 1  # What a path ends in.


class _Beam(NamedTuple):
    """Prefixes, most probable first."""

    names: Integers  # Equal prefixes have equal names. The empty one is 0.
    parents: Integers  # The name of the prefix without its last label.
    lasts: Integers  # That label. The blank for the empty prefix.
    total: Floats  # [2, prefixes]: the log-probability of the kept paths with each ending,
    best: Floats  # that of the most probable one,
    trails: Integers  # and where its last label is in `_Search.starts`, or -1.


def size_bytes(shape: Shape, lengths: Integers, beam: int, nbest: int) -> int:
    """A bound on what `search` allocates, with its results."""
    frames, batch, classes = shape
    longest = int(lengths.max(initial=0))
    history = longest * (224 * beam + 128)  # Mostly the names of prefixes, as Python's objects.
    candidates = beam * (160 * min(classes, beam + 2) + classes)
    scores = 32 * max(classes, min(longest * classes, 1 << 16))
    return history + candidates + scores + 8 * batch * nbest * (frames + 1)


def search(
    settings: CtcSettings, x: Floats, lengths: Integers, beam: int, nbest: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], Floats]:
    """See `Backend.ctc_search`."""
    frames, batch, classes = x.shape
    labels, first_frames = (np.full((batch, nbest, frames), -1, np.int32) for _ in range(2))
    scores = np.full((batch, nbest), -np.inf)
    every_class = np.zeros(classes, np.int64), np.arange(classes)
    for n, length in enumerate(lengths):
        own, state = x[:length, n, None], _Search(settings.blank, beam, length)
        rows = (
            row
            for block in blocks(own)
            for row in log_probabilities(settings.input, own[block], every_class)
        )
        for t, row in enumerate(rows):
            pause()
            if not row.max() < np.inf:
                scores[n, 0] = np.nan
                break
            state.advance(t, row)
        else:
            for k in range(min(nbest, len(state.beam.names))):
                scores[n, k], spelled, times = state.hypothesis(k)
                labels[n, k, : len(spelled)], first_frames[n, k, : len(times)] = spelled, times
    return labels, first_frames, scores


class _Search:
    def __init__(self, blank: int, width: int, frames: int) -> None:
        self.blank, self.width = blank, width
        certain = np.array([[0], [-np.inf]])
        self.beam = _Beam(
            np.array([0]), np.array([-1]), np.array([blank]), certain, certain, np.full((2, 1), -1)
        )
        # Names outlive the beam: a prefix may leave and come back while a child of it stays.
        self.names: dict[tuple[int, int], int] = {}
        # For each frame and place in the beam, a label that starts there and the trail before it.
        self.starts = np.empty((frames * width, 2), np.int64)

    def advance(self, t: int, row: Floats) -> None:
        """Take in frame t, whose log-probabilities are `row`."""
        old = self.beam
        size = len(old.names)
        # For each prefix, its paths with either ending and then those that end in a blank. Only
        # the latter can start its last label again.
        total = np.stack([np.logaddexp(*old.total), old.total[_BLANK]])
        best = np.stack([old.best.max(axis=0), old.best[_BLANK]])
        trails = np.stack([_best_trails(old), old.trails[_BLANK]])

        # The candidates are the prefixes as they are, then each with one more label.
        children, parents = np.nonzero(old.parents[:, None] == old.names)
        likely = self._likely_labels(row)
        fresh = np.ones((size, len(row)), bool)
        fresh[parents, old.lasts[children]] = False
        extended, ranks = np.nonzero(fresh[:, likely])
        lasts = np.concatenate([old.lasts, likely[ranks]])

        # Paths that start a candidate's last label in this frame come from its parent.
        sources = np.concatenate([np.full(size, -1), extended])
        sources[children] = parents
        origins = (old.lasts[sources] == lasts).astype(np.int64), sources
        emitted = np.where(sources >= 0, row[lasts], -np.inf)
        new_total, new_best = np.full((2, 2, len(lasts)), -np.inf)
        new_total[_LABEL], new_best[_LABEL] = total[origins] + emitted, best[origins] + emitted
        new_trails = np.tile(trails[origins], (2, 1))

        # The others stay in their prefix, with a blank or with its last label held.
        new_total[_BLANK, :size] = total[0] + row[self.blank]
        new_best[_BLANK, :size] = best[0] + row[self.blank]
        new_trails[_BLANK, :size] = trails[0]
        held_total, held_best = (
            old.total[_LABEL] + row[old.lasts],
            old.best[_LABEL] + row[old.lasts],
        )
        held = np.flatnonzero(held_best >= new_best[_LABEL, :size])
        new_total[_LABEL, :size] = np.logaddexp(new_total[_LABEL, :size], held_total)
        new_best[_LABEL, held] = held_best[held]

        scores = np.logaddexp(*new_total)
        kept = np.argsort(-scores, kind="stable")[: self.width]
        kept = kept[scores[kept] > -np.inf]

        places = t * self.width + np.arange(len(kept))
        self.starts[places, 0], self.starts[places, 1] = lasts[kept], new_trails[_LABEL, kept]
        new_trails[_LABEL, kept] = places
        new_trails[_LABEL, held] = old.trails[_LABEL, held]

        parent_names = np.concatenate([old.parents, old.names[extended]])[kept]
        keys = zip(parent_names.tolist(), lasts[kept].tolist(), strict=True)
        names = [
            0 if key[0] < 0 else self.names.setdefault(key, len(self.names) + 1) for key in keys
        ]
        self.beam = _Beam(
            np.array(names, np.int64),
            parent_names,
            lasts[kept],
            new_total[:, kept],
            new_best[:, kept],
            new_trails[:, kept],
        )

    def hypothesis(self, k: int) -> tuple[float, list[int], list[int]]:
        """The score of the k-th prefix, its labels, and their first frames on its best path."""
        labels, frames = [], []
        trail = _best_trails(self.beam)[k]
        while trail >= 0:
            frames.append(trail // self.width)
            label, trail = self.starts[trail]
            labels.append(label)
        return np.logaddexp(*self.beam.total[:, k]), labels[::-1], frames[::-1]

    def _likely_labels(self, row: Floats) -> Integers:
        """The best width + 1. At most one repeats a last label, and the rest fill a beam."""
        least = -np.inf
        if len(row) > self.width + 2:
            least = np.partition(np.delete(row, self.blank), -self.width - 1)[-self.width - 1]
        labels = np.flatnonzero(row >= least)
        labels = labels[labels != self.blank]
        likely: Integers = labels[np.argsort(-row[labels], kind="stable")]
        return likely[: self.width + 1]


def _best_trails(beam: _Beam) -> Integers:
    trails: Integers = beam.trails[beam.best.argmax(axis=0), np.arange(len(beam.names))]
    return trails
