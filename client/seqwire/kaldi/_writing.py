"""Writing matrices, vectors and archives of them."""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import MAX_SIZE, choice, flag, invalid
from seqwire._tensor.host import numeric
from seqwire.kaldi import _compression
from seqwire.kaldi._arrays import BINARY, INTEGER
from seqwire.kaldi._lines import KEY, KEY_CODEC, MAX_KEY_BYTES, odd_space

Compression = Literal["CM", "CM2", "CM3"]


class Encoder:
    """Gives the bytes of array-likes in one of Kaldi's forms.

    Args:
        alone: for a file of one value, where Kaldi lays integers out otherwise than in a table.
    """

    def __init__(
        self, binary: object, compress: object, integers: object, alone: bool = False
    ) -> None:
        self._binary = flag("binary", binary)
        self._integers = flag("integers", integers)
        self._alone = alone
        self.writes_lines = self._integers and not self._binary
        self._compress = (
            choice("compress", compress, _compression.CODES)
            if isinstance(compress, str)
            else flag("compress", compress)
        )
        if self._compress and not self._binary:
            raise invalid("compress", repr(compress), "False with binary=False")
        if self._compress and self._integers:
            raise invalid("compress", repr(compress), "False with integers=True")

    def encode(self, argument: str, value: object) -> Iterable[Any]:
        array = numeric(argument, value)
        if array.ndim not in (1, 2) or max(array.shape) > MAX_SIZE:
            raise invalid(f"{argument}.shape", array.shape, "one or two axes, each under 2**31")
        if self._integers:
            return self._encode_integers(_int32(argument, array))
        array = np.ascontiguousarray(array, "<f4" if np.can_cast(array.dtype, "f4") else "<f8")
        if not array.size:
            array = array.reshape((0,) * array.ndim)  # Kaldi reads no other empty matrix.
        if self._compress:
            return BINARY, _compressed(argument, array, self._compress)
        return _binary(array) if self._binary else _text(array)

    def _encode_integers(self, vector: NDArray[Any]) -> Iterable[Any]:
        if not self._binary:
            numbers = b"%d " * len(vector) % tuple(vector.tolist())
            return [b"[ %s]\n" % numbers if self._alone else numbers + b"\n"]
        if self._alone:
            return BINARY, _size(len(vector)), vector.tobytes()
        items = np.empty(len(vector), INTEGER)
        items["size"], items["value"] = 4, vector
        return BINARY, _size(len(vector)), items.tobytes()


def write_table(
    name: str, items: object, encoder: Encoder, archive: IO[bytes], script: IO[bytes] | None = None
) -> None:
    if not isinstance(items, Iterable):
        raise invalid("items", f"a {type(items).__name__}", "a mapping, or (key, array) pairs")
    for index, item in enumerate(items.items() if isinstance(items, Mapping) else items):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise invalid(f"items[{index}]", repr(item), "a (key, array) pair")
        key, value = item
        word = key.encode(*KEY_CODEC) if isinstance(key, str) else b""
        if not re.fullmatch(KEY, word):
            expected = f"a str of 1 to {MAX_KEY_BYTES} bytes, with no space or control character"
            raise invalid("a key", repr(key), expected)
        if encoder.writes_lines and (error := odd_space("a key", key)):
            raise error
        chunks = encoder.encode(f"items[{key!r}]", value)
        archive.write(word + b" ")
        if script:
            script.write(b"%s %s:%d\n" % (word, os.fsencode(name), archive.tell()))
        archive.writelines(chunks)


def _size(size: int) -> bytes:
    return struct.pack("<bi", 4, size)


def _int32(argument: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim != 1:
        raise invalid(f"{argument}.shape", array.shape, "one axis, with integers=True")
    with np.errstate(all="ignore"):
        vector = array.astype("<i4")
    if (changed := vector != array).any():
        index = changed.argmax()
        raise invalid(f"{argument}[{index}]", array[index], "a whole number that fits int32")
    return vector


def _binary(array: NDArray[Any]) -> Iterator[Any]:
    tag = (b"F" if array.itemsize == 4 else b"D") + (b"V " if array.ndim == 1 else b"M ")
    yield BINARY + tag + b"".join(map(_size, array.shape))
    yield array.reshape(-1).view(np.uint8).data


def _text(array: NDArray[Any]) -> Iterator[bytes]:
    number = b"%.9g " if array.itemsize == 4 else b"%r "
    line = (b" " if array.ndim == 1 else b"\n  ") + number * array.shape[-1]
    yield b" ["
    yield from (line % tuple(row.tolist()) for row in np.atleast_2d(array))
    yield b"]\n" if array.ndim == 1 or array.size else b" ]\n"


def _compressed(argument: str, array: NDArray[Any], tag: str | bool) -> bytes:
    if array.ndim != 2:
        raise invalid(f"{argument}.shape", array.shape, "two axes: Kaldi compresses no vectors")
    with np.errstate(all="ignore"):
        array = array.astype(np.float32, copy=False)
        if array.size and not np.isfinite(np.ptp(array)):
            got = f"from {array.min()} to {array.max()} in float32"
            raise invalid(argument, got, "a finite range, to be compressed")
    if not isinstance(tag, str):
        tag = "CM" if len(array) > 8 else "CM2"
    return _compression.compress(array, tag)
