"""One matrix or vector, at a file's current position.

kaldi-native-io decodes and compresses, within limits. It allocates whatever a header asks for, so
sizes are checked here first. It rounds text to 7 digits and cannot read its own `-inf`, so text is
NumPy's work. On a full disk it crashes or says nothing, so it never writes the caller's file.
"""

import math
import os
import re
import struct
import tempfile
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from seqwire._host import numeric
from seqwire._rules.checks import MAX_SIZE, Shape, choice, flag, invalid, unsupported
from seqwire.errors import InvalidArgumentError

Compression = Literal["CM", "CM2", "CM3"]

_BINARY = b"\0B"
_TYPES = {  # The library's class, the header that holds the shape, and the bytes of an element.
    "FM": ("FloatMatrix", "<xixi", 4),
    "DM": ("DoubleMatrix", "<xixi", 8),
    "FV": ("FloatVector", "<xi", 4),
    "DV": ("DoubleVector", "<xi", 8),
    "CM": ("FloatMatrix", "<8xii", 1),
    "CM2": ("FloatMatrix", "<8xii", 2),
    "CM3": ("FloatMatrix", "<8xii", 1),
}
_METHODS = {"CM": "kSpeechFeature", "CM2": "kTwoByteAuto", "CM3": "kOneByteAuto"}


def _library() -> Any:
    try:
        import kaldi_native_io
    except ModuleNotFoundError as error:
        message = "Kaldi's binary files need kaldi-native-io: pip install '.[kaldi]' in the clone"
        raise ModuleNotFoundError(message, name=error.name) from error
    return kaldi_native_io


def damaged(name: str, offset: int, expected: str) -> InvalidArgumentError:
    return invalid(name, f"truncated or damaged at byte {offset}", expected)


def skip_space(file: IO[bytes]) -> bool:
    """Move to the next byte that is not white space, and say whether there is one."""
    while (byte := file.read(1)).isspace():
        pass
    file.seek(-len(byte), os.SEEK_CUR)
    return bool(byte)


def read(file: IO[bytes], name: str) -> NDArray[Any]:
    """Read an object, and leave the file at its end."""
    start = file.tell()
    binary = file.read(2) == _BINARY
    file.seek(start)
    return _read_binary(file, name) if binary else _read_text(file, name)


def read_only(file: IO[bytes], name: str) -> NDArray[Any]:
    """Read an object that should be the file's only one."""
    array = read(file, name)
    if skip_space(file):
        raise damaged(name, file.tell(), f"nothing more after an array of shape {array.shape}")
    return array


def _skip_binary(file: IO[bytes], name: str) -> tuple[str, Shape]:
    """Check that a binary object is all there, move past it, and return its type and shape."""
    start = file.tell()
    head = file.read(32)
    if not (opening := re.match(rb"\0B([!-~]+) ", head)):
        raise damaged(name, start, "a matrix or vector of floats or doubles")
    if (tag := opening[1].decode()) not in _TYPES:
        raise unsupported(name, f"of type {tag!r} at byte {start}", " or ".join(_TYPES))
    _, header, item_bytes = _TYPES[tag]
    size = opening.end() + struct.calcsize(header)
    if len(head) < size or min(shape := struct.unpack_from(header, head, opening.end())) < 0:
        raise damaged(name, start, f"the shape of an object of type {tag}")
    size += math.prod(shape) * item_bytes
    if tag == "CM":  # Each column has four knots. Kaldi pads the empty matrix.
        size += 8 * shape[1] or 4
    if size > (left := os.fstat(file.fileno()).st_size - start):
        raise damaged(name, start, f"{size} bytes for shape {shape}, where {left} are left")
    file.seek(start + size)
    return tag, shape


def _read_binary(file: IO[bytes], name: str) -> NDArray[Any]:
    start = file.tell()
    tag, shape = _skip_binary(file, name)
    if 0 in shape:  # Other tools write 0 x n, which the library refuses.
        return np.empty(shape, np.float64 if tag[0] == "D" else np.float32)
    if not os.path.samestat(os.fstat(file.fileno()), Path(file.name).stat()):
        raise invalid(name, "a new file since reading began", "it to stay until the last entry")
    kind = getattr(_library(), _TYPES[tag][0])
    try:  # An absolute path with an offset is never taken for a command.
        return np.ascontiguousarray(kind.read(os.fsencode(f"{file.name}:{start}")).numpy())
    except (RuntimeError, UnicodeDecodeError) as error:  # Its message may quote any bytes.
        raise damaged(name, start, f"an object of type {tag}") from error


