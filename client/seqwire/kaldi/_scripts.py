"""Following a script's entries to their values.

An entry costs what it reads, in any order of entries. A binary file is read from the wanted row.
What cannot be (a command's output, gzip, a text matrix) is copied once for all of its entries.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqwire._shared.checks import invalid
from seqwire.kaldi import _files, _lines, _names, _objects
from seqwire.kaldi._copies import Cache
from seqwire.kaldi._names import Place, shown
from seqwire.kaldi._ranges import WHOLE, Part, Segment
from seqwire.kaldi._streams import Stream
from seqwire.kaldi._writing import Encoder


class Fetcher:
    """Reads values from the places that entries name."""

    def __init__(self, kind: str | None, allow_commands: bool) -> None:
        self._kind = kind
        self._allow_commands = allow_commands
        self._sources = Cache()
        self._texts = Cache()

    def expect(self, entry: bytes, segment: bool = False) -> None:
        """Count an entry, or a segment of one, that is to be read. A bad one fails only then."""
        if entry:
            name, offset, span = _names.split(entry.decode(*_lines.KEY_CODEC))
            if segment or offset is not None or span is not None:
                self._sources.expected[name] += 1
            if span is not None:
                self._texts.expected[name, offset] += 1

    def check(self, entry: bytes) -> Place:
        try:
            return _names.entry_to_read(os.fsdecode(entry), self._allow_commands)
        except UnicodeDecodeError:  # Only on Windows, where a path is not bytes.
            raise invalid("the entry", repr(entry)[1:], "a path in UTF-8") from None

    def fetch(self, place: Place, segment: Segment | None = None) -> Any:
        """As `read`, but a file that cannot be opened is the script's fault."""
        try:
            return self.read(place, segment)
        except OSError as error:
            if error.filename != str(Path(place.name)):  # As when the temporary folder is full.
                raise
            got = f"unreadable ({error.strerror})"
            raise invalid(shown(place.name), got, self._advice(place)) from error

    def read(self, place: Place, segment: Segment | None = None) -> Any:
        part: Part = place.range if place.range is not None else segment or WHOLE
        with self._open(place.name) as stream:
            if place.range is None or not self._is_shared_text(stream, place):
                return _objects.read_at(stream, place.offset, self._kind, part)

            def as_binary() -> Any:
                array = _objects.read_at(stream, place.offset, self._kind, WHOLE)
                return Encoder(True, False, array.dtype.kind == "i").encode(stream.name, array)

            copy = self._texts.get((place.name, place.offset), as_binary)
            return _objects.read(copy.open(stream.name), self._kind, part)

    def _advice(self, place: Place) -> str:
        if "\r" in place.name:
            return _lines.LINE_ENDS
        advice = "a file"
        if not Path(place.name).is_absolute():
            advice += f", starting from {shown(str(Path.cwd()))}"
            if place.offset is None and self._kind is None:
                advice += ". If the table holds words or numbers, not paths, pass kind="
        return advice

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[Stream]:
        if _files.is_plain(name):
            with _files.reading(name) as stream:
                yield stream
        else:
            yield self._sources.get(name, lambda: _files.content(name)).open(shown(name))

    def _is_shared_text(self, stream: Stream, place: Place) -> bool:
        """Whether it is an array in text, of which several ranges are wanted."""
        if self._kind not in (None, "int_vector") or (place.offset or 0) > stream.left():
            return False
        stream.seek(place.offset or 0)
        binary = _objects.is_binary(stream.peek(12))
        stream.seek(0)
        return not binary and self._texts.expected[place.name, place.offset] > 1
