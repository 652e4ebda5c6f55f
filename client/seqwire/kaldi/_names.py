"""Kaldi's ways to name a file: paths, `-`, commands, offsets, ranges and table specifiers."""

import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from seqwire._shared.checks import invalid

STANDARD = "-"  # Standard input or output. A checked name for a file called "-" is "./-".

_SPECIFIER = re.compile(r"((?:\w+,)*(?:ark|scp)(?:,\w+)*):(.*)", re.S)
_PLACE = re.compile(r"(.+?)(?::([0-9]{1,18}))?(?:\[([^\[\]]*)\])?", re.S)
_READ_OPTIONS = ("b", "t", "o", "no", "s", "ns", "cs", "ncs", "bg", "p", "np")
_WRITE_OPTIONS = ("b", "t", "f", "nf", "p")


class Place(NamedTuple):
    """Where one object is: `name:offset[range]`."""

    name: str
    offset: int | None = None
    range: str | None = None


class Rspecifier(NamedTuple):
    """A table to read. `form` is "ark" or "scp", or None if the name does not say."""

    name: str
    form: str | None = None
    permissive: bool = False


class Wspecifier(NamedTuple):
    """A table to write."""

    archive: str
    script: str | None
    binary: bool


def shown(name: str) -> str:
    """A name as a message shows it: quoted and escaped, if it would not print as it is."""
    if name == STANDARD:
        return "standard input"
    return name if name.isprintable() else repr(name)


def is_command(name: str) -> bool:
    return name.lstrip().startswith("|") or name.rstrip().endswith("|")


def absolute(name: str) -> str:
    """A checked name that means the same in any working directory, if it is a file's."""
    return name if name == STANDARD or is_command(name) else str(Path(name).absolute())


def object_to_read(path: object, allow_commands: bool) -> Place:
    name = _path("path", path)
    place = Place(_file(name)) if os.path.lexists(name) else split(name)
    _check_source("path", place.name, allow_commands)
    return place


def entry_to_read(value: str, allow_commands: bool) -> Place:
    """Check what a script gives for a key."""
    place = split(_path("the entry", value))
    _check_source("the entry", place.name, allow_commands)
    return place._replace(name=_file(place.name))


def table_to_read(path: object, allow_commands: bool) -> Rspecifier:
    name = _path("path", path)
    if match := _SPECIFIER.fullmatch(name):
        words = _words(match, _READ_OPTIONS)
        forms = [word for word in words if word not in _READ_OPTIONS]
        if len(forms) > 1:
            raise invalid("path", f"the specifier {name!r}", "ark or scp, not both, to read")
        table = Rspecifier(_path("path", match[2]), forms[0], "p" in words)
    else:
        table = Rspecifier(_file(name) if os.path.lexists(name) else name)
    _check_source("path", table.name, allow_commands)
    return table


def file_to_write(argument: str, path: object) -> str:
    name = _path(argument, path)
    _check_not_specifier(argument, name)
    if is_command(name):
        raise invalid(argument, f"the command {name!r}", "a file. A name in .gz is compressed")
    if Path(name).exists() and not Path(name).is_file():
        raise invalid(argument, repr(name), "a regular file, or a new one")
    if name == STANDARD:
        message = "writing a file called '-'; write_table takes 'ark:-' for standard output"
        warnings.warn(message, stacklevel=2)
    return _file(name)


def table_to_write(path: object, scp: object, binary: bool) -> Wspecifier:
    name = _path("path", path)
    if match := _SPECIFIER.fullmatch(name):
        words, got = _words(match, _WRITE_OPTIONS), f"the specifier {name!r}"
        forms, name = [word for word in words if word not in _WRITE_OPTIONS], match[2]
        if forms == ["ark", "scp"] and "," in name and scp is None:
            name, scp = files = name.split(",", 1)
        elif forms == ["ark"]:
            files = [name]
        else:
            raise invalid("path", got, "ark:ARCHIVE, or ark,scp:ARCHIVE,SCRIPT without scp=")
        if any(file != file.strip() and not is_command(file) for file in files):
            raise invalid("path", got, "no space around a file's name")
        binary = binary and "t" not in words
        if "b" in words and not binary:
            raise invalid("path", got, "no option b in a text table")
        if scp is not None and STANDARD in (name, scp):
            raise invalid("path", got, "two files for an archive and its script, not '-'")
    archive = name if match and name == STANDARD else file_to_write("path", name)
    if archive.endswith(".scp"):
        raise invalid("path", repr(archive), "an archive's name; give the script's as scp=")
    if scp is None:
        return Wspecifier(archive, None, binary)
    script = file_to_write("scp", scp)
    if Path(script).resolve() == Path(archive).resolve():
        raise invalid("scp", repr(script), "another file than the archive")
    if "\n" in archive or archive[0].isspace():
        raise invalid("path", repr(archive), "no line break or leading space, for a script")
    return Wspecifier(archive, script, binary)


def split(value: str) -> Place:
    """Take the offset and the range off the end, so that a drive letter stays in the name."""
    match = _PLACE.fullmatch(value)
    assert match  # Anything but the empty string may be a name.
    return Place(match[1], int(match[2]) if match[2] else None, match[3])


def _path(argument: str, path: object) -> str:
    name = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if not name or "\0" in name:
        raise invalid(argument, repr(path), "a path")
    return name


def _file(name: str) -> str:
    return "./-" if name == STANDARD else name


def _words(specifier: re.Match[str], options: tuple[str, ...]) -> list[str]:
    words = specifier[1].split(",")
    if set(words) - {"ark", "scp", *options}:
        got = f"the specifier {specifier[0]!r}"
        raise invalid("path", got, f"only these options: {', '.join(options)}")
    return words


def _check_source(argument: str, name: str, allow_commands: bool) -> None:
    _check_not_specifier(argument, name)
    if is_command(name) and not allow_commands:
        raise invalid(argument, f"the command {name!r}", "a file, or allow_commands=True")


def _check_not_specifier(argument: str, name: str) -> None:
    if _SPECIFIER.fullmatch(name):
        expected = "a plain path. ark: and scp: name tables, for read_table and write_table"
        raise invalid(argument, f"the specifier {name!r}", expected)
