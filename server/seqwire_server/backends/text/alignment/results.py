"""From the labels' frames to words and lines, with their times and confidences."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from seqwire._shared.text.segments import Segment, Word
from seqwire_server.backends.text.alignment.arrays import Floats, Integers, ranges
from seqwire_server.backends.text.alignment.labels import ScriptLabels
from seqwire_server.backends.text.alignment.script import Script
from seqwire_server.backends.text.alignment.transcript import Kind, Transcript
from seqwire_server.backends.text.alignment.windows import Spans

_WILDCARD = 0.5  # Scales the confidence in letters that nothing in the text confirms.
_MIN_UNHEARD = 0.01  # The confidence that a word needs if the greedy text has nothing for it.
_MAX_EXTRA = 16  # Speech that is passed over within a line counts as so many wrong letters at most.


def measure(
    transcript: Transcript, script: Script, labels: ScriptLabels, spans: Spans
) -> tuple[Floats, Floats]:
    """Rows of first frame, end frame and confidence: for the words, and for the lines.

    The end is not after the first frame for those that were not spoken. A confidence is the mean
    probability of the letters, where those that only one of the two texts has count as 0.
    """
    words, lines = len(transcript.word_lines), len(transcript.words)
    # A token's frames are shared equally by its letters, which may belong to several words.
    counts = labels.stops - labels.firsts
    letters = ranges(labels.firsts, counts)
    shares = ((spans.ends - spans.starts) / counts).repeat(counts)
    starts = spans.starts.repeat(counts) + shares * ranges(0 * counts, counts)
    ends = spans.ends.repeat(counts) - shares * (labels.stops.repeat(counts) - 1 - letters)
    word_times = _extents(script.words[letters], starts, ends, words)
    peaks = np.zeros(len(script.letters))
    peaks[letters] = spans.peaks.repeat(counts)

    right = np.bincount(script.words, peaks * np.where(script.wild, _WILDCARD, 1), words)
    sizes = np.bincount(transcript.row_words, transcript.kinds == Kind.LETTER, words)
    sizes += np.bincount(script.words, script.wild, words)
    word_confidences = right / (sizes + _extra(script, script.words, words)).clip(1)
    heard = np.bincount(script.words, script.stops - script.starts, words) > 0
    found = (word_times[1] > word_times[0]) & (heard | (word_confidences >= _MIN_UNHEARD))

    owners = transcript.word_lines
    line_times = _extents(owners[found], word_times[0, found], word_times[1, found], lines)
    line_sizes = np.bincount(owners, sizes, lines) + _extra(script, owners[script.words], lines)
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
    return np.bincount(owners, np.minimum(script.extra, _MAX_EXTRA) * inside, count).astype(float)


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
