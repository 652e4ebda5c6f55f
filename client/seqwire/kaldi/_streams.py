"""Reading forwards through bytes, with look-ahead, whether they come from a file or a pipe."""

import codecs
import os
from collections.abc import Iterator
from typing import IO

from seqwire._shared.checks import invalid
from seqwire.errors import InvalidArgumentError

BOM = codecs.BOM_UTF8

_CHUNK_BYTES = 1 << 20
_SEEK_BYTES = 4096  # Fewer are quicker to read than to seek past.


class Stream:
    """An open file and a position in it.

    Attributes:
        name: what messages call it.
        seekable: whether `seek` and `left` work.
    """

    def __init__(self, file: IO[bytes], name: str, seekable: bool) -> None:
        self.name = name
        self.seekable = seekable
        self.position = 0
        self._file = file
        self._ahead = b""

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left, without moving."""
        if len(self._ahead) < size:
            self._ahead += self._file.read(size - len(self._ahead))
        return self._ahead[:size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._ahead = self._ahead[size:]
        self.position += len(data)
        return data

    def readline(self) -> bytes:
        line = self.read(self._ahead.find(b"\n") + 1 or len(self._ahead))
        if line.endswith(b"\n"):
            return line
        rest = self._file.readline()
        self.position += len(rest)
        return line + rest

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead
        self.position -= len(data)

    def chunks(self) -> Iterator[bytes]:
        while chunk := self.read(_CHUNK_BYTES):
            yield chunk

    def take(self, size: int) -> bytearray:
        """Exactly `size` bytes, or TruncatedError. A damaged size allocates only what is there."""
        if self.seekable and size > _CHUNK_BYTES and size > self.left():
            raise TruncatedError
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.read(min(size - len(data), _CHUNK_BYTES))):
                raise TruncatedError
            data += chunk
        return data

    def skip(self, size: int) -> None:
        """Move past exactly `size` bytes, or raise TruncatedError."""
        if not self.seekable or size < _SEEK_BYTES:
            self.take(size)
        elif size > self.left():
            raise TruncatedError
        else:
            self.seek(self.position + size)

    def skip_space(self) -> bool:
        """Move past white space and byte-order marks, and say whether anything follows."""
        while True:
            head = self.peek(len(BOM))
            if head != BOM and not head[:1].isspace():
                return bool(head)
            self.read(len(BOM) if head == BOM else 1)

    def seek(self, position: int) -> None:
        self.position, self._ahead = self._file.seek(position), b""

    def left(self) -> int:
        here = self._file.tell()
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(here)
        return size - self.position

    def damaged(self, position: int, expected: str) -> InvalidArgumentError:
        return invalid(self.name, f"truncated or damaged at byte {position}", expected)


class TruncatedError(Exception):
    """The stream ended too soon. Whoever knows what was being read gives the message."""
