"""Writing segments to a file."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from seqwire._drafts import replacing
from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.text.segments import Segment, Word
from seqwire.text import _formats

MAX_SECONDS = 1e9


@checks.reported_as("write")
def write(path: str | os.PathLike[str], segments: Segment | Iterable[Segment]) -> None:
    """Write one recording's segments in UTF-8. The file is replaced whole or not at all.

    Args:
        path: ends in .srt, .vtt, .ctm, .TextGrid, .json or .txt, in any letter case.
        segments: those that were not `found` are left out, except from JSON.
    """
    stem = Path(path).stem.encode(errors="replace").decode()  # A name may not be UTF-8.
    formats: dict[str, Callable[[Sequence[Segment]], Iterator[str]]] = {
        ".srt": _formats.srt,
        ".vtt": _formats.vtt,
        ".ctm": functools.partial(_formats.ctm, recording=stem),
        ".textgrid": _formats.textgrid,
        ".json": _formats.as_json,
        ".txt": _formats.txt,
    }
    suffix = checks.choice(f"the suffix of {path}", Path(path).suffix.lower(), formats)
    listed = list(segments) if isinstance(segments, Iterable) else [segments]
    for index, segment in enumerate(listed):
        _check_segment(f"segments[{index}]", segment, timed=suffix not in (".json", ".txt"))
    with replacing(os.fspath(path)) as (file,):
        try:
            file.writelines(map(str.encode, formats[suffix](listed)))
        except UnicodeEncodeError as error:
            raise invalid("a text", ascii(error.object), "no lone surrogate") from error


def _check_segment(name: str, segment: Segment, timed: bool) -> None:
    _check(name, segment, Segment)
    if timed and segment.found and segment.start is None and segment.text.strip():
        raise invalid(f"{name}.start", None, "a time, or found=False")
    for index, word in enumerate(segment.words):
        _check(f"{name}.words[{index}]", word, Word)
    for index, other in enumerate(segment.alternatives):
        _check_segment(f"{name}.alternatives[{index}]", other, timed=False)


def _check(name: str, item: Segment | Word, kind: type) -> None:
    if not isinstance(item, kind):
        raise invalid(name, f"a {type(item).__name__}", f"a {kind.__name__}")
    if not isinstance(item.text, str):
        raise invalid(f"{name}.text", repr(item.text), "a string")
    checks.number(f"{name}.confidence", item.confidence, 1, closed=True)
    if item.start is not None or item.end is not None:
        start = checks.number(f"{name}.start", item.start, MAX_SECONDS)
        if checks.number(f"{name}.end", item.end, MAX_SECONDS) < start:
            raise invalid(f"{name}.end", item.end, f"at least its start, {start}")
