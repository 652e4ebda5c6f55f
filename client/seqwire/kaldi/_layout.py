"""Telling what a table holds, where the caller does not say.

Kaldi's programs know the type that they read, so its text files record none: `utt1 103` may be a
speaker, a transcript, a number or an alignment. The names of a data directory settle that.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from seqwire._shared.checks import invalid
from seqwire.kaldi import _lines, _names, _objects
from seqwire.kaldi._names import Rspecifier
from seqwire.kaldi._streams import BOM, Stream

KINDS: dict[str, _lines.Kind] = {
    "text": "text",
    "segments": "segment",
    **dict.fromkeys(["utt2spk", "spk2gender", "utt2gender", "utt2lang", "utt2uniq"], "token"),
    **dict.fromkeys(["spk2utt", "reco2utt", "reco2file_and_channel"], "tokens"),
    **dict.fromkeys(["utt2dur", "reco2dur", "utt2warp", "spk2warp"], "float"),
    **dict.fromkeys(["utt2num_frames", "reco2num_frames", "reco2num_spk"], "int"),
}
MAP_NAME = re.compile(r"(utt|spk|reco)2\w+")

_HEAD_BYTES = 2 * _lines.MAX_KEY_BYTES
_FIRST = re.compile(_lines.KEY + rb"[ \t](.*)", re.S)
_NUMBERS_IN_BRACKETS = re.compile(rb"\s*\[\s+([-+.0-9\]]|inf\s|nan\s)")  # Unlike "[noise] yes".
_NUMBER = rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)(?=[\s;\]])"
_OPEN_ARRAY = rb"\[(?:[\s;]|%s)*" % _NUMBER
# Keys and arrays in text, up to the end or to a NUL.
_ARRAYS = re.compile(rb"(?i)(?:\S+\s+%s\]\s*)*(?:\Z|(?:\S+\s+(?:%s)?)?\0)" % ((_OPEN_ARRAY,) * 2))


class Layout(NamedTuple):
    """How to read a table.

    Attributes:
        form: "script", "lines" (a key and a text value on each) or "archive" (values of any form).
        kind: the values' kind, or None if each shows what it is.
    """

    form: str
    kind: str | None


def infer(stream: Stream, table: Rspecifier, kind: str | None) -> Layout:
    """Look at the name and the first entry, without moving."""
    if table.form == "scp":
        return Layout("script", kind)
    head = _lines.strip(stream.peek(_HEAD_BYTES) + b".")[:-1]
    if _NUMBERS_IN_BRACKETS.match(head) or head.startswith(b"\0B"):
        raise invalid(stream.name, "an array with no key", "a table. Read this with read_matrix")
    first = match[2] if (match := _FIRST.match(head)) else b""
    name = Path(table.name).name.removesuffix(".gz")
    named = KINDS.get(name)
    stray_nul = (kind or named) == "text" and re.match(rb"\0(?!B)", first)
    if _objects.is_binary(first) and not stray_nul:
        return Layout("archive", kind or (named if named in ("int", "float") else None))
    if kind is None and re.match(rb"\s*\[", first):
        may_be_words = (named or MAP_NAME.fullmatch(name)) and not re.match(rb" *\[ *[\r\n]", first)
        if not may_be_words or _holds_arrays(stream.peek(_HEAD_BYTES)):
            return Layout("archive", None)
    if table.form is None and kind != "text" and name.endswith(".scp"):
        return Layout("script", kind)
    if kind or named:
        return Layout("archive" if kind == "int_vector" else "lines", kind or named)
    lines = (_lines.strip(line).split(None, 1) for line in head.split(b"\n"))
    value = next((words[1] for words in lines if len(words) > 1), b"")
    if table.form is None and value and _names_a_file(value):
        return Layout("script", None)
    if MAP_NAME.fullmatch(name):
        return Layout("lines", "text")
    if _lines.INTEGERS.fullmatch(value):
        return Layout("archive", "int_vector")
    return Layout("archive" if table.form else "script", None)


def _holds_arrays(head: bytes) -> bool:
    """Whether a table's first bytes are keys and arrays, unlike the transcript "[ 12 ] yes"."""
    if len(head) == _HEAD_BYTES:  # Its last word may be cut.
        head = head[: max(map(head.rfind, b" \t\n")) + 1] + b"\0"
    return bool(_ARRAYS.match(head.replace(BOM, b"").lstrip()))


def _names_a_file(value: bytes) -> bool:
    name = _names.split(value.decode(*_lines.KEY_CODEC)).name
    return _names.is_command(name) or os.path.isfile(name)  # noqa: PTH113 (Path raises on a long one.)
