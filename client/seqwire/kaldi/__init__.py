"""Kaldi's matrices, vectors and tables, in files on this machine. See docs/kaldi-files.md."""

import os
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from seqwire._drafts import replacing
from seqwire._rules.checks import flag, invalid, operation
from seqwire.kaldi import _files, _objects, _tables

__all__ = ["read_matrix", "read_table", "write_matrix", "write_table"]


@operation("read_matrix")
def read_matrix(path: str | os.PathLike[str], *, allow_commands: bool = False) -> NDArray[Any]:
    """Read a file that holds one matrix or vector: binary, compressed or text.

    Doubles and text, which records no type, give float64. The rest give float32.

    Args:
        allow_commands: run a name that ends in `|` in the shell, and read what it prints.
    """
    name = _files.source("path", path, flag("allow_commands", allow_commands))
    with _files.reading(name) as file:
        return _objects.read_only(file, name)


@operation("read_table")
def read_table(
    path: str | os.PathLike[str], *, allow_commands: bool = False
) -> Generator[tuple[str, NDArray[Any]], None, None]:
    """Yield each key and array of an archive (ark) or a script (scp), one at a time, in order.

    As in Kaldi, a relative path in a script starts from the working directory.

    Args:
        allow_commands: run a name or an entry that ends in `|` in the shell, and read what it
            prints. Whoever wrote the script can then run anything.
    """
    name = _files.source("path", path, flag("allow_commands", allow_commands))
    return _tables.read(name, allow_commands)


@operation("write_matrix")
def write_matrix(
    path: str | os.PathLike[str],
    matrix: ArrayLike,
    *,
    binary: bool = True,
    compress: bool | _objects.Compression = False,
) -> None:
    """Write a matrix or vector. The file is replaced whole or not at all.

    Args:
        binary: False writes text, with enough digits to restore every value.
        compress: one of Kaldi's lossy formats, "CM", "CM2" or "CM3", or True for its own choice.
    """
    name = _files.target("path", path)
    encoder = _objects.Encoder(binary, compress)
    with replacing(name) as [file]:
        encoder.write(file, "matrix", matrix)


@operation("write_table")
def write_table(
    path: str | os.PathLike[str],
    items: Mapping[str, ArrayLike] | Iterable[tuple[str, ArrayLike]],
    *,
    binary: bool = True,
    compress: bool | _objects.Compression = False,
    scp: str | os.PathLike[str] | None = None,
) -> None:
    """Write keys and arrays, one at a time, to an archive. Nothing is replaced until all are in.

    Args:
        binary, compress: as for `write_matrix`.
        scp: where to write a script that indexes the archive, under `path` as it is given.
    """
    names = [archive := _files.target("path", path)]
    if archive.endswith(".scp"):
        raise invalid("path", repr(archive), "an archive's name; give the script's as scp=")
    if scp is not None:
        names.append(script := _files.target("scp", scp))
        if Path(script).resolve() == Path(archive).resolve():
            raise invalid("scp", repr(script), "another file than the archive")
        if "\n" in archive or archive[0].isspace():
            raise invalid("path", repr(archive), "no line break or leading space, for a script")
    encoder = _objects.Encoder(binary, compress)
    with replacing(*names) as files:
        _tables.write(archive, items, encoder, *files)
