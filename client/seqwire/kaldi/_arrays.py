"""Reading one matrix or vector. Of a binary one, only the rows that are wanted are read."""

import math
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape, invalid, unsupported
from seqwire.kaldi import _compression, _lines, _ranges
from seqwire.kaldi._ranges import Part
from seqwire.kaldi._streams import Stream, TruncatedError

BINARY = b"\0B"
INTEGER = np.dtype([("size", "u1"), ("value", "<i4")])  # Kaldi puts its size before a number.
INTEGERS = BINARY + b"\4"

_FLOATS = {"FM": ("<f4", 2), "DM": ("<f8", 2), "FV": ("<f4", 1), "DV": ("<f8", 1)}
_TAGS = (*_FLOATS, *_compression.CODES)


def read_binary(stream: Stream, part: Part) -> NDArray[Any]:
    start = stream.position
    if not (opening := re.match(rb"\0B([!-~]+) ", stream.peek(32))):
        raise stream.damaged(start, "a matrix or a vector")
    if (tag := opening[1].decode()) not in _TAGS:
        raise unsupported(stream.name, f"of type {tag!r} at byte {start}", " or ".join(_TAGS))
    stream.skip(opening.end())
    expected = f"the shape of an object of type {tag}"
    try:
        if tag in _FLOATS:
            shape = tuple(_size(stream) for _ in range(_FLOATS[tag][1]))
        else:
            low, span, *sizes = _compression.HEADER.unpack(stream.take(_compression.HEADER.size))
            shape = tuple(sizes)
        if min(shape) < 0:
            raise stream.damaged(start, expected)
        expected = f"all the values of an object of type {tag} and shape {shape}"
        rows, columns = _ranges.of_array(part, shape)
        if tag in _FLOATS:
            array = read_rows(stream, np.dtype(_FLOATS[tag][0]), shape, rows)
        elif tag == "CM":
            array = _read_columns(stream, low, span, shape, rows)
        else:
            codes = read_rows(stream, _compression.CODES[tag], shape, rows)
            array = _compression.expand(low, span, codes)
    except TruncatedError:
        raise stream.damaged(start, expected) from None
    return np.ascontiguousarray(array[..., columns])


def read_integers(stream: Stream, part: Part, alone: bool) -> NDArray[Any]:
    """A binary vector of int32. If it is `alone` in a file, its values may have no sizes."""
    start = stream.position
    expected = "a vector of integers. For one number a key, pass kind='int' or 'float'"
    try:
        stream.skip(len(BINARY))
        if (count := _size(stream)) < 0:
            raise stream.damaged(start, expected)
        rows, _ = _ranges.of_array(part, (count,))
        if alone and stream.left() == 4 * count:
            return read_rows(stream, INTEGER["value"], (count,), rows)
        if count and stream.peek(1) != b"\4":
            raise stream.damaged(start, expected)
        items = read_rows(stream, INTEGER, (count,), rows)
    except TruncatedError:
        raise stream.damaged(start, expected) from None
    if (items["size"] != 4).any():
        raise stream.damaged(start, expected)
    if stream.peek(1) == b"\4":  # No key starts so.
        raise _nested(stream, start)
    return items["value"].astype(np.int32)


def read_text(stream: Stream, part: Part) -> NDArray[Any]:
    """Numbers in brackets. The stream is at the opening one."""
    start = stream.position
    stream.skip(1)
    lines, bracket = [], b""
    while not bracket:
        line, bracket, rest = stream.readline().partition(b"]")
        if not (line or bracket) or b"[" in line:
            raise stream.damaged(start, "a ']' to close the '['")
        lines += line.split(b";")
    if rest.lstrip().startswith(b"[ "):
        raise _nested(stream, start)
    stream.unread(rest)
    if not any(map(bytes.strip, lines)):
        return cut(np.empty((0, 0)), part)
    try:
        matrix = np.loadtxt(list(filter(bytes.strip, lines)), comments=None, ndmin=2)
    except ValueError as error:
        if any(b"\r" in line.removesuffix(b"\r\n") for line in lines):
            got = f"an array with a lone \\r at byte {start}"
            raise invalid(stream.name, got, _lines.LINE_ENDS) from None
        reason = str(error).partition("; use `usecols`")[0]
        raise stream.damaged(start, f"rows of numbers, of one length ({reason})") from error
    return cut(matrix[0] if len(lines) == 1 else matrix, part)


def cut(array: NDArray[Any], part: Part) -> NDArray[Any]:
    if part == _ranges.WHOLE:
        return array
    rows, columns = _ranges.of_array(part, array.shape)
    return array[rows.start : rows.stop][..., columns].copy()


def read_rows(stream: Stream, dtype: np.dtype[Any], shape: Shape, rows: range) -> NDArray[Any]:
    """Move past a row-major array, and return those of its rows."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    stream.skip(rows.start * row_bytes)
    data = stream.take(len(rows) * row_bytes)
    stream.skip((shape[0] - rows.stop) * row_bytes)
    return np.frombuffer(data, dtype).reshape(len(rows), *shape[1:])


def _read_columns(
    stream: Stream, low: float, span: float, shape: Shape, rows: range
) -> NDArray[Any]:
    height, width = shape
    percentiles = stream.take(8 * width or 4)  # Kaldi pads the empty matrix.
    if not rows or not width:
        stream.skip(height * width)
        return np.empty((len(rows), width), np.float32)
    byte = _compression.CODES["CM"]
    if len(rows) == height:
        codes = read_rows(stream, byte, (width, height), range(width))
    else:
        codes = np.stack([read_rows(stream, byte, (height,), rows) for _ in range(width)])
    knots = np.frombuffer(percentiles, "<u2").reshape(width, 4)
    return _compression.expand_columns(low, span, knots, codes)


def _size(stream: Stream) -> int:
    """Negative if the bytes there are no size."""
    item_bytes, size = struct.unpack("<bi", stream.take(5))
    return int(size) if item_bytes == 4 else -1


def _nested(stream: Stream, start: int) -> Exception:
    got = f"of posteriors or other nested vectors at byte {start}"
    return unsupported(stream.name, got, "a matrix or a vector")
