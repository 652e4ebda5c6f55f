"""A model's classes, and the text that they spell."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Set
from pathlib import Path
from typing import Self

from seqwire._shared import checks
from seqwire._shared.alphabets.files import read_listing
from seqwire._shared.alphabets.listing import BLANKS, find
from seqwire._shared.alphabets.pieces import SPELLINGS, find_marks, spell
from seqwire._shared.checks import invalid
from seqwire._shared.text.alphabet import MAX_CLASSES, AlphabetSettings


class Alphabet:
    """The characters or subwords of a CTC model, one for each class.

    Args:
        tokens: in the order of the classes. One in angle or square brackets, such as `<unk>`,
            spells nothing, except for `<space>` and bytes such as `<0xE4>`.
        blank: its class or its token. -1 is the last token, and `len(tokens)` adds a class.
        delimiter: the token between words, or None. A space is always one. The default applies
            only to tokens without marks, and need not be among them.
        marks: how subwords show where words end: "\u2581", "bytes" (GPT-2), "##", "@@", "</w>" or
            "none". By default, the kind that the most tokens have.
        special: further tokens that spell nothing.
    """

    @checks.reported_as("Alphabet")
    def __init__(
        self,
        tokens: Iterable[str],
        blank: int | str = 0,
        delimiter: str | None = "|",
        *,
        marks: str | None = None,
        special: Collection[str] = (),
    ) -> None:
        names = _listed(tokens)
        is_named = isinstance(blank, str)
        if isinstance(blank, str):
            if blank not in names:
                raise invalid("blank", repr(blank), "one of the tokens, or a class number")
            blank = names.index(blank)
        blank = checks.integer("blank", blank, -len(names), len(names))
        if blank == len(names):
            names.append("<blank>")
        blank %= len(names)
        marks = find_marks(names) if marks is None else checks.choice("marks", marks, SPELLINGS)
        if delimiter not in (None, "|", " ", *names):
            raise invalid("delimiter", repr(delimiter), "one of the tokens, or None")
        if delimiter == "|" and marks != "none":
            delimiter = None
        silent = set(special)
        pieces = [spell(name, marks, delimiter, silent) for name in names]
        if blank == 0 and not is_named and (pieces[0] or names[0].lower() in ("<unk>", "[unk]")):
            _warn_of_another_blank(names)
        pieces[blank] = b""
        self._settings = AlphabetSettings(tuple(names), tuple(pieces), blank)

    @classmethod
    @checks.reported_as("Alphabet.load")
    def load(
        cls,
        path: str | os.PathLike[str],
        blank: int | str | None = None,
        delimiter: str | None = None,
        *,
        marks: str | None = None,
        language: str | None = None,
        classes: int | None = None,
    ) -> Self:
        """Read a file of Hugging Face, NeMo, k2 or PaddleOCR, or a folder that has one.

        Args:
            blank, delimiter, marks: as for `Alphabet`. By default, what the files say.
            language: which vocabulary of a vocab.json that has several.
            classes: how many the model has, with the blank. It overrides config.json, and tells
                whether a PaddleOCR model has the final space.
        """
        if classes is not None:
            classes = checks.integer("classes", classes, 2, MAX_CLASSES)
        listing = read_listing(Path(path), language, classes, plain=blank is not None)
        if (blank := listing.blank if blank is None else blank) is None:
            expected = f"blank=, a class or a token, or {len(listing.tokens)} to add one at the end"
            raise invalid(f"the blank of {path}", "not named", expected)
        alphabet = cls(
            listing.tokens,
            blank,
            listing.delimiter if delimiter is None else delimiter,
            marks=listing.marks if marks is None else marks,
            special=listing.special,
        )
        if classes not in (None, len(alphabet)):
            raise invalid("classes", classes, f"{len(alphabet)}, as {path} gives with the blank")
        return alphabet

    @classmethod
    def _of(cls, settings: AlphabetSettings) -> Self:
        alphabet = cls.__new__(cls)
        alphabet._settings = settings
        return alphabet

    @property
    def tokens(self) -> tuple[str, ...]:
        """Each class's token, with the blank's."""
        return self._settings.tokens

    @property
    def blank(self) -> int:
        """The blank's class, from 0."""
        return self._settings.blank

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return repr(self._settings)


def _warn_of_another_blank(names: list[str]) -> None:
    if other := find(names, [*BLANKS, "<pad>", "[PAD]", ""]):
        warnings.warn(
            f"the blank is class 0, {names[0]!r}, but {names[other]!r} looks like one. "
            f"Give blank={names[other]!r}, or blank={names[0]!r} if that is meant",
            stacklevel=4,  # The caller of `Alphabet`.
        )


def _listed(tokens: Iterable[str]) -> list[str]:
    if isinstance(tokens, Mapping | Set | os.PathLike) or not isinstance(tokens, Iterable):
        expected = "strings in the order of the classes; Alphabet.load reads files"
        raise invalid("tokens", f"a {type(tokens).__name__}", expected)
    names = list(tokens)
    if isinstance(tokens, str) and len(set(names)) < len(names):
        raise invalid("tokens", repr(tokens), "distinct characters; Alphabet.load reads files")
    if not names:
        raise invalid("tokens", "empty", "a token for each class")
    for index, name in enumerate(names):
        if not isinstance(name, str):
            raise invalid(f"tokens[{index}]", repr(name), "a string")
    return list(map(str, names))
