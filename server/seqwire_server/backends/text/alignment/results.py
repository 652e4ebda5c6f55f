"""From the labels' frames to words and lines, with their times and confidences."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from seqwire._shared.text.segments import Segment, Word
from seqwire_server.backends.text.alignment.context import MAX_EXTRA, Context
from seqwire_server.backends.text.alignment.labels import ScriptLabels
from seqwire_server.backends.text.alignment.script import SHORT_LINE, Script
from seqwire_server.backends.text.alignment.transcript import Kind, Transcript
from seqwire_server.backends.text.alignment.windows import Spans
from seqwire_server.backends.text.arrays import Floats, Integers, ranges

# Scales the confidence in a wildcard's letters, which nothing in the text confirms. It rises to
# twice as much as the scores confirm the rest of the line.
_WILDCARD = 0.25
_PLAUSIBLE = 0.01  # A letter or word with a lower probability has no support from the scores.
_MIN_SUPPORTED = 0.5  # Of a doubtful line's utterance, where a wildcard's letters count half.
_CHANCE = 2 / 3  # Of a longer line's letters: more than unrelated speech supports.


def measure(
    transcript: Transcript, script: Script, context: Context, labels: ScriptLabels, spans: Spans
) -> tuple[Floats, Floats]:
    """Rows of first frame, end frame and confidence: for the words, and for the lines.

    The end is not after the first frame for those that were not spoken. A confidence is the mean
    probability of the letters, where those that only one of the two texts has count as 0.
    """
    owners = transcript.word_lines
    words, lines, letter_lines = len(owners), len(transcript.words), owners[script.words]
    # A token's frames are shared equally by its letters, which may belong to several words.
    counts = labels.stops - labels.firsts
    letters = ranges(labels.firsts, counts)
    shares = ((spans.ends - spans.starts) / counts).repeat(counts)
    starts = spans.starts.repeat(counts) + shares * ranges(0 * counts, counts)
    ends = spans.ends.repeat(counts) - shares * (labels.stops.repeat(counts) - 1 - letters)
    word_times = _extents(script.words[letters], starts, ends, words)
    peaks = np.zeros(len(script.letters))
    peaks[letters] = spans.peaks.repeat(counts)

    written = np.bincount(transcript.row_words, transcript.kinds == Kind.LETTER, words)
    line_written = np.bincount(owners, written, lines)
    line_extra = _extra(script, letter_lines, lines)
    supported = np.bincount(letter_lines, ~script.wild & (peaks >= _PLAUSIBLE), lines)
    unconfirmed = context.spills + np.bincount(letter_lines, script.wild, lines) / 2
    # A doubtful line must be most of its utterance, or whole words of it, or too long for chance.
    compared = (line_written + line_extra).clip(1)
    line_found = ~context.doubtful | (supported >= _MIN_SUPPORTED * (compared + unconfirmed))
    line_found |= context.whole & (supported >= compared)
    line_found |= supported > np.maximum(_CHANCE * line_written, SHORT_LINE)

    wildcard = _WILDCARD * (1 + supported / line_written.clip(SHORT_LINE))
    weights = context.weights * np.where(script.wild, wildcard[letter_lines], 1)
    right = np.bincount(script.words, peaks * weights, words)
    sizes = written + np.bincount(script.words, script.wild, words)
    word_confidences = right / (sizes + _extra(script, script.words, words)).clip(1)
    heard = np.bincount(script.words, script.stops - script.starts, words) > 0
    found = (word_times[1] > word_times[0]) & (heard | (word_confidences >= _PLAUSIBLE))
    found &= line_found[owners]

    line_times = _extents(owners[found], word_times[0, found], word_times[1, found], lines)
    line_sizes = np.bincount(owners, sizes, lines) + line_extra
    line_confidences = np.bincount(owners, right * found, lines) / line_sizes.clip(1)
    word_times[:, ~found] = 0
    return np.vstack([word_times, word_confidences]).T, np.vstack([line_times, line_confidences]).T


def _extents(owners: Integers, starts: Floats, ends: Floats, count: int) -> Floats:
    extents = np.stack([np.full(count, np.inf), np.zeros(count)])
    np.minimum.at(extents[0], owners, starts)
    np.maximum.at(extents[1], owners, ends)
    return extents


def _extra(script: Script, owners: Integers, count: int) -> Floats:
    """The letters within each word or line that only the greedy text has."""
    inside = np.diff(owners, prepend=-1) == 0
    return np.bincount(owners, np.minimum(script.extra, MAX_EXTRA) * inside, count).astype(float)


def segments(
    lines: Sequence[str],
    transcript: Transcript,
    measured: tuple[Floats, Floats] | None,
    frame_seconds: float,
) -> list[Segment]:
    """The results, from those of `measure`, or from None if nothing was spoken."""

    def fields(side: int) -> Iterator[tuple[float | None, float | None, float, bool]]:
        rows = itertools.repeat((0, 0, 0)) if measured is None else measured[side].tolist()
        for start, end, confidence in rows:
            if end > start:
                first, last = round(start * frame_seconds, 9), round(end * frame_seconds, 9)
                yield first, last, confidence, True
            else:
                yield None, None, 0.0, False

    of_words, of_lines = fields(0), fields(1)
    return [
        Segment(line, *next(of_lines), [Word(word, *next(of_words)) for word in words])
        for line, words in zip(lines, transcript.words, strict=True)
    ]
