"""Cutting a segment into subtitle cues of a readable length."""

import bisect
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from seqwire._shared.checks import invalid
from seqwire._shared.text.letters import UNSPACED
from seqwire._shared.text.segments import Segment

COLUMNS = 42
MAX_SECONDS = 7.0
MAX_PAUSE_SECONDS = 1.5

_INSET = 0.25  # In characters. It keeps a word's end apart from the start of one that touches it.
_RUN = re.compile(r"(?:[^\s\x00-\x1f\x7f]|[\xa0\u2007\u202f])+")  # No-break spaces stay inside.
_SENTENCE_END = re.compile(r"[.!?\u2026\u3002\uff01\uff1f\u061f\u0964]\W{0,3}$")
_CLAUSE_END = re.compile(r"[,;:\u2013\u2014\u3001\uff0c\uff1b\uff1a\u060c]\W{0,3}$")
_OPENING = ("Ps", "Pi")
_LEADING_VOWELS = re.compile("[\u0e40-\u0e44\u0ec0-\u0ec4]")  # Of Thai and Lao.


class Cue(NamedTuple):
    start: float
    end: float
    text: str


class _Unit(NamedTuple):
    """Text that is never cut, and the white space after it."""

    text: str
    gap: str
    start: float
    end: float


def cues(segment: Segment) -> Iterator[Cue]:
    """The cues of a segment that has times. Together they have all of its text."""
    units = _units(segment)
    layout = _Layout(units)
    for first, stop in itertools.pairwise(layout.cuts()):
        start = units[first].start
        end = min(units[stop - 1].end, start + MAX_SECONDS)
        yield Cue(start, end, layout.wrap(first, stop))


def _units(segment: Segment) -> list[_Unit]:
    """What has no time of its own gets one by its place between the words that have."""
    text = segment.text
    if not (spans := list(_unbreakable(text))):
        return []
    places, times = [spans[0][0] + _INSET - 1e-6], [segment.start]
    for word, (first, stop) in zip(segment.words, _word_spans(segment), strict=True):
        if word.found and word.start is not None and first < stop:
            places += first + _INSET, stop - _INSET
            times += word.start, word.end
    ascending = np.maximum.accumulate(np.array([*times, segment.end], float))
    places.append(spans[-1][1] - _INSET + 1e-6)
    timed = np.interp(np.add(spans, (_INSET, -_INSET)), places, ascending).tolist()
    nexts = [first for first, _ in spans[1:]] + [len(text)]
    return [
        _Unit(text[first:stop], text[stop:after], *pair)
        for (first, stop), after, pair in zip(spans, nexts, timed, strict=True)
    ]


def _word_spans(segment: Segment) -> list[tuple[int, int]]:
    """Where each word is in the text. If the text has as many parts, they may be respelt."""
    spans = [match.span() for match in re.finditer(r"\S+", segment.text)]
    if len(spans) == len(segment.words):
        return spans
    spans, stop = [], 0
    for word in segment.words:
        if (first := segment.text.find(word.text, stop)) < 0:
            expected = "a segment's words in the order of its text, or no words"
            raise invalid(f"the word {word.text!r}", f"not in {segment.text!r}", expected)
        spans.append((first, stop := first + len(word.text)))
    return spans


def _unbreakable(text: str) -> Iterator[tuple[int, int]]:
    """Words, and in scripts without spaces, characters with their marks and punctuation."""
    for run in _RUN.finditer(text):
        first = run.start()
        for place in range(first + 1, run.end()) if UNSPACED.search(run[0]) else ():
            before, after = text[place - 1], text[place]
            kind = unicodedata.category(after)
            if (
                UNSPACED.search(before + after)
                and (kind in _OPENING or (kind[0] in "LNS" and kind != "Lm"))
                and unicodedata.category(before) not in _OPENING
                and not _LEADING_VOWELS.match(before)
            ):
                yield first, (first := place)
        yield first, run.end()


def _columns(text: str) -> int:
    shown = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return max(1, sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in shown))


class _Layout:
    """Chooses where cues and lines end. A range of units is from `first` to before `stop`."""

    def __init__(self, units: Sequence[_Unit]) -> None:
        self._units = units
        steps = (_columns(unit.text) + bool(unit.gap) for unit in units)
        self._lefts = [0, *itertools.accumulate(steps)]
        self._rights = [0, *(x - bool(u.gap) for x, u in zip(self._lefts[1:], units, strict=True))]
        self._pauses = [0.0, *(b.start - a.end for a, b in itertools.pairwise(units)), 0.0]
        self._rewards = [0.0, *map(_reward, units, self._pauses[1:])]

    def cuts(self) -> list[int]:
        """The cheapest cuts, with both ends. A cue costs more if it is crowded or brief, and less
        if it ends at punctuation or a pause. What fits in one cue is not cut."""
        count = len(self._units)
        if count and count in self._stops(0):
            return [0, count]
        costs, firsts = [0.0] + [math.inf] * count, [0] * (count + 1)
        for first in range(count):
            for stop in self._stops(first):
                brief = self._units[stop - 1].end - self._units[first].start < 1
                fill = self._width(first, stop) / (2 * COLUMNS)
                cost = costs[first] + 1 + fill**2 + brief - self._rewards[stop]
                if cost < costs[stop]:
                    costs[stop], firsts[stop] = cost, first
        cuts = [count]
        while cuts[-1]:
            cuts.append(firsts[cuts[-1]])
        return cuts[::-1]

    def wrap(self, first: int, stop: int) -> str:
        """One line, or two that are even or end at punctuation or at the text's own line break."""

        def cost(cut: int) -> tuple[int, bool, float]:
            longer = max(self._width(first, cut), self._width(cut, stop))
            own = "\n" in self._units[cut - 1].gap
            return max(longer, COLUMNS), not own, longer - 20 * self._rewards[cut]

        cut = min(range(first + 1, stop), key=cost, default=stop)
        if self._width(first, stop) <= COLUMNS and "\n" not in self._units[cut - 1].gap:
            cut = stop
        lines = self._units[first:cut], self._units[cut:stop]
        texts = ("".join(unit.text + " " * bool(unit.gap) for unit in line) for line in lines)
        return "\n".join(text.rstrip(" ") for text in texts if text)

    def _stops(self, first: int) -> Iterator[int]:
        """Where a cue may end that begins at `first`."""
        yield first + 1
        latest = self._units[first].start + MAX_SECONDS
        for last in range(
            first + 1, min(self._line_stop(self._line_stop(first)), len(self._units))
        ):
            if self._units[last].end > latest or self._pauses[last] > MAX_PAUSE_SECONDS:
                return
            yield last + 1

    def _line_stop(self, first: int) -> int:
        return max(first + 1, bisect.bisect(self._rights, self._lefts[first] + COLUMNS) - 1)

    def _width(self, first: int, stop: int) -> int:
        return self._rights[stop] - self._lefts[first]


def _reward(unit: _Unit, pause: float) -> float:
    """How good a place the end of this unit is for a cut."""
    ends_sentence = "\n" in unit.gap or _SENTENCE_END.search(unit.text)
    punctuation = 0.8 if ends_sentence else 0.5 if _CLAUSE_END.search(unit.text) else 0.0
    return punctuation + min(pause, 0.8) + 0.2 * bool(unit.gap) - 0.2
