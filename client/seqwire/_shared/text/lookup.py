"""The spellings under which a search looks up words."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.letters import DOTLESS_I, fold


def single_spaced(lines: str) -> str:
    """With one space between the words of each line, and none around them."""
    if " " not in lines:
        return lines
    return re.sub("  +", " ", lines).replace(" \n", "\n").replace("\n ", "\n").strip(" ")


class Lookup:
    """Letter case and punctuation do not count, nor do accents, apostrophes and invisible
    characters that the alphabet lacks."""

    def __init__(self, alphabet: AlphabetSettings) -> None:
        try:
            self._characters = set(fold(" ".join(piece.decode() for piece in alphabet.pieces)))
            self._has_bytes = False
        except UnicodeDecodeError:
            self._characters, self._has_bytes = set(), True

    def spellings(self, texts: Sequence[str]) -> list[str]:
        """Each has single spaces between its words."""
        return self._spell(texts)[0]

    def spoken(self, texts: Sequence[str]) -> list[str]:
        """Those spellings that the alphabet can write. Unless it has the hyphen, a text with one
        also comes with a space in its place. If it has the dotless i, a capital I may be that."""
        if "-" not in self._characters:
            texts = [*texts, *(text.replace("-", " ") for text in texts if "-" in text)]
        if DOTLESS_I in self._characters:
            composed = (unicodedata.normalize("NFC", text) for text in texts if "I" in text)
            texts = [*texts, *(text.replace("I", DOTLESS_I) for text in composed)]
        spellings, lacking = self._spell(texts)
        return list(filter(None, filter(lacking.isdisjoint, spellings) if lacking else spellings))

    def unspellable(self, texts: Sequence[str]) -> list[str]:
        """Those texts whose spellings the alphabet cannot write."""
        spellings, lacking = self._spell(texts)
        pairs = zip(texts, spellings, strict=True)
        return [text for text, each in pairs if not lacking.isdisjoint(each)] if lacking else []

    def _spell(self, texts: Sequence[str]) -> tuple[list[str], set[str]]:
        """The spellings, and their characters that the alphabet lacks. All are made as the lines
        of one text, which is several times quicker than one by one."""
        if (lines := "\n".join(texts)).count("\n") >= len(texts):
            lines = "\n".join(text.replace("\n", " ") for text in texts)
        characters = _distinct(lines := fold(lines)) - {"\n"}
        changes = {each: " " for each in characters if each.isspace()}
        changes |= {each: "" for each in characters if self._is_ignored(each)}
        lines = single_spaced(lines.translate({ord(a): b or None for a, b in changes.items()}))
        lacking = set(filter(self._lacks, characters - changes.keys()))
        return lines.split("\n")[: len(texts)], lacking

    def _lacks(self, character: str) -> bool:
        return not (self._has_bytes or character in self._characters)

    def _is_ignored(self, character: str) -> bool:
        kind = unicodedata.category(character)
        if character in "\0\ufeff":
            return True
        if kind[0] == "M" or kind == "Cf" or character == "'":
            return self._lacks(character)
        return kind[0] == "P"


def _distinct(text: str) -> set[str]:
    """As `set(text)`, in a quarter of the time."""
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")
    return set(map(chr, np.flatnonzero(np.bincount(points)).tolist()))
