"""From a checked name to an open file. Only here can a name run a command."""

import contextlib
import gzip
import io
import os
import stat
import subprocess
import sys
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from seqwire._drafts import naming, replacing
from seqwire._shared.checks import invalid
from seqwire.kaldi._copies import TemporaryFile
from seqwire.kaldi._names import STANDARD, is_command, shown
from seqwire.kaldi._streams import Stream

_GZIP = b"\x1f\x8b"


@contextlib.contextmanager
def reading(name: str) -> Iterator[Stream]:
    """Open a source to read it once, from its start. A command must succeed first."""
    if is_command(name):
        yield TemporaryFile().append(content(name)).open(shown(name))
    else:
        with _unpacked(name) as stream:
            yield stream


def content(name: str) -> Iterator[bytes]:
    """All that a source holds, in chunks."""
    with _unpacked(name) as stream:
        yield from stream.chunks()


def is_plain(name: str) -> bool:
    """Whether a source is a regular file that is not compressed, so that `reading` can seek."""
    if is_command(name) or name == STANDARD or not stat.S_ISREG(Path(name).stat().st_mode):
        return False
    with Path(name).open("rb", buffering=0) as file:
        return file.read(len(_GZIP)) != _GZIP


@contextlib.contextmanager
def _unpacked(name: str) -> Iterator[Stream]:
    with _opened(name) as stream:
        if stream.peek(len(_GZIP)) != _GZIP:
            yield stream
            return
        try:
            with gzip.open(cast("IO[bytes]", stream)) as file:
                yield Stream(cast("IO[bytes]", file), stream.name, seekable=False)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise invalid(stream.name, f"truncated or damaged ({error})", "whole gzip") from error


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Stream]:
    if is_command(name):
        command = name.rstrip().removesuffix("|")
        with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE) as process:
            assert process.stdout
            yield Stream(process.stdout, shown(name), seekable=False)
        if status := process.returncode:
            raise invalid(shown(name), f"a command that ended with status {status}", "status 0")
    elif name == STANDARD:
        yield Stream(sys.stdin.buffer, shown(name), seekable=False)
    else:
        with Path(name).open("rb") as file:
            yield Stream(file, shown(name), stat.S_ISREG(os.fstat(file.fileno()).st_mode))


@contextlib.contextmanager
def writing(name: str, script: str | None = None) -> Iterator[list[IO[bytes]]]:
    """Open a target, and its script if it has one. A name in .gz is compressed."""
    if name == STANDARD:
        sys.stdout.flush()
        output = _StandardOutput()
        yield [cast("IO[bytes]", output)]
        output.finish()
        return
    names = [name] if script is None else [name, script]
    with replacing(*names) as files, contextlib.ExitStack() as stack:
        packed = [each.endswith(".gz") for each in names]
        if packed[0] and script is not None:
            packed[0] = False
            message = f"{shown(name)} is not compressed: Kaldi follows no script into gzip"
            warnings.warn(message, stacklevel=2)
        yield [
            stack.enter_context(_packing(file)) if pack else file
            for file, pack in zip(files, packed, strict=True)
        ]


class _StandardOutput(io.RawIOBase):
    """Gives its name to a failed write, as a file does."""

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        with naming("standard output"):
            while rest:  # Under `python -u` a write may take only a part.
                rest = rest[sys.stdout.buffer.write(rest) :]
        return len(data)

    def finish(self) -> None:
        with naming("standard output"):
            sys.stdout.buffer.flush()


def _packing(file: IO[bytes]) -> IO[bytes]:
    """With gzip's default level, and with neither the draft's name nor the time in its header."""
    return cast("IO[bytes]", gzip.GzipFile("", "wb", 6, file, mtime=0))
