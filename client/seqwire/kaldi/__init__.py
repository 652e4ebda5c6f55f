"""Kaldi's matrices, tables and data directories, on this machine. See docs/kaldi-files.md."""

import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqwire._shared.checks import flag, invalid, reported_as
from seqwire.kaldi import _files, _lines, _lookup, _names, _scripts, _tables, _writing
from seqwire.kaldi._directory import DataDirectory
from seqwire.kaldi._lookup import Table
from seqwire.kaldi._ranges import Segment
from seqwire.kaldi._waves import Wave

__all__ = [
    "DataDirectory",
    "Segment",
    "Table",
    "Wave",
    "read_matrix",
    "read_table",
    "write_matrix",
    "write_table",
]


@reported_as("read_matrix")
def read_matrix(path: str | os.PathLike[str], *, allow_commands: bool = False) -> NDArray[Any]:
    """Read one matrix or vector: binary, compressed or text.

    Doubles and text in brackets give float64, integer vectors int32, and the rest float32.

    Args:
        path: a file, which may be gzip, `-` for standard input, or a place as a script gives it:
            "feats.ark:1061" or "feats.ark:1061[0:9]". A file of exactly that name comes first.
        allow_commands: run a name that ends in `|` in the shell, and read what it prints.
    """
    place = _names.object_to_read(path, flag("allow_commands", allow_commands))
    array = _scripts.Fetcher(None, allow_commands).read(place)
    if not isinstance(array, np.ndarray):
        raise invalid(_names.shown(place.name), "audio", "a matrix. read_table reads a wav.scp")
    return array


@reported_as("read_table")
def read_table(
    path: str | os.PathLike[str], *, kind: _lines.Kind | None = None, allow_commands: bool = False
) -> Generator[tuple[str, Any], None, None]:
    """Yield each key and value of an archive (ark) or a script (scp), one at a time, in order.

    Matrices, vectors and alignments are arrays, and audio is a `Wave`. The files of a data
    directory, such as `text` and `utt2spk`, are known by their names. As in Kaldi, a relative
    path in a script starts from the working directory.

    Args:
        path: a file, which may be gzip, `-` for standard input, or a specifier: "ark:ali.1.gz".
        kind: what follows each key, where neither the content nor the name tells.
        allow_commands: run a name or an entry that ends in `|` in the shell, and read what it
            prints. Whoever wrote the script can then run anything.
    """
    table = _names.table_to_read(path, flag("allow_commands", allow_commands))
    return _tables.read(table, _lookup.check_kind(kind), allow_commands)


@reported_as("write_matrix")
def write_matrix(
    path: str | os.PathLike[str],
    matrix: ArrayLike,
    *,
    binary: bool = True,
    compress: bool | _writing.Compression = False,
    integers: bool = False,
) -> None:
    """Write a matrix or vector. The file is replaced whole or not at all.

    Args:
        path: a file. One whose name ends in .gz is packed with gzip.
        binary: False writes text, with enough digits to restore every value.
        compress: one of Kaldi's lossy formats, "CM", "CM2" or "CM3", or True for its own choice.
        integers: write Kaldi's vector of int32. Without it, integers are written as floats.
    """
    name = _names.file_to_write("path", path)
    chunks = _writing.Encoder(binary, compress, integers, alone=True).encode("matrix", matrix)
    with _files.writing(name) as [file]:
        file.writelines(chunks)


@reported_as("write_table")
def write_table(
    path: str | os.PathLike[str],
    items: Mapping[str, ArrayLike] | Iterable[tuple[str, ArrayLike]],
    *,
    binary: bool = True,
    compress: bool | _writing.Compression = False,
    scp: str | os.PathLike[str] | None = None,
    integers: bool = False,
) -> None:
    """Write keys and arrays, one at a time, to an archive. Nothing is replaced until all are in.

    Args:
        path: a file, or a specifier: "ark,t:a.txt", "ark,scp:a.ark,a.scp", or "ark:-" for
            standard output.
        binary, compress, integers: as for `write_matrix`. Alignments need `integers=True`.
        scp: where to write a script that indexes the archive, under `path` as it is given.
    """
    archive, script, binary = _names.table_to_write(path, scp, flag("binary", binary))
    encoder = _writing.Encoder(binary, compress, integers)
    with _files.writing(archive, script) as files:
        _writing.write_table(archive, items, encoder, *files)
