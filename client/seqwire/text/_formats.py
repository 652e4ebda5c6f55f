"""The text of each kind of file that `write` makes, from segments that it has checked."""

import dataclasses
import html
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from seqwire._shared.checks import invalid
from seqwire._shared.text.segments import Segment, Word
from seqwire.text._cues import cues

JSON_VERSION = 1

# Where a format has no escapes, this invisible character keeps text from being read as markup.
_WORD_JOINER = "\u2060"
_CUE_MARKUP = re.compile(
    r"(?<=\\)(?=[Nnh])"  # A line break or a space, to players that convert to SubStation.
    r"|(?<=\d:)(?=\d\d?[.,]\d)"  # A time.
    r"|(?<=\n)(?=\d+$)"  # The next cue's number.
)
_SRT_MARKUP = re.compile(r"(?<=<)|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")
_SRT_BRACES = str.maketrans("{}", "\uff5b\uff5d")  # Players hide whatever is between ASCII ones.
_TEXTGRID_MARKUP = re.compile(r"(item ?(?=\[)|intervals ?(?=\[)|ooTextFile(?= short))")
_SPACE = re.compile(r"[\s\x00-\x1f\x7f]+")
_BREAK = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]+")


class _Span(NamedTuple):
    """Times are in milliseconds, and differ."""

    start: int
    end: int
    text: str


def srt(segments: Sequence[Segment]) -> Iterator[str]:
    for number, (start, end, text) in enumerate(_cues(segments), 1):
        text = _SRT_MARKUP.sub(_WORD_JOINER, text).translate(_SRT_BRACES)
        yield f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text}\n\n"


def vtt(segments: Sequence[Segment]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for start, end, text in _cues(segments):
        yield f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"


def ctm(segments: Sequence[Segment], recording: str) -> Iterator[str]:
    recording = _SPACE.sub("_", recording).replace(";;", "_")  # That would begin a comment.
    for segment in segments:
        if segment.found and segment.text.strip() and not segment.words:
            raise invalid(f"the segment {segment.text!r}", "without words", "words for a CTM file")
    timed = [(_span(word.start, word.end, word.text), word.confidence) for word in _words(segments)]
    for (start, end, text), confidence in sorted(timed, key=lambda pair: pair[0].start):
        times = f"{start / 1000:.3f} {(end - start) / 1000:.3f}"
        yield f"{recording} 1 {times} {_SPACE.sub('_', text.strip())} {confidence:.3f}\n"


def textgrid(segments: Sequence[Segment]) -> Iterator[str]:
    """Praat's long form. Each tier covers the whole time, with empty intervals in its gaps."""
    lines = _in_order(_span(each.start, each.end, each.text) for each in _spoken(segments))
    for before, after in itertools.pairwise(lines):
        if after.start < before.end - 1:
            got = f"{after.start / 1000} s, before the end of the one before, {before.end / 1000} s"
            raise invalid("a segment's start", got, "no overlap in a TextGrid")
    words = _in_order(_span(word.start, word.end, word.text) for word in _words(segments))
    end = max((span.end for span in lines + words), default=1)
    yield 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    yield f"xmin = 0\nxmax = {end / 1000}\ntiers? <exists>\nsize = 2\nitem []:\n"
    for item, (name, spans) in enumerate([("segments", lines), ("words", words)], 1):
        intervals = _intervals(spans, end)
        yield f'    item [{item}]:\n        class = "IntervalTier"\n        name = "{name}"\n'
        yield f"        xmin = 0\n        xmax = {end / 1000}\n"
        yield f"        intervals: size = {len(intervals)}\n"
        for number, (start, stop, text) in enumerate(intervals, 1):
            text = _TEXTGRID_MARKUP.sub(rf"\1{_WORD_JOINER}", _one_line(text)).replace('"', '""')
            yield f"        intervals [{number}]:\n            xmin = {start / 1000}\n"
            yield f'            xmax = {stop / 1000}\n            text = "{text}"\n'


def as_json(segments: Sequence[Segment]) -> Iterator[str]:
    listed = [dataclasses.asdict(segment, dict_factory=_json_fields) for segment in segments]
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, indent=2)
    yield from encoder.iterencode({"format_version": JSON_VERSION, "segments": listed})
    yield "\n"


def txt(segments: Sequence[Segment]) -> Iterator[str]:
    return (f"{_one_line(segment.text)}\n" for segment in segments if segment.found)


def _json_fields(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """NumPy's numbers become Python's. JSON has no infinity, so such a score is null."""
    fields = {key: each.item() if hasattr(each, "item") else each for key, each in pairs}
    if isinstance(score := fields.get("score"), float) and not math.isfinite(score):
        fields["score"] = None
    return fields


def _spoken(segments: Iterable[Segment]) -> Iterator[Segment]:
    return (segment for segment in segments if segment.found and segment.text.strip())


def _words(segments: Iterable[Segment]) -> Iterator[Word]:
    words = (word for segment in _spoken(segments) for word in segment.words)
    return (word for word in words if word.found and word.start is not None and word.text.strip())


def _cues(segments: Iterable[Segment]) -> list[_Span]:
    every = (cue for segment in _spoken(segments) for cue in cues(segment))
    return _in_order(_span(a, b, _CUE_MARKUP.sub(_WORD_JOINER, text)) for a, b, text in every)


def _span(start: float | None, end: float | None, text: str) -> _Span:
    assert start is not None
    assert end is not None
    first = round(float(start) * 1000)
    return _Span(first, max(round(float(end) * 1000), first + 1), text)


def _in_order(spans: Iterable[_Span]) -> list[_Span]:
    return sorted(spans, key=lambda span: span.start)


def _intervals(spans: Iterable[_Span], end: int) -> list[_Span]:
    """Fill the gaps, and join spans that overlap, as the words of one token do."""
    edges: list[int] = [0]
    texts: list[list[str]] = []
    for span in [*spans, _Span(end, end, "")]:
        if span.start > edges[-1]:
            edges.append(span.start)
            texts.append([])
        if span.start < edges[-1]:
            edges[-1] = max(edges[-1], span.end)
            texts[-1].append(span.text)
        elif span.end > span.start:
            edges.append(span.end)
            texts.append([span.text])
    return list(map(_Span, edges, edges[1:], map(" ".join, texts)))


def _clock(milliseconds: int, point: str) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{point}{rest % 1000:03}"


def _one_line(text: str) -> str:
    return _BREAK.sub(" ", text).strip()
