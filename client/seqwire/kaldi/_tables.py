"""Reading a table in order. An archive holds each key's value, and a script says where it is."""

import re
import warnings
from collections.abc import Generator, Iterator
from typing import Any

from seqwire.errors import SeqwireError
from seqwire.kaldi import _files, _layout, _lines, _objects
from seqwire.kaldi._copies import TemporaryFile
from seqwire.kaldi._names import Rspecifier
from seqwire.kaldi._ranges import WHOLE, Part
from seqwire.kaldi._scripts import Fetcher
from seqwire.kaldi._streams import Stream

_KEY = re.compile(_lines.KEY + rb"(?:[ \t]|(?=\r?\n))")


def read(
    table: Rspecifier, kind: str | None, allow_commands: bool
) -> Generator[tuple[str, Any], None, None]:
    form = None
    try:
        with _files.reading(table.name) as stream:
            form, kind = _layout.infer(stream, table, kind)
            if form == "script":
                yield from _script(stream, Fetcher(kind, allow_commands), table.permissive)
            elif form == "lines":
                yield from ((key, value) for key, _, value in lines(stream, kind))
            else:
                yield from ((key, value) for key, _, value in archive(stream, kind, WHOLE))
    except SeqwireError as error:
        error.operation = "read_table"  # The call itself returned long ago.
        if not table.permissive or form in (None, "script"):
            raise
        warnings.warn(f"{error}. The rest is skipped, as option p asks", stacklevel=2)


def archive(stream: Stream, kind: str | None, part: Part) -> Iterator[tuple[str, int, Any]]:
    """Each key, the byte where its value starts, and that part of the value."""
    warned = False
    while stream.skip_space():
        if not (entry := _KEY.match(stream.peek(_lines.MAX_KEY_BYTES + 2))):
            raise stream.damaged(stream.position, "a key and a space, in UTF-8")
        stream.skip(entry.end())
        key, offset = entry[1].decode(*_lines.KEY_CODEC), stream.position
        if odd := _lines.odd_space(f"the key before byte {offset} of {stream.name}", key):
            if kind and not _objects.is_binary(stream.peek(12)):  # It may hide the first number.
                raise odd
            warned = warned or _warn_of_key(odd)
        try:
            value = _objects.read(stream, kind, part)
        except SeqwireError as error:
            error.message = f"key {key!r}: {error.message}"
            raise
        yield key, offset, value


def lines(stream: Stream, kind: str | None) -> Iterator[tuple[str, int, Any]]:
    """Each key, its line's number and its value, which with no kind stays as bytes."""
    warned = False
    for number, line in _lines.numbered(stream):
        try:
            key, rest = _lines.split(line)
            if odd := _lines.odd_space("the key", key):
                if kind or not rest:
                    raise odd
                _lines.locate(odd, stream.name, number)
                warned = warned or _warn_of_key(odd)
            value = _lines.parse(kind, rest) if kind else rest
        except SeqwireError as error:
            _lines.locate(error, stream.name, number)
            raise
        yield key, number, value


def _warn_of_key(error: SeqwireError) -> bool:
    """Archives of arrays and their scripts may have any key that `write_table` takes."""
    warnings.warn(f"{error.message}. Such keys are read as they are", stacklevel=5)
    return True


def _script(stream: Stream, fetcher: Fetcher, permissive: bool) -> Iterator[tuple[str, Any]]:
    if not stream.seekable:
        stream = TemporaryFile().append(stream.chunks()).open(stream.name)
    for _, line in _lines.numbered(stream):
        fetcher.expect(b"".join(line.split(None, 1)[1:]))
    stream.seek(0)
    for key, number, entry in lines(stream, None):
        place = None
        try:
            place = fetcher.check(entry)
            value = fetcher.fetch(place)
        except SeqwireError as error:
            _lines.locate(error, stream.name, number)
            if not permissive or place is None:
                raise
            warnings.warn(f"{error}. Key {key!r} is skipped, as option p asks", stacklevel=3)
        else:
            yield key, value
