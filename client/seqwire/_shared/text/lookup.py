"""The spellings under which a search looks up words."""

import unicodedata
from collections.abc import Sequence

from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.letters import DOTLESS_I, fold


class Lookup:
    """Letter case and punctuation do not count, nor do accents and apostrophes that the alphabet
    lacks."""

    def __init__(self, alphabet: AlphabetSettings) -> None:
        try:
            self._characters = set(fold(" ".join(piece.decode() for piece in alphabet.pieces)))
            self._has_bytes = False
        except UnicodeDecodeError:
            self._characters, self._has_bytes = set(), True

    def spellings(self, texts: Sequence[str]) -> list[str]:
        """Each has single spaces between its words."""
        folded = fold("\n".join(" ".join(text.split()) for text in texts))
        ignored = {ord(each): None for each in set(folded) if self._is_ignored(each)}
        lines = folded.translate(ignored).split("\n")[: len(texts)]
        return [" ".join(line.split()) for line in lines]

    def spoken(self, texts: Sequence[str]) -> list[str]:
        """Those spellings that the alphabet can write. Unless it has the hyphen, a text with one
        also comes with a space in its place. If it has the dotless i, a capital I may be that."""
        if "-" not in self._characters:
            texts = [*texts, *(text.replace("-", " ") for text in texts if "-" in text)]
        if DOTLESS_I in self._characters:
            composed = (unicodedata.normalize("NFC", text) for text in texts if "I" in text)
            texts = [*texts, *(text.replace("I", DOTLESS_I) for text in composed)]
        return [each for each in self.spellings(texts) if self.can_spell(each)]

    def can_spell(self, spelling: str) -> bool:
        return bool(spelling) and (self._has_bytes or self._characters.issuperset(spelling))

    def _is_ignored(self, character: str) -> bool:
        if (kind := unicodedata.category(character)[0]) == "M" or character == "'":
            return not self.can_spell(character)
        return kind == "P" or character == "\0"
