"""Anchors in text that repeats back to back, such as a drill, where any copy matches any other."""

import numpy as np

from seqwire_server.backends.text.arrays import Flags, Integers, totals

_MAX_PERIOD = 256  # Letters. To be off by a longer period costs a chain several blocks.
_NEARBY = 32  # Letters on each side of an anchor, which together make a block.
_MIN_RECURRING = 0.75  # Of their k-grams. Common words alone stay far below this.
_SPACING = 512  # Letters between the anchors that remain. The edit counts the copies in between.
_MAX_SLOPE = 1.25  # Texts whose lengths differ by more do not hold the same copies.


def spread_repeats(anchors: Integers, grams: Integers, heard: int) -> Integers:
    """Thin out the anchors in such text, and put the rest in line with those on either side.

    `grams` are the transcript's k-grams, and `heard` is the number of the greedy text's.
    """
    nearby = (anchors[:, 0] + np.array([[-_NEARBY], [_NEARBY]])).clip(0, len(grams))
    repeats = totals(_recurs(grams), *nearby) >= _MIN_RECURRING * (nearby[1] - nearby[0])
    fixed = np.vstack([(0, 0), anchors[~repeats], (len(grams), heard)])
    gaps = (~repeats).cumsum()
    written, spoken = np.diff(fixed, axis=0)[gaps].T
    is_even = (written < _MAX_SLOPE * spoken) & (spoken < _MAX_SLOPE * written)
    places = np.where(repeats & is_even, np.interp(anchors[:, 0], *fixed.T), anchors[:, 1])
    strides = (anchors[:, 0] - fixed[gaps, 0]) // _SPACING
    kept: Flags = ~repeats | (np.diff(strides, prepend=0) > 0)
    return np.stack([anchors[:, 0], places.round().astype(np.int64)], axis=1)[kept]


def _recurs(grams: Integers) -> Flags:
    order = np.argsort(grams, kind="stable")
    close = (np.diff(grams[order]) == 0) & (np.diff(order) <= _MAX_PERIOD)
    recurs = np.zeros(len(grams), bool)
    recurs[order[:-1][close]] = recurs[order[1:][close]] = True
    return recurs
