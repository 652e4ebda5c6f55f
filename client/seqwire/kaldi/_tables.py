"""Archives, which repeat a key and an object, and scripts, which say where each key's object is.

kaldi-native-io's table readers are not used: they take a truncated entry for the end of the table,
run a script's commands unasked, and must be told the entries' type.
"""

import functools
import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from numpy.typing import NDArray

from seqwire._rules.checks import invalid
from seqwire.errors import SeqwireError
from seqwire.kaldi import _files, _objects

_Entry = tuple[str, NDArray[Any]]

_MAX_KEY_BYTES = 4096
_KEY = rb"([^\x00-\x20\x7f]{1,%d})" % _MAX_KEY_BYTES
_ARCHIVE = re.compile(_KEY + rb"[ \t](\0|\s*\[)")
_ENTRY = re.compile(_KEY + rb"[ \t]")
_LINE = re.compile(_KEY + rb"[ \t]+(.+)")
_PLACE = re.compile(r"(?P<path>.+?)(:(?P<offset>[0-9]{1,18}))?(\[(?P<range>[^\[\]]*)\])?")
_SPAN = re.compile(r"([0-9]{1,18}):([0-9]{1,18})|:")
_KEY_CODEC = ("utf-8", "surrogateescape")  # To Kaldi a key is bytes, so any must survive.


def read(name: str, allow_commands: bool) -> Generator[_Entry, None, None]:
    """Read a table of either kind. An archive has an object after its first key."""
    try:
        with _files.reading(name) as file:
            start = file.tell()
            _objects.skip_space(file)
            is_archive = _ARCHIVE.match(file.read(2 * _MAX_KEY_BYTES))
            file.seek(start)
            yield from _archive(file, name) if is_archive else _script(file, name, allow_commands)
    except SeqwireError as error:
        error.operation = "read_table"  # The call itself returned long ago.
        raise


def _archive(file: IO[bytes], name: str) -> Iterator[_Entry]:
    while _objects.skip_space(file):
        start = file.tell()
        if not (entry := _ENTRY.match(file.readline(_MAX_KEY_BYTES + 1))):
            raise _objects.damaged(name, start, "a key and a space")
        key = entry[1].decode(*_KEY_CODEC)
        file.seek(start + entry.end())
        try:
            array = _objects.read(file, name)
        except SeqwireError as error:
            error.message = f"key {key!r}: {error.message}"
            raise
        yield key, array


def _script(file: IO[bytes], name: str, allow_commands: bool) -> Iterator[_Entry]:
    fetch = functools.lru_cache(1)(_fetch)  # Neighbours are often ranges of one recording.
    for number, line in enumerate(map(bytes.strip, file), 1):
        if not line:
            continue
        try:
            if not (entry := _LINE.fullmatch(line)):
                expected = "a key, then a path or an object. Unpack gzip first; "
                expected += "a file of one matrix is for read_matrix"
                raise invalid("the entry", repr(line[:60])[1:], expected)
            place = _PLACE.fullmatch(os.fsdecode(entry[2]))
            assert place  # Anything may be a path.
            array = fetch(
                _files.source("the entry", place["path"], allow_commands), place["offset"]
            )
            array = array.copy() if place["range"] is None else _cut(array, place["range"])
        except SeqwireError as error:
            error.message, error.argument = f"{name}, line {number}: {error.message}", name
            raise
        yield entry[1].decode(*_KEY_CODEC), array


def _fetch(name: str, offset: str | None) -> NDArray[Any]:
    try:
        with _files.reading(name) as file:
            if offset is None:
                return _objects.read_only(file, name)
            file.seek(int(offset))
            return _objects.read(file, name)
    except OSError as error:
        start = "" if Path(name).is_absolute() else f", starting from {Path.cwd()}"
        raise invalid(name, f"unreadable ({error.strerror})", f"a file{start}") from error


def _cut(array: NDArray[Any], text: str) -> NDArray[Any]:
    """Copy `first:last` of the rows, and then of the columns. Both ends are included."""
    spans = [_SPAN.fullmatch(span.strip()) for span in text.split(",")]
    slices = []
    # Kaldi forgives three rows too many, since the times of segments are rounded.
    for span, size, slack in zip(spans, array.shape, (3, 0), strict=False):
        if span:
            first, last = int(span[1] or 0), int(span[2] or size - 1)
            if first < size and first <= last < size + slack:
                slices.append(slice(first, last + 1))
    if len(slices) < len(spans):
        raise invalid("the range", f"[{text}]", f"first:last or ':' within shape {array.shape}")
    return array[tuple(slices)].copy()


def write(
    name: str,
    items: object,
    encoder: _objects.Encoder,
    archive: IO[bytes],
    script: IO[bytes] | None = None,
) -> None:
    if not isinstance(items, Iterable):
        raise invalid("items", f"a {type(items).__name__}", "a mapping, or (key, array) pairs")
    for index, item in enumerate(items.items() if isinstance(items, Mapping) else items):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise invalid(f"items[{index}]", repr(item), "a (key, array) pair")
        key, value = item
        word = key.encode(*_KEY_CODEC) if isinstance(key, str) else b""
        if not re.fullmatch(_KEY, word):
            expected = f"a str of 1 to {_MAX_KEY_BYTES} bytes, with no space or control character"
            raise invalid("a key", repr(key), expected)
        archive.write(word + b" ")
        if script:
            script.write(b"%s %s:%d\n" % (word, os.fsencode(name), archive.tell()))
        encoder.write(archive, f"items[{key!r}]", value)
