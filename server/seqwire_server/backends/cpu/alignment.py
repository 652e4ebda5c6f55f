"""Forced alignment in NumPy: the recursion of the loss, with the best path in place of the sum."""

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.slices import pause
from seqwire_server.backends.cpu.ctc import Floats, Lattice, blocks, log_probabilities

_LOWEST_SCORE = -1e10  # A lower mask would round ordinary scores away in a sum.


def align(
    settings: CtcSettings, x: Floats, targets: Targets
) -> tuple[NDArray[np.int32], Floats, Floats]:
    """See `Backend.ctc_align`."""
    frames, batch, classes = x.shape
    lattice = Lattice(settings.blank, classes, targets)
    best, choices = _best_paths(settings, x, lattice)

    # A path ends in the last label or in the blank after it.
    column = lattice.lasts.copy()
    in_label = best[0, column] > best[1, column]
    scores = np.empty(batch)
    scores[lattice.order] = best[:, column].max(axis=0)
    found = scores[lattice.order] > -np.inf

    path = np.full((batch, frames), -1, np.int32)
    for t in reversed(range(len(choices))):
        pause()
        which = np.flatnonzero(found[: lattice.alive[t]])
        at, label = column[which], in_label[which]
        path[lattice.order[which], t] = lattice.classes[np.where(label, 0, 1), at]
        entered = label & _bit(choices[t][0], at)
        column[which] = at = at - entered
        from_label = _bit(choices[t][1], at)
        in_label[which] = np.where(label, ~entered | from_label & lattice.may_skip[at], from_label)

    frame_scores = np.zeros((batch, frames))
    for block in blocks(x):
        sequences, times = np.nonzero(path[:, block] >= 0)
        # One frame whose sequences are the frames on the paths.
        rows = x[block][None, times, sequences]
        wanted = np.arange(len(times)), path[:, block][sequences, times].astype(np.int64)
        [on_paths] = log_probabilities(settings.input, rows, wanted)
        frame_scores[:, block][sequences, times] = on_paths
    return path, frame_scores, np.where(np.isfinite(scores), frame_scores.sum(axis=1), scores)


def _best_paths(
    settings: CtcSettings, x: Floats, lattice: Lattice
) -> tuple[Floats, list[NDArray[np.uint8]]]:
    """The best score in each state at its sequence's end, and two bits per frame and column.

    They say whether the path into the label, and that into the blank, came from an earlier state.
    A path that enters a label skips the blank if it may and if that blank's own bit is set.
    """
    best = np.full(lattice.slots.shape, -np.inf)
    best[1, lattice.firsts] = 0
    choices = []
    x = x[: len(lattice.alive)]
    for block in blocks(x):
        table = lattice.emissions(settings.input, _limited(x[block]), np.float64, None)
        for t, emissions in enumerate(table, block.start):
            pause()
            columns = lattice.columns[t]
            here = best[:, :columns]
            label, blank = here
            either = np.maximum(label, blank)
            entering = np.where(lattice.may_skip[:columns], either, blank)[:-1]
            moved = np.zeros(here.shape, bool)
            moved[0, 1:], moved[1] = entering > label[1:], label > blank
            choices.append(np.packbits(moved, axis=1, bitorder="little"))

            np.maximum(label[1:], entering, out=label[1:])
            blank[...] = either
            here += emissions.take(lattice.slots[:, :columns])
            label[lattice.firsts[: lattice.alive[t]]] = -np.inf
    return best, choices


def _limited(x: Floats) -> Floats:
    low = x < _LOWEST_SCORE
    return np.where(low & (x > -np.inf), _LOWEST_SCORE, x) if low.any() else x


def _bit(packed: NDArray[np.uint8], places: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray(packed[places >> 3] >> (places & 7) & 1, bool)
