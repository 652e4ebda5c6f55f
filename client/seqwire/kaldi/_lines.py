"""Tables with a line for each key: scripts, text alignments, and most of a data directory."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire.errors import SeqwireError
from seqwire.kaldi._ranges import Segment
from seqwire.kaldi._streams import BOM, Stream

Kind = Literal["int_vector", "int", "float", "token", "tokens", "text", "segment"]

MAX_KEY_BYTES = 4096
KEY = rb"([^\x00-\x20\x7f]{1,%d})" % MAX_KEY_BYTES
KEY_CODEC = ("utf-8", "surrogateescape")  # To Kaldi a key is bytes, so any must survive.
LINE_ENDS = "text whose lines end in \\n or \\r\\n"
INTEGERS = re.compile(rb"[-+0-9 \t]*")

_ODD_SPACE = re.compile(r"[^\S\0-\x7f]")
_SPACE = re.compile(rb"(?:\s|%s)*" % BOM)
_LINE = re.compile(KEY + rb"(?:[ \t](?:[ \t]|%s)*(.*))?" % BOM)


def strip(line: bytes) -> bytes:
    """Remove white space, and the byte-order marks that `cat` leaves at a line's start."""
    space = _SPACE.match(line)
    assert space
    return line[space.end() :].rstrip()


def numbered(stream: Stream) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    for number, line in enumerate(map(strip, iter(stream.readline, b"")), 1):
        if line:
            yield number, line


def split(line: bytes) -> tuple[str, bytes]:
    """A line's key and the rest of it, which may be empty."""
    if not (entry := _LINE.fullmatch(line)):
        raise invalid("the entry", repr(line[:60])[1:], "a key, then a value, in UTF-8")
    return entry[1].decode(*KEY_CODEC), entry[2] or b""


def odd_space(argument: str, text: str) -> SeqwireError | None:
    """The error for white space beyond ASCII, which looks like a separator and is none."""
    if not (found := _ODD_SPACE.search(text)):
        return None
    got = f"{text[:60]!r}, with the white space U+{ord(found[0]):04X}"
    return invalid(argument, got, "a plain space or a tab between fields, and none within one")


def locate(error: SeqwireError, name: str, number: int) -> None:
    """Blame a line of a table for an error."""
    error.message, error.argument = f"{name}, line {number}: {error.message}", name


def parse(kind: str, value: bytes) -> Any:
    """Convert what follows a key."""
    convert, expected = _KINDS[kind]
    if kind != "text" and (error := odd_space("the value", value.decode(*KEY_CODEC))):
        raise error
    if BOM in value:  # Also what `cat` makes of a file whose last line has no end.
        expected = "no byte-order mark within a line. Is a line break missing before it?"
    elif b"\0" in value:
        expected = "text with no NUL byte"
    elif b"\r" in value:
        expected = LINE_ENDS
    else:
        try:
            return convert(value)
        except ValueError:
            pass
    raise invalid("the value", repr(value[:200].decode(*KEY_CODEC)), expected)


def _tokens(value: bytes) -> list[str]:
    return [token.decode(*KEY_CODEC) for token in value.split()]


def _token(value: bytes) -> str:
    [token] = _tokens(value)
    return token


def _int_vector(value: bytes) -> NDArray[Any]:
    numbers = list(map(int, value.split()))
    if b"_" in value or (numbers and not -(2**31) <= min(numbers) <= max(numbers) < 2**31):
        raise ValueError
    return np.array(numbers, np.int32)


def _int(value: bytes) -> int:
    [number] = _int_vector(value)
    return int(number)


def _float(value: bytes) -> float:
    if b"_" in value:  # Which Python alone allows in a number.
        raise ValueError
    return float(value)


def _segment(value: bytes) -> Segment:
    recording, first, last, *rest = value.split()
    start, end = _float(first), _float(last)
    channel = _int(b" ".join(rest)) if rest else None
    if not 0 <= start < math.inf or not (start < end < math.inf or end == -1) or (channel or 0) < 0:
        raise ValueError
    return Segment(_token(recording), start, None if end == -1 else end, channel)


_KINDS: dict[str, tuple[Callable[[bytes], Any], str]] = {
    "int_vector": (_int_vector, "32-bit integers. For other values, pass their kind="),
    "int": (_int, "one 32-bit integer"),
    "float": (_float, "one number, such as 1.5"),
    "token": (_token, "one word"),
    "tokens": (_tokens, "words"),
    "text": (bytes.decode, "UTF-8. Convert the file, for example with iconv"),
    "segment": (
        _segment,
        "a recording, a start, a later end or -1, and perhaps a channel: 'rec1 0.5 2.25'",
    ),
}
