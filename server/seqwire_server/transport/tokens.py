"""Reading the tokens file. No message repeats a line or the path: either may hold a token."""

import contextlib
import hashlib
import logging
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from seqwire._shared.checks import invalid
from seqwire._shared.wire import TOKEN_PATTERN
from seqwire_server.sizes import parse_size

log = logging.getLogger(__name__)

MAX_NAME_LENGTH = 64
MIN_WEIGHT, MAX_WEIGHT = 0.001, 1000

# Tokens that are valid, but probably not the ones that were meant.
_LIKELY_MISTAKES = {
    r"""^["'`]|["'`]$""": "its quotes are part of the token",
    r"#": "its # and what follows are part of the token; a comment needs a space in front",
    r"[,;:|]|=[^=]": "all of it is one token, with any name or separator in it",
    r"^[\W_]+$": "it has no letters or digits, and is a token all the same",
}
_FIELD = re.compile(r"""\s+(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']\S*))""")


class Share(NamedTuple):
    """What the lines of one name say. A limit of None is the server's."""

    name: str
    is_named: bool
    digests: list[bytes]
    memory: int | None = None
    sessions: int | None = None
    streams: int | None = None
    weight: float = 1.0


def digest(token: str) -> bytes:
    """Comparing digests takes a time that says nothing about the tokens."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def likely_mistake(token: str) -> str | None:
    return next((why for form, why in _LIKELY_MISTAKES.items() if re.search(form, token)), None)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace").replace("\ufeff", "")
    except OSError as error:
        raise invalid("--tokens", f"unreadable ({error.strerror})", "a file's path") from None


def parse_tokens(text: str) -> list[Share]:
    lines: dict[str, tuple[int, dict[str, Any]]] = {}  # By token.
    for number, line in enumerate(text.splitlines(), 1):
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            token, fields = _parse_line(_place(number), line)
            first, known = lines.setdefault(token, (number, fields))
            if known != fields:
                raise invalid(_place(number), f"the token of line {first} again", "each token once")
    if not lines:
        raise invalid("--tokens", "a file without tokens", "one token a line")
    names: dict[str, tuple[list[bytes], dict[str, Any]]] = {}
    for token, (number, fields) in lines.items():
        if (name := fields.get("name", f"token-{number}")) in lines:
            raise invalid(f"name in {_place(number)}", "a token", "a name that logs may show")
        digests, stated = names.setdefault(name, ([], {}))
        digests.append(digest(token))
        for key, value in fields.items():
            if stated.setdefault(key, value) != value:
                expected = "the same as in the earlier lines of that name, or none"
                raise invalid(f"{key} in {_place(number)}", "different", expected)
    return [
        Share(name, bool(stated.pop("name", None)), digests, **stated)
        for name, (digests, stated) in names.items()
    ]


def _place(number: int) -> str:
    return f"line {number} of --tokens"


def _parse_line(place: str, line: str) -> tuple[str, dict[str, Any]]:
    token = line.split()[0]
    lacks_token = token != line and token.partition("=")[0].lower() in _FIELDS
    if lacks_token or not re.fullmatch(TOKEN_PATTERN, token):
        expected = "a token first, of at least 16 ASCII characters, without spaces, in UTF-8"
        raise invalid(place, "malformed", expected)
    if mistake := likely_mistake(token):
        log.warning(f"{place}: {mistake}")
    fields, end = {}, len(token)
    while end < len(line):
        found = _FIELD.match(line, end)
        if not found or (key := found[1].lower()) not in _FIELDS or key in fields:
            expected = f"only {'=, '.join(_FIELDS)}= after the token, each once at most"
            raise invalid(place, f"malformed after column {end}", expected)
        parse, expected = _FIELDS[key]
        with contextlib.suppress(ValueError):
            fields[key] = parse(place, found[2] or found[3] or found[4] or "")
        if fields.get(key) is None:
            raise invalid(f"{key} in {place}", "malformed", expected)
        end = found.end()
    return token, fields


def _name(_: str, text: str) -> str | None:
    name = unicodedata.normalize("NFC", text.strip())
    is_text = name.isprintable() and not re.search(r"[=\ufffd]|^token-\d+$", name)
    return name if is_text and 0 < len(name) <= MAX_NAME_LENGTH else None


def _count(_: str, text: str) -> int | None:
    return count if 0 <= (count := int(text)) < 2**63 else None


def _weight(_: str, text: str) -> float | None:
    return weight if MIN_WEIGHT <= (weight := float(text)) <= MAX_WEIGHT else None


_FIELDS: dict[str, tuple[Callable[[str, str], object], str]] = {
    "name": (_name, f"up to {MAX_NAME_LENGTH} characters in UTF-8, without =, and not token-N"),
    "memory": (lambda place, text: parse_size(f"{place}: memory", text), "a size such as 8GiB"),
    "sessions": (_count, "a whole number from 0"),
    "streams": (_count, "a whole number from 0"),
    "weight": (_weight, f"a number from {MIN_WEIGHT} to {MAX_WEIGHT}"),
}
