"""What was spoken of a transcript: its letters, with wildcards filled in from the greedy text."""

from typing import NamedTuple

import numpy as np

from seqwire_server.backends.text.alignment.edits import ENGLISH_NATS, Edit
from seqwire_server.backends.text.alignment.greedy import Greedy
from seqwire_server.backends.text.alignment.transcript import Kind, Transcript
from seqwire_server.backends.text.arrays import Flags, Integers

# Lengths are in letters of English, and fewer where letters carry more information.
_SHORT_WORD = 3  # A model may drop a word this short, so its scores decide if it was spoken.
SHORT_LINE = 8  # A model may get all of a line this short wrong.
_SHORT_HEARD = 11  # It may add a few letters to such a line, but more are other speech.
_LONG_MATCH = 64  # So many matches show that a line was spoken, at least in part.
_MIN_HEARD = 1 / 3  # Of a word's letters. Fewer are stray tokens in a pause.
_MIN_MATCHED = 0.5  # Of a line's letters. Unrelated text matches up to 0.45, a poor model 0.7.


class Script(NamedTuple):
    """
    Attributes:
        letters, words: each letter's code point, and its word in the transcript.
        starts, stops: its range in the greedy text, which is empty if it has no letter there.
        agrees: whether the greedy text has this very letter.
        wild: whether it fills a wildcard.
        extra: how many letters of the greedy text lie between it and the letter before.
    """

    letters: Integers
    words: Integers
    starts: Integers
    stops: Integers
    agrees: Flags
    wild: Flags
    extra: Integers


def spoken_script(transcript: Transcript, greedy: Greedy, edit: Edit, nats: float) -> Script:
    words, lines = transcript.row_words, transcript.word_lines
    written = transcript.kinds == Kind.LETTER
    heard = np.append(greedy.letters, -1)[edit.positions]
    agrees = edit.takes & (~written | (heard == transcript.rows))
    scale = max(nats / ENGLISH_NATS, 1)

    sizes, taken, matched = (
        np.bincount(words, flags, len(lines)) for flags in (written, edit.takes, agrees & written)
    )
    word_spoken = (taken >= _MIN_HEARD * sizes) | (sizes * scale < _SHORT_WORD + 1)
    line_sizes, line_matches = np.bincount(lines, sizes), np.bincount(lines, matched)
    enough = line_matches * scale >= np.minimum(_MIN_MATCHED * line_sizes, _LONG_MATCH)
    # The greedy letters in each line's place, besides the usual length of its numbers.
    is_counted = ~np.isin(transcript.kinds, (Kind.LINE_END, Kind.SYMBOL, Kind.LIKELY))
    steps = np.diff(edit.positions, append=-1).clip(0) * (is_counted & (edit.positions >= 0))
    line_heard = np.bincount(lines[words], steps, len(line_sizes))
    is_short = (line_sizes * scale <= SHORT_LINE) & (line_heard * scale <= _SHORT_HEARD)
    spoken = word_spoken & (enough | is_short)[lines]

    kept = (edit.positions >= 0) & (written | edit.takes) & spoken[words]
    starts, stops = edit.positions[kept], (edit.positions + edit.takes)[kept]
    letters = np.where(written, transcript.rows, heard)[kept]
    extra = starts - np.append(0, stops[:-1])
    return Script(letters, words[kept], starts, stops, agrees[kept], ~written[kept], extra)
