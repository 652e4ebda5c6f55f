"""Looking a table's values up by key."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from seqwire._shared.checks import choice, flag, invalid, reported_as
from seqwire.errors import SeqwireError
from seqwire.kaldi import _files, _layout, _lines, _names, _objects, _tables
from seqwire.kaldi._copies import Copy, TemporaryFile
from seqwire.kaldi._lines import Kind
from seqwire.kaldi._ranges import NOTHING, WHOLE, Segment
from seqwire.kaldi._scripts import Fetcher
from seqwire.kaldi._streams import Stream
from seqwire.kaldi._waves import Wave


def check_kind(kind: object) -> str | None:
    return None if kind is None else choice("kind", kind, get_args(Kind))


class Table(Mapping[str, Any]):
    """A table as a read-only mapping, in the file's order. It takes what `read_table` takes.

    Opening one reads its keys. An array or a recording is read each time that it is asked for.
    There is nothing to close, and threads and worker processes may share a table.
    """

    @reported_as("Table")
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        kind: Kind | None = None,
        allow_commands: bool = False,
    ) -> None:
        table = _names.table_to_read(path, flag("allow_commands", allow_commands))
        if table.permissive:
            expected = "no option p, since a look-up cannot skip. Catch its error instead"
            raise invalid("path", repr(os.fspath(path)), expected)
        self._allow_commands = allow_commands
        self._source, self._name = _names.absolute(table.name), _names.shown(table.name)
        self._copy: Copy | None = None
        self._entries: dict[str, tuple[int, Any]] = {}  # A line and its value, or an offset.
        checked = check_kind(kind)
        if _files.is_plain(table.name):
            self._path = Path(self._source)
            self._version = _version(self._path)
        else:
            self._copy = TemporaryFile().append(_files.content(table.name))
        with self._open() as stream:
            self._form, self._kind = _layout.infer(stream, table, checked)
            self._fetcher = Fetcher(self._kind, allow_commands)
            self._index(stream)
        if self._form != "archive":
            self._copy = None

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    @reported_as("Table")
    def __getitem__(self, key: str) -> Any:
        return self._read(key, None)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(_equal(self[key], other[key]) for key in self)

    def __repr__(self) -> str:
        return f"<kaldi.Table of {len(self)} keys from {self._name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled table is opened again where it is loaded."""
        if self._source == _names.STANDARD:
            raise TypeError("a Table from standard input cannot be pickled; save it to a file")
        kind = cast("Kind | None", self._kind)
        reopen = functools.partial(Table, kind=kind, allow_commands=self._allow_commands)
        return reopen, (f"{'scp' if self._form == 'script' else 'ark'}:{self._source}",)

    def _index(self, stream: Stream) -> None:
        if self._form == "archive":
            unit = "bytes"
            found = _tables.archive(stream, self._kind, NOTHING)
            entries: Iterable[Any] = ((key, offset, None) for key, offset, _ in found)
        else:
            unit = "lines"
            entries = _tables.lines(stream, self._kind if self._form == "lines" else None)
        for key, position, value in entries:
            if key in self._entries:
                got = f"a table with key {key!r} at {unit} {self._entries[key][0]} and {position}"
                raise invalid(self._name, got, "each key once. read_table yields every entry")
            self._entries[key] = position, value
            if self._form == "script":
                self._fetcher.expect(value)

    def _expect_segments(self, keys: Iterable[str]) -> None:
        """Say that a segment is to be read for each of those keys, which may repeat."""
        if self._form == "script":
            self._fetcher = Fetcher(self._kind, self._allow_commands)
            for key in filter(self.__contains__, keys):
                self._fetcher.expect(self._entries[key][1], segment=True)

    def _read(self, key: str, segment: Segment | None) -> Any:
        if key not in self._entries:
            raise KeyError(f"{self._name} has no key {key!r}")
        position, value = self._entries[key]
        if self._form == "lines":
            return copy.copy(value)
        try:
            if self._form == "script":
                return self._fetcher.fetch(self._fetcher.check(value), segment)
            with self._open() as stream:
                stream.seek(position)
                return _objects.read(stream, self._kind, segment or WHOLE)
        except SeqwireError as error:
            if self._form == "script":
                _lines.locate(error, self._name, position)
            else:
                error.message = f"key {key!r}: {error.message}"
            raise

    @contextlib.contextmanager
    def _open(self) -> Iterator[Stream]:
        if self._copy is not None:
            yield self._copy.open(self._name)
            return
        with self._path.open("rb") as file:
            if _version(self._path) != self._version:
                raise invalid(self._name, "changed since the table was opened", "a new Table")
            yield Stream(file, self._name, seekable=True)


def _equal(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Wave):
        return isinstance(theirs, tuple) and len(theirs) == 2 and all(map(_equal, ours, theirs))
    if isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray):
        return np.array_equal(ours, theirs)
    return bool(ours == theirs)


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
