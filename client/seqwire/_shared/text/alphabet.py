"""What a model's classes spell."""

from dataclasses import dataclass

from seqwire._shared import checks
from seqwire._shared.checks import invalid

MAX_CLASSES = 1 << 17
MAX_PIECE_BYTES = 256


@dataclass(frozen=True)
class AlphabetSettings:
    """
    Attributes:
        tokens: each class's name, as in the model's files and in a language model over tokens.
        pieces: what each class adds to the text, in UTF-8, with a space wherever a word begins or
            ends. A piece may be part of a character. That of the blank, and of a token such as
            `<unk>`, is empty. If no piece has a space, words are not marked.
    """

    tokens: tuple[str, ...]
    pieces: tuple[bytes, ...]
    blank: int

    def __repr__(self) -> str:
        return f"Alphabet({len(self.tokens)} classes, blank={self.blank})"

    def __post_init__(self) -> None:
        classes = checks.integer("len(tokens)", len(self.tokens), 2, MAX_CLASSES)
        if len(self.pieces) != classes:
            raise invalid("len(pieces)", len(self.pieces), f"{classes}, one for each token")
        if self.pieces[checks.integer("blank", self.blank, 0, classes - 1)]:
            raise invalid(f"pieces[{self.blank}]", "not empty", "nothing for the blank")
        for index, piece in enumerate(self.pieces):
            if len(piece) > MAX_PIECE_BYTES:
                expected = f"at most {MAX_PIECE_BYTES}"
                raise invalid(f"tokens[{index}]", f"{len(piece)} bytes long", expected)
