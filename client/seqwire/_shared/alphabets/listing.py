"""What the readers of alphabets' files have in common."""

import importlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.text.alphabet import MAX_CLASSES

BLANKS = ("<blk>", "<blank>", "<ctc_blank>", "<eps>", "<epsilon>")


class Listing(NamedTuple):
    """The arguments of `Alphabet` as the files give them. `blank` is None if they do not."""

    tokens: list[str]
    blank: int | None
    delimiter: str | None = "|"
    marks: str | None = None
    special: Collection[str] = ()


def find_only(folder: Path, patterns: Iterable[str], expected: str) -> Path | None:
    """The file of the first pattern that has any. Two are refused."""
    for pattern in patterns:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            names = " and ".join(path.name for path in found)
            raise invalid(str(folder), f"a folder with {names}", expected)
        if found:
            return found[0]
    return None


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise invalid(f"{path}, line {line}", "not UTF-8", "text in UTF-8") from error


def by_id(path: Path, pairs: Iterable[tuple[str, Any]]) -> dict[int, str]:
    tokens: dict[int, str] = {}
    for token, given in pairs:
        index = checks.integer(f"{path}: the id of {token!r}", given, 0, MAX_CLASSES - 1)
        if tokens.setdefault(index, token) != token:
            raise invalid(f"{path}: id {index}", f"both {tokens[index]!r} and {token!r}", "one")
    return tokens


def in_order(path: Path, tokens: dict[int, str]) -> list[str]:
    try:
        return [tokens[index] for index in range(len(tokens))]
    except KeyError as error:
        raise invalid(f"{path}: id {error}", "missing", "ids from 0 with no gap") from None


def find(tokens: Sequence[str], names: Iterable[object], default: int | None = None) -> int | None:
    """The class of the first of those names that is a token."""
    return next((tokens.index(name) for name in names if name in tokens), default)


def library(name: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"Reading {path} needs {name}. In seqwire's clone, run: pip install '.[text]'"
        raise ImportError(message, name=name) from error
