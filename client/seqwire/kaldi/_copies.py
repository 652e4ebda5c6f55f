"""Temporary copies of what cannot be read from the middle: commands' output, pipes and gzip.

The files have no name, so they vanish with the process and nothing reopens them. Each reader has
its own position, so threads and forked processes can share a copy.
"""

import io
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from seqwire._drafts import naming
from seqwire.kaldi._streams import Stream


class TemporaryFile:
    """Holds copies end to end, and closes when the last of them is dropped."""

    def __init__(self) -> None:
        self.size = 0
        self._lock = threading.Lock()
        with naming(tempfile.gettempdir()):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, chunks: Iterable[bytes]) -> "Copy":
        start = self.size
        for chunk in chunks:
            with self._lock, naming(tempfile.gettempdir()):
                self._file.seek(self.size)
                rest = memoryview(chunk)
                while rest:
                    rest = rest[self._file.write(rest) :]
            self.size += len(chunk)
        return Copy(self, start, self.size - start)

    def read(self, position: int, size: int) -> bytes:
        if sys.platform == "win32":
            with self._lock:
                self._file.seek(position)
                return self._file.read(size)
        return os.pread(self._file.fileno(), size, position)


class Copy(NamedTuple):
    file: TemporaryFile
    start: int
    size: int

    def open(self, name: str) -> Stream:
        return Stream(io.BufferedReader(_Reader(self)), name, seekable=True)


class _Reader(io.RawIOBase):
    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._copy.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        file, start, size = self._copy
        data = file.read(start + self._position, max(0, min(len(buffer), size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Cache:
    """Keeps a copy until it has been read as often as expected, in whatever order.

    All are dropped if they come to take more room than the disk has left.

    Attributes:
        expected: how many reads each key is to have.
    """

    def __init__(self) -> None:
        self.expected: Counter[Hashable] = Counter()
        self._kept: dict[Hashable, tuple[Copy, int]] = {}
        self._file: TemporaryFile | None = None
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def get(self, key: Hashable, content: Callable[[], Iterable[bytes]]) -> Copy:
        if self.expected[key] < 2:
            return TemporaryFile().append(content())
        if self._pid != os.getpid():  # After a fork, only the parent may append to its file.
            self._file, self._lock, self._pid = None, threading.Lock(), os.getpid()
        with self._lock:
            copy, reads = self._kept.pop(key) if key in self._kept else (self._append(content()), 0)
            if reads + 1 < self.expected[key]:
                self._kept[key] = copy, reads + 1
            elif not self._kept:
                self._file = None
            return copy

    def _append(self, chunks: Iterable[bytes]) -> Copy:
        if self._file is not None and self._file.size > _free_bytes():
            self._kept, self._file = {}, None
        self._file = self._file or TemporaryFile()
        return self._file.append(chunks)


def _free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free
