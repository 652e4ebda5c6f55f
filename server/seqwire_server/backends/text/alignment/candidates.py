"""Trimming a large rectangle of the edit table, which bounds the work for each letter.

A rectangle is large where one text is much shorter than the other, as a quote is in hours of
speech, or where the two do not agree. Its long side keeps the candidates for each part of the short
side: the places that share the most k-grams with that part.
"""

import numpy as np

from seqwire._shared.slices import pause
from seqwire_server.backends.text.alignment.anchors import gram_length, hash_grams
from seqwire_server.backends.text.alignment.transcript import Kind
from seqwire_server.backends.text.arrays import Integers

_MAX_CELLS = 1 << 22  # A tenth of a second, and 16 MiB.
_MAX_SHORT = 1536  # A longer side would have anchors if the texts agreed, so it keeps its ends.
_MAX_ROWS = 4096  # Each takes a step of Python, however few the columns are.
_PART = 16  # Letters: a short line, since the next one may be far away.
_BIN = 2 * _PART  # Of the long side. Two in a row hold a part, even with rows between its words.
_MARGIN = 2  # Bins on each side of a candidate, for the letters that no k-gram covers.


def trim(
    rows: Integers, columns: Integers, written: Integers, heard: Integers, nats: float
) -> tuple[Integers, Integers]:
    """The rows and columns to keep, with the first and last. They index `written` and `heard`."""
    if len(rows) <= len(columns):
        rows = _ends(rows)
        return rows, _candidates(columns, heard, written[rows], _MAX_CELLS // len(rows), nats)
    columns = _ends(columns)
    most = min(_MAX_CELLS // len(columns), _MAX_ROWS)
    return _candidates(rows, written, heard[columns], most, nats), columns


def _ends(side: Integers) -> Integers:
    if len(side) <= _MAX_SHORT:
        return side
    return np.append(side[: _MAX_SHORT // 2], side[-_MAX_SHORT // 2 :])


def _candidates(
    side: Integers, text: Integers, short: Integers, most: int, nats: float
) -> Integers:
    """At most so many of the positions `side` in `text`, for the best matches with `short`."""
    if len(side) <= most:
        return side
    places, short = np.flatnonzero(text[side] >= Kind.LETTER), short[short >= Kind.LETTER]
    k = max(min(gram_length(nats), len(short)), 1)
    grams, queries = hash_grams(text[side[places]], k), hash_grams(short, k)
    each = np.arange(-(-len(side) // _BIN))

    # The ends continue the lines of the anchors, so they rank as high as any best candidate.
    ranks = np.minimum(each, each[::-1]) // _MARGIN
    shared = np.flatnonzero(np.isin(grams, queries))
    grams, homes = grams[shared], places[shared] // _BIN
    for start in range(0, len(queries), _PART):
        pause()
        # A k-gram votes once for each pair of bins that has it, and more if it is rare.
        votes = np.zeros(len(each))
        for query in np.unique(queries[start : start + _PART]):
            hits = homes[grams == query]
            votes[np.append(hits, (hits - 1).clip(0))] += np.log(len(side) / max(len(hits), 1))
        best = np.argsort(-votes, kind="stable")[: np.count_nonzero(votes)]
        around = (best[:, None] + np.arange(-_MARGIN, _MARGIN + 2)).clip(0, len(each) - 1)
        np.minimum.at(ranks, around, np.arange(len(best))[:, None])
    ranks[[0, -1]] = -1
    kept = np.isin(each, np.argsort(ranks, kind="stable")[: most // _BIN])
    return side.compress(kept.repeat(_BIN)[: len(side)])
