"""Letters: the folded characters by which a transcript and a model's output are compared.

Spaces and punctuation are not letters. Digits, marks and symbols that can be read aloud are.
"""

import unicodedata

import numpy as np

from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.letters import DOTLESS_I, UNSPACED, fold
from seqwire_server.backends.text.arrays import Flags, Integers

_SPOKEN_PUNCTUATION = "#%&*/@\\§‰"  # Unicode calls these punctuation, but they have spoken names.
_MAX_VARIANTS = 16  # Classes tried for one spelling: enough for its cases, spaces and punctuation.


def letters_of(text: str) -> str:
    folded = fold(text).replace(DOTLESS_I, "i")  # A capital I may be either.
    return folded if folded.isalnum() else "".join(filter(_is_letter, folded))


def _is_letter(character: str) -> bool:
    category = unicodedata.category(character)
    return (category[0] in "LMNS" and category != "Sk") or character in _SPOKEN_PUNCTUATION


class Spellings:
    """What each class of an alphabet spells.

    Attributes:
        letters: each class's. Empty if it is `partial`, and so holds part of a character.
        silent: whether it spells no letter, like the blank, a delimiter or a comma.
        opens, closes: whether a word begins with it, and whether one ends with it.
        classes: the classes that spell some letters, by their UTF-8.
        delimiter: the class of a space, if nothing else divides words.
    """

    def __init__(self, alphabet: AlphabetSettings) -> None:
        self.blank, self.pieces = alphabet.blank, alphabet.pieces
        self.letters = [""] * len(self.pieces)
        self.partial, self.silent = np.zeros((2, len(self.pieces)), bool)
        self.opens = np.array([piece.startswith(b" ") for piece in self.pieces])
        self.closes = np.array([piece.endswith(b" ") for piece in self.pieces])
        self.classes: dict[bytes, list[int]] = {}
        for index, piece in enumerate(self.pieces):
            try:
                self.letters[index] = letters_of(piece.decode())
                spelled = self.letters[index].encode()
            except UnicodeDecodeError:
                self.partial[index], spelled = True, piece.replace(b" ", b"")
            if not spelled:
                self.silent[index] = True
            elif len(variants := self.classes.setdefault(spelled, [])) < _MAX_VARIANTS:
                variants.append(index)
        marks = (self.opens | self.closes) & ~self.silent
        is_delimited = b" " in self.pieces and not marks.any()
        self.delimiter = self.pieces.index(b" ") if is_delimited else None


def unspaced(letters: Integers) -> Flags:
    """Whether each letter is of a script that puts no spaces between words."""
    return np.isin(letters, [c for c in np.unique(letters).tolist() if UNSPACED.match(chr(c))])
