"""The best edit of a transcript into the greedy text, with skips over either.

Anchors cut the table into rectangles. These lie side by side in one array, so a step of Python
fills a row of all of them.
"""

import itertools
from typing import NamedTuple

import numpy as np

from seqwire._shared.slices import pause
from seqwire_server.backends.text.alignment.anchors import find_anchors
from seqwire_server.backends.text.alignment.candidates import trim
from seqwire_server.backends.text.alignment.greedy import Greedy
from seqwire_server.backends.text.alignment.transcript import Kind, Transcript
from seqwire_server.backends.text.arrays import Flags, Integers, Require, offsets, totals

# Scores are log-odds, on a scale where unrelated English loses about 8 a letter, and speech with a
# third of its letters wrong gains as much. Rarer letters, as in Chinese, gain more by a match.
ENGLISH_NATS = 2.7  # Minus the logarithm of the chance that two of its letters are equal.
_MATCH = 20
# A letter that only the greedy text has costs less where it barely beats silence, as noise does.
_INSERTION, _FAINT_INSERTION = 16, 3
_NEVER = 1000  # More than any way round.
PASSED_OVER = 6  # So many letters in a row are other speech; fewer may be the model's errors.


class _Scores(NamedTuple):
    """Of a kind of row. A skip of any length pays at the row where it begins and where it ends."""

    different: int  # For taking a different letter.
    nothing: int  # For taking none.
    skip_text: int
    skip_speech: int
    weight: int  # Of the costs of a boundary.


_SCORES = {
    Kind.WORD_END: _Scores(-_NEVER, 0, 100, 100, 1),
    Kind.LINE_END: _Scores(-_NEVER, 0, 50, 50, 2),
    Kind.SYMBOL: _Scores(_MATCH, -20, 200, 200, 0),
    Kind.LIKELY: _Scores(0, 0, 200, 200, 0),
    Kind.SPARE: _Scores(-1, 0, 200, 200, 0),
    Kind.UNKNOWN: _Scores(-4, -10, 200, 200, 0),
    Kind.LETTER: _Scores(-16, -20, 200, 200, 0),
}
# If a skip follows over a third of the lines, it is no surprise. It then costs less than two wrong
# letters, or a line would take a similar one's place to be next to its neighbour.
_OFTEN, _USUAL_SKIP = 1 / 3, 12
# A boundary pays these on either side: within a word of the greedy text, and between two words
# with no pause. A pause as long as that between sentences makes it free.
_WITHIN_WORD, _NO_PAUSE, _PAUSE_SECONDS = 10, 4, 0.4
_SKIP_WEIGHT = 2  # A skip pays them so many times more, or a line would take letters from its ends.

_BATCH_CELLS = 1 << 22  # An hour's rectangles, in 16 MiB.

# A value is a rectangle's number, a score, a cell's number, and whether the next row takes a
# letter. So a maximum gives its own origin, and a running maximum stays within each rectangle.
_SCORE_SHIFT, _RECTANGLE_SHIFT = 25, 46
_ORIGIN_MASK = (1 << _SCORE_SHIFT) - 1
_UNREACHED = -(1 << 19)  # Below any score of a trimmed rectangle.


class Edit(NamedTuple):
    """For each row: its position in the greedy text, or -1 if it was skipped, and whether it takes
    the letter there."""

    positions: Integers
    takes: Flags


def letter_nats(letters: Integers) -> float:
    """Minus the logarithm of the chance that two of these letters are equal."""
    counts = np.unique(letters, return_counts=True)[1]
    return float(-np.log((counts @ (counts - 1.0) + 1) / (len(letters) ** 2 + 16)))


