"""Reading one value of any type, which its first bytes or the table's kind give."""

import re
import struct
from typing import Any

from seqwire._shared.checks import invalid, unsupported
from seqwire.errors import InvalidArgumentError
from seqwire.kaldi import _arrays, _lines, _waves
from seqwire.kaldi._ranges import Part
from seqwire.kaldi._streams import BOM, Stream

_NUMBERS = {("int", b"\4"): "<i", ("float", b"\4"): "<f", ("float", b"\10"): "<d"}
_FST = b"\xd6\xfd\xb2\x7e"
_FOREIGN = {
    _FST: ("a lattice or an FST", "a matrix, a vector or audio"),
    b"fLaC": ("FLAC", _waves.CONVERT),
    b"NIST_1A": ("NIST SPHERE", _waves.CONVERT),
    b"OggS\0": ("Ogg", _waves.CONVERT),
    b"ID3\3": ("MP3", _waves.CONVERT),
    b"ID3\4": ("MP3", _waves.CONVERT),
    b"RIFX": ("big-endian WAV", _waves.CONVERT),
}


def is_binary(head: bytes) -> bool:
    """Whether those bytes open a binary value. The words "RIFF ON WAVE" do not."""
    return head.startswith((b"\0", _FST)) or bool(re.match(rb"(?s)RIFF(?![ -~]{4}).{4}WAVE", head))


def read(stream: Stream, kind: str | None, part: Part, alone: bool = False) -> Any:
    """Read a value, and leave the stream at its end.

    Args:
        kind: None for a matrix, a vector or audio, which show what they are.
        alone: the stream, which can seek, should hold nothing else.
    """
    head = stream.peek(12)
    if kind is None and head.startswith(_waves.RIFF):
        return _waves.read(stream, part, alone)  # Tags may follow the samples.
    if kind in (None, "int_vector") and head.startswith(_arrays.INTEGERS):
        value = _arrays.read_integers(stream, part, alone)
    elif kind is not None:
        value = _read_number(stream, kind) if is_binary(head) else _read_line(stream, kind)
        if kind == "int_vector":
            value = _arrays.cut(value, part)
        elif not isinstance(part, slice):
            raise invalid("the range", repr(part), f"none on a value of kind {kind!r}")
    elif head.startswith(_arrays.BINARY):
        value = _arrays.read_binary(stream, part)
    else:
        _find_bracket(stream, head)
        value = _arrays.read_text(stream, part)
    if alone and stream.skip_space():
        raise stream.damaged(stream.position, "nothing more after the file's one value")
    return value


def read_at(stream: Stream, offset: int | None, kind: str | None, part: Part) -> Any:
    """Read the value at that byte of a stream that can seek, or with no offset its only value."""
    if offset is None:
        if stream.peek(len(BOM)) == BOM:
            stream.skip(len(BOM))
        return read(stream, kind, part, alone=True)
    if offset > stream.left():
        raise stream.damaged(offset, f"more than its {stream.left()} bytes")
    stream.seek(offset)
    if kind is None and _is_at_integers(stream):
        kind = "int_vector"
    return read(stream, kind, part)


def _is_at_integers(stream: Stream) -> bool:
    """Whether a text alignment starts here. It follows a key, unlike a row of a text matrix."""
    if not re.match(rb"[ \t]*[-+0-9\r\n]", head := stream.peek(32)) or head.lstrip()[:1] == b"[":
        return False
    offset = stream.position
    stream.seek(max(0, offset - _lines.MAX_KEY_BYTES - 2))
    before = stream.read(offset - stream.position).rpartition(b"\n")[2]
    return bool(re.fullmatch(_lines.KEY + rb"[ \t]", before))


def _find_bracket(stream: Stream, head: bytes) -> None:
    start = stream.position
    for magic, (what, expected) in _FOREIGN.items():
        if head.startswith(magic):
            raise unsupported(stream.name, f"{what} at byte {start}", expected)
    if not stream.skip_space() or stream.peek(1) != b"[":
        expected = "a matrix, a vector or WAV audio, which open with '\\0B', '[' or 'RIFF'. "
        expected += "Archives are for read_table, and its kind= reads words and numbers"
        raise stream.damaged(start, expected)


def _read_number(stream: Stream, kind: str) -> Any:
    start, head = stream.position, stream.read(3)
    if head.startswith(_arrays.BINARY) and (form := _NUMBERS.get((kind, head[2:]))):
        data = stream.read(struct.calcsize(form))
        if len(data) < struct.calcsize(form):
            raise stream.damaged(start, f"a value of kind {kind!r}")
        if stream.peek(1) != b"\4":  # Or else that was the length of a vector.
            return struct.unpack(form, data)[0]
    got = f"of another binary type at byte {start}"
    raise invalid(stream.name, got, f"a value of kind {kind!r}. Arrays and audio need no kind=")


def _read_line(stream: Stream, kind: str) -> Any:
    start, line = stream.position, stream.readline()
    if not (value := _lines.strip(line)) and not line.endswith(b"\n"):
        raise stream.damaged(start, "a value, or the end of a line")
    try:
        return _lines.parse(kind, value)
    except InvalidArgumentError as error:
        raise invalid(stream.name, f"{error.got} at byte {start}", error.expected) from None
