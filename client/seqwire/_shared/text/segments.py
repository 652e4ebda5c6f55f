"""Words with times."""

from __future__ import annotations

from dataclasses import dataclass, field

SUFFIXES = (".srt", ".vtt", ".ctm", ".TextGrid", ".json", ".txt")  # Of the files that hold them.


@dataclass(slots=True)
class Word:
    """
    Attributes:
        start, end: in seconds from the first frame, or None if it was not `found`.
        confidence: from 0 to 1.
        found: False for a word of a transcript that was not spoken.
    """

    text: str
    start: float | None
    end: float | None
    confidence: float = 1.0
    found: bool = True


@dataclass(slots=True)
class Segment:
    """A decoded utterance or an aligned line. Its first five attributes are those of a `Word`.

    Attributes:
        alternatives: the next best hypotheses, best first.
        score: what a decoder ranks by: the natural logarithm of the text's probability under the
            scores, plus what the language model and the bonuses add. None for an aligned line,
            and where the scores end within a lexicon's word, which is then left out.
    """

    text: str
    start: float | None
    end: float | None
    confidence: float = 1.0
    found: bool = True
    words: list[Word] = field(default_factory=list)
    alternatives: list[Segment] = field(default_factory=list)
    score: float | None = None


def decoded(text: str, words: list[Word], score: float | None) -> Segment:
    """The segment of a decoder's words. Its confidence is the mean of theirs."""
    if not words:
        return Segment("", 0.0, 0.0, score=score)
    confidence = sum([word.confidence for word in words]) / len(words)
    return Segment(text, words[0].start, words[-1].end, confidence, True, words, score=score)
