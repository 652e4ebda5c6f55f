"""What tokens spell, by the marks that tokenizers put on them."""

import re
from collections.abc import Callable, Collection, Sequence

from seqwire._shared.checks import invalid

_SPECIAL = re.compile(r"(?=.*\w)(<[^<>\s]+>|\[[^\[\]\s]+\])")
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACES = ("<space>", "<SPACE>")

# GPT-2 writes a printable byte as its Latin-1 character, and numbers the others from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_GPT2_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


def _gpt2(token: str) -> bytes:
    if not _GPT2_BYTES.keys() >= set(token):
        return token.encode()  # A token that was added after training is plain text.
    return bytes(map(_GPT2_BYTES.__getitem__, token))


SPELLINGS: dict[str, Callable[[str], bytes]] = {
    "none": str.encode,
    "\u2581": lambda token: token.replace("\u2581", " ").encode(),
    "bytes": _gpt2,
    "##": lambda token: (token[2:] if token[:2] == "##" and token[2:] else f" {token}").encode(),
    "@@": lambda token: (token[:-2] if token[-2:] == "@@" else f"{token} ").encode(),
    "</w>": lambda token: token.replace("</w>", " ").encode(),
}

# Tokens that show a kind of mark. U+0120 alone is a Maltese letter, and "###" is punctuation.
_SIGNS = {
    "\u2581": re.compile("\u2581.*|.+\u2581"),
    "bytes": re.compile("\u0120.+"),
    "##": re.compile(r"##\w+"),
    "@@": re.compile(r"\w+@@"),
    "</w>": re.compile(".*</w>"),
}


def find_marks(tokens: Sequence[str]) -> str:
    """The key of `SPELLINGS` whose marks the most tokens have."""
    counts = {name: sum(1 for _ in filter(sign.fullmatch, tokens)) for name, sign in _SIGNS.items()}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else "none"


def spell(token: str, marks: str, delimiter: str | None, special: Collection[str]) -> bytes:
    """What a token adds to the text. Any white space becomes a space."""
    if token == delimiter or token in _SPACES or token.isspace():
        return b" "
    if byte := _BYTE.fullmatch(token):
        piece = bytes.fromhex(byte[1])
    elif not token or token in special or (_SPECIAL.fullmatch(token) and token != marks):
        piece = b""
    else:
        try:
            piece = SPELLINGS[marks](token)
        except UnicodeEncodeError as error:
            raise invalid("a token", ascii(token), "text with no lone surrogate") from error
    return re.sub(rb"\s+", b" ", piece)
