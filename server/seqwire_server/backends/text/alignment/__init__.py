"""Aligning lines of ordinary text with CTC scores."""

from collections.abc import Callable, Sequence

from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.segments import Segment, Word
from seqwire_server.backends.interface import Array, Backend


def align(
    backend: Backend,
    alphabet: AlphabetSettings,
    x: Array,
    lines: Sequence[str],
    frame_seconds: float,
    require: Callable[[int], None],
) -> list[Segment]:
    """Return a segment for each line. As yet, none is found."""
    return [
        Segment(
            line, None, None, 0.0, False, [Word(w, None, None, 0.0, False) for w in line.split()]
        )
        for line in lines
    ]