def _read_text(file: IO[bytes], name: str) -> NDArray[Any]:
    start = file.tell()
    if not skip_space(file) or file.read(1) != b"[":
        raise damaged(
            name,
            start,
            "a matrix or vector, which opens with '\\0B' or '['. Archives are for read_table",
        )
    lines, bracket = [], b""
    while not bracket:
        line, bracket, rest = file.readline().partition(b"]")
        if not (line or bracket) or b"[" in line:
            raise damaged(name, start, "a ']' to close the '['")
        lines += line.split(b";")
    file.seek(-len(rest), os.SEEK_CUR)
    if not any(map(bytes.strip, lines)):
        return np.empty((0, 0))
    try:
        matrix = np.loadtxt(list(filter(bytes.strip, lines)), comments=None, ndmin=2)
    except ValueError as error:
        reason = str(error).partition("; use `usecols`")[0]
        raise damaged(name, start, f"rows of numbers, of one length ({reason})") from error
    return matrix[0] if len(lines) == 1 else matrix


class Encoder:
    """Writes array-likes in one of Kaldi's forms."""

    def __init__(self, binary: object, compress: object) -> None:
        self._binary = flag("binary", binary)
        self._method: str | None = None
        if isinstance(compress, str):
            self._method = _METHODS[choice("compress", compress, _METHODS)]
        elif flag("compress", compress):
            self._method = "kAutomaticMethod"
        if self._method and not self._binary:
            raise invalid("compress", repr(compress), "False with binary=False")

    def write(self, file: IO[bytes], argument: str, value: object) -> None:
        array = numeric(argument, value)
        if array.ndim not in (1, 2) or max(array.shape) > MAX_SIZE:
            raise invalid(f"{argument}.shape", array.shape, "one or two axes, each under 2**31")
        array = np.ascontiguousarray(array, "<f4" if np.can_cast(array.dtype, "f4") else "<f8")
        if not array.size:
            array = array.reshape((0,) * array.ndim)  # Kaldi reads no other empty matrix.
        if self._method:
            file.write(_compress(argument, array, self._method))
        elif self._binary:
            _write_binary(file, array)
        else:
            _write_text(file, array)


def _write_binary(file: IO[bytes], array: NDArray[Any]) -> None:
    tag = (b"F" if array.itemsize == 4 else b"D") + (b"V " if array.ndim == 1 else b"M ")
    file.write(_BINARY + tag + b"".join(struct.pack("<bi", 4, size) for size in array.shape))
    file.write(array.reshape(-1).data)


def _write_text(file: IO[bytes], array: NDArray[Any]) -> None:
    number = b"%.9g " if array.itemsize == 4 else b"%r "
    line = (b" " if array.ndim == 1 else b"\n  ") + number * array.shape[-1]
    file.write(b" [")
    file.writelines(line % tuple(row.tolist()) for row in np.atleast_2d(array))
    file.write(b"]\n" if array.ndim == 1 or array.size else b" ]\n")


def _compress(argument: str, array: NDArray[Any], method: str) -> bytes:
    if array.ndim != 2:
        raise invalid(f"{argument}.shape", array.shape, "two axes: Kaldi compresses no vectors")
    with np.errstate(all="ignore"):
        array = array.astype(np.float32, copy=False)
        if array.size and not np.isfinite(np.ptp(array)):
            got = f"from {array.min()} to {array.max()} in float32"
            raise invalid(argument, got, "a finite range, to be compressed")
    library = _library()
    with tempfile.TemporaryDirectory() as folder:  # It compresses only into an archive.
        scratch = Path(folder, "scratch.ark")
        try:
            with library.CompressedMatrixWriter(f"ark:{scratch}") as writer:
                writer.write("k", array, getattr(library.CompressionMethod, method))
            with scratch.open("rb") as file:
                file.seek(len("k "))
                _skip_binary(file, argument)  # A write that fails as it closes raises nothing.
        except (RuntimeError, InvalidArgumentError) as error:
            raise OSError(f"could not compress {argument} in {folder}; is it full?") from error
        return scratch.read_bytes().removeprefix(b"k ")
