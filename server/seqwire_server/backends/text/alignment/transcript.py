"""A transcript as words, and as the rows of an edit distance."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from seqwire._shared.slices import pause
from seqwire._shared.text.letters import UNSPACED
from seqwire_server.backends.text.alignment.spelling import Spellings, letters_of
from seqwire_server.backends.text.arrays import Require, code_points

_ROW_BYTES = 320  # A bound on what all steps keep for each row.


class Kind(IntEnum):
    """What a row stands for. The row of a letter holds its code point, and any other its kind."""

    WORD_END = 0
    LINE_END = 1  # The first row is one too.
    SYMBOL = 2  # Any letter: the first of what is said for a word's digits and symbols.
    LIKELY = 3  # Any letter or none, within the usual length of what is said.
    SPARE = 4  # The same, beyond that length.
    UNKNOWN = 5  # Any letter, in place of one that the alphabet lacks.
    LETTER = 6


# A digit or a symbol takes about five letters to say, and up to twelve, as in "sevenhundred".
_SYMBOL_ROWS = chr(Kind.SYMBOL) + 4 * chr(Kind.LIKELY) + 7 * chr(Kind.SPARE)
_UNKNOWN_ROWS = chr(Kind.UNKNOWN) + chr(Kind.SPARE)  # A ligature is two letters.

_MARKUP = re.compile(
    r"</?(?:[biusc]|br|em|strong|ruby|rt)(?:\.[\w.-]+)?(?: ?/)?>"  # Of SRT, WebVTT and HTML.
    r"|</?(?:font|span|lang|v)(?:[ .][^<>]*)?>"
    r"|<(?:\d+:)?\d\d:\d\d\.\d{3}>"  # A word's time in WebVTT.
    r"|\{\\[^{}]*\}"  # SubStation's overrides, which SRT files have too.
    r"|>>+|[\u2669-\u266c]"  # A new speaker, and song, in captions.
    r"|[®™]"
    r"|(?<!\*)\*\*++(?!\d)",  # Markdown's bold.
    re.IGNORECASE,
)


class Transcript:
    """
    Attributes:
        words: each line's, as they were written.
        rows, kinds: for each word its letters and wildcards, and then a row that ends it.
        row_words: each row's word, counted through all lines.
        word_lines: each word's line.
    """

    def __init__(
        self, lines: Sequence[str], spellings: Spellings, greedy_text: str, require: Require
    ) -> None:
        spell = _speller(spellings, set(greedy_text))
        self.words = [[w for part in line.split() for w in _split(part)] for line in lines]
        spelled: list[str] = []
        for line, written in zip(lines, self.words, strict=True):
            pause()
            words = _without_markup(line, written)
            # Several symbols with nothing else, such as "* * *", divide a text and are not read.
            is_read = len(line.strip()) == 1 or any(map(str.isalnum, "".join(words)))
            rows = [spell(word) if is_read else "" for word in words]
            last = max((index for index, word in enumerate(rows) if word), default=0)
            spelled += (
                word and word + chr(Kind.LINE_END if index == last else Kind.WORD_END)
                for index, word in enumerate(rows)
            )
        counts = np.fromiter(map(len, spelled), np.int64, len(spelled))
        require(_ROW_BYTES * int(counts.sum()))
        self.rows = code_points(chr(Kind.LINE_END) + "".join(spelled))
        self.kinds = np.minimum(self.rows, Kind.LETTER)
        self.row_words = np.append(0, np.arange(len(counts)).repeat(counts))
        self.word_lines = np.arange(len(lines)).repeat([len(words) for words in self.words])


def _without_markup(line: str, words: list[str]) -> list[str]:
    """The line's words, with a full stop, which is not read, for each character of a tag."""
    masked, count = _MARKUP.subn(lambda tag: "." * len("".join(tag[0].split())), line)
    if not count:
        return words
    joined, ends = "".join(masked.split()), itertools.accumulate(map(len, words), initial=0)
    return [joined[start:end] for start, end in itertools.pairwise(ends)]


def _split(part: str) -> list[str]:
    """Make a word of each character of an unspaced script, with its marks and punctuation."""
    if not UNSPACED.search(part):
        return [part]
    cuts, opening, previous = [0], None, None
    for index, character in enumerate(part):
        category = unicodedata.category(character)
        if category in ("Ps", "Pi", "Sc"):  # These belong to what follows.
            opening = opening or index
        elif category[0] in "LN":
            unspaced = bool(UNSPACED.match(character))
            if previous is not None and (previous or unspaced):
                cuts.append(opening or index)
            opening, previous = None, unspaced
    return [part[start:stop] for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]


def _speller(spellings: Spellings, emitted: set[str]) -> Callable[[str], str]:
    """Return what gives a word's rows.

    Many alphabets have digits, symbols and accents that their model does not use. So these count
    as letters only if the greedy text has them, or in the case of digits any digit.
    """
    alphabet, has_bytes = set("".join(spellings.letters)), spellings.partial.any()
    has_digits = any(map(str.isdigit, emitted))

    def rows(letter: str) -> str:
        if letter in emitted or (has_digits and letter.isdigit() and letter in alphabet):
            return letter
        if letter.isalpha():
            return letter if has_bytes or letter in alphabet else _UNKNOWN_ROWS
        return "" if unicodedata.category(letter)[0] == "M" else _SYMBOL_ROWS

    @functools.cache
    def spell(word: str) -> str:
        head, symbol, tail = "".join(map(rows, letters_of(word))).partition(chr(Kind.SYMBOL))
        return head + symbol + tail.replace(chr(Kind.SYMBOL), chr(Kind.LIKELY))

    return spell