def best_edit(
    transcript: Transcript, greedy: Greedy, nats: float, frame_seconds: float, require: Require
) -> Edit:
    kinds = transcript.kinds
    usual = np.flatnonzero((kinds > Kind.LINE_END) & (kinds != Kind.SPARE))
    anchors = find_anchors(transcript.rows[usual], greedy.letters, nats, require)
    anchors[:, 0] = usual[anchors[:, 0]]

    pauses = (greedy.resumed - greedy.ended) * frame_seconds / _PAUSE_SECONDS
    boundaries = np.where(greedy.spaced, _NO_PAUSE * (1 - pauses.clip(0, 1)), _WITHIN_WORD).round()
    boundaries[[0, -1]] = 0
    insertions = (_INSERTION * greedy.margins).clip(_FAINT_INSERTION, _INSERTION).round()
    insertions = np.append(0, insertions)
    by_column = np.stack([np.append(-1, greedy.letters), boundaries, insertions]).astype(np.int64)

    def solve(anchors: Integers, line_end: _Scores) -> Edit:
        scores = _SCORES | {Kind.LINE_END: line_end}
        by_kind = np.array([scores[kind] for kind in Kind]).T << _SCORE_SHIFT
        by_row = np.vstack([transcript.rows, by_kind[:, kinds]])
        return _edit_between(anchors, by_row, by_column, nats, require)

    edit = solve(anchors, _SCORES[Kind.LINE_END])
    line_end = _adapt_line_end(edit, kinds)
    if line_end == _SCORES[Kind.LINE_END]:
        return edit
    # Amid many skips an anchor may be on a similar line, so the second pass cuts between them.
    taking = np.flatnonzero(edit.takes)
    reached = taking.searchsorted(anchors[:, 0])
    middles = taking[((reached[:-1] + reached[1:]) // 2)[np.diff(reached) > 1]]
    return solve(np.stack([middles, edit.positions[middles]], axis=1), line_end)


def _adapt_line_end(edit: Edit, kinds: Integers) -> _Scores:
    """The scores of a line end, with cheap skips of the kinds that this edit makes often."""
    taking, scores = np.flatnonzero(edit.takes), _SCORES[Kind.LINE_END]
    ends = totals(kinds == Kind.LINE_END, taking[:-1], taking[1:])
    speech = np.diff(edit.positions[taking]) > PASSED_OVER
    often = _OFTEN * np.count_nonzero(ends)
    if np.count_nonzero(ends > 1) > often:
        scores = scores._replace(skip_text=_USUAL_SKIP)
    if np.count_nonzero(ends * speech) > often:
        scores = scores._replace(skip_speech=_USUAL_SKIP)
    return scores


def _edit_between(
    anchors: Integers, by_row: Integers, by_column: Integers, nats: float, require: Require
) -> Edit:
    """The best edit through the anchors, which are [count, 2] rows and columns."""
    height, width = by_row.shape[1], by_column.shape[1]
    match = round(_MATCH * np.clip(nats / ENGLISH_NATS, 1, 2.5))
    edit = Edit(np.full(height, -1), np.zeros(height, bool))
    batch, cells = [], 0
    corners = [(0, 0), *anchors.tolist(), (height, width - 1)]
    for (top, left), (bottom, right) in itertools.pairwise(corners):
        pause()
        rows, columns = np.arange(top, bottom), np.arange(left, right + 1)
        rows, columns = trim(rows, columns, by_row[0], by_column[0], nats)
        batch.append((rows, columns))
        cells += (len(rows) + 1) * len(columns)
        if cells >= _BATCH_CELLS or bottom == height:
            require(4 * cells + 160 * sum(len(columns) for _, columns in batch))
            _solve(batch, by_row, by_column, match, edit)
            batch, cells = [], 0
    return edit


def _solve(
    rectangles: list[tuple[Integers, Integers]],
    by_row: Integers,
    by_column: Integers,
    match: int,
    edit: Edit,
) -> None:
    """Enter into `edit` the best path from the first corner of each rectangle to its last."""
    rectangles.sort(key=lambda rectangle: -len(rectangle[0]))
    rows, columns = (np.concatenate(side) for side in zip(*rectangles, strict=True))
    heights, widths = np.array([[len(side) for side in sides] for sides in rectangles]).T
    tops, edges = offsets(heights), np.append(0, widths.cumsum())
    alive = len(heights) - np.bincount(heights).cumsum()[:-1]
    # Cells are numbered row by row, after a row of those from which paths start.
    firsts = np.append(0, edges[np.append(alive[0], alive)].cumsum())
    origins = np.zeros(firsts[-1], np.int32)

    letters, boundaries, insertions = by_column[:, columns]
    numbers = 2 * np.arange(len(columns))
    ramp = insertions.cumsum() << _SCORE_SHIFT
    floor = (np.arange(len(widths)) << _RECTANGLE_SHIFT).repeat(widths)
    skipping = floor + (_UNREACHED << _SCORE_SHIFT) + numbers
    values = skipping.copy()
    values[edges[:-1]] -= _UNREACHED << _SCORE_SHIFT
    for step, count in enumerate(alive.tolist()):
        pause()
        n = edges[count]
        row = by_row[:, rows[tops[:count] + step]].repeat(widths[:count], axis=1)
        letter, different, nothing, skip_text, skip_speech, weight = row
        boundary = weight * boundaries[:n]
        above, skipping = values[:n], skipping[:n]

        here = above + nothing
        taken = np.where(letter == letters[:n], match << _SCORE_SHIFT, different)
        np.maximum(here[1:], above[:-1] + taken[1:] + 1, out=here[1:])
        here -= boundary
        resumed = skipping - skip_text
        np.maximum(skipping, here - skip_text, out=skipping)
        np.maximum(here, resumed, out=here)
        toll = skip_speech + _SKIP_WEIGHT * boundary
        passed = np.maximum.accumulate(here - toll) - toll
        here = np.maximum(np.maximum.accumulate(here + ramp[:n]) - ramp[:n], passed) - boundary

        first = firsts[step + 1]
        origins[first : first + n] = here & _ORIGIN_MASK
        values = (here & ~_ORIGIN_MASK) + (numbers[:n] + 2 * first)

    path, begun = [], int(firsts[1])
    for cell in (firsts[heights] + edges[1:] - 1).tolist():
        while cell >= begun:
            cell = (origin := origins.item(cell)) >> 1
            path.append(origin)
    steps = np.array(path)
    above = firsts.searchsorted(steps >> 1, "right") - 1
    places = (steps >> 1) - firsts[above]
    visited = rows[tops[edges.searchsorted(places, "right") - 1] + above]
    edit.positions[visited], edit.takes[visited] = columns[places], steps & 1
