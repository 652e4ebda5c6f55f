"""Kaldi's compressed matrices, after their tag.

Each starts with the lowest value and the range (float32) and the shape (int32). CM2 and CM3 then
hold each value as a 16-bit or 8-bit step of that range. CM holds four 16-bit percentiles for each
column, and then column after column a byte a value, linear between the percentiles.

Each operation has the precision and the order that it has in Kaldi, so the values agree exactly.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<ffii")
CODES: dict[str, np.dtype[Any]] = {
    "CM": np.dtype("u1"),
    "CM2": np.dtype("<u2"),
    "CM3": np.dtype("u1"),
}

_KNOTS = np.array([0, 64, 192, 255], np.uint8)  # The codes of percentiles 0, 25, 75 and 100.
_WIDTHS = np.diff(_KNOTS)


@np.errstate(all="ignore")
def expand(low: float, span: float, codes: NDArray[Any]) -> NDArray[Any]:
    """The values of CM2 or CM3."""
    values: NDArray[Any] = codes.astype(np.float32)
    values *= np.float32(span * (1 / np.iinfo(codes.dtype).max))
    values += np.float32(low)
    return values


@np.errstate(all="ignore")
def expand_columns(
    low: float, span: float, percentiles: NDArray[Any], codes: NDArray[Any]
) -> NDArray[Any]:
    """The [rows, columns] values of CM, from [columns, 4] percentiles and [columns, rows] codes."""
    levels = _levels(low, span, percentiles)
    if codes.shape[1] < 256:
        return np.ascontiguousarray(_interpolate(levels, codes).T)
    table = _interpolate(levels, np.arange(256, dtype=np.uint8)[None])
    index: NDArray[np.intp] = np.add(codes.T, 256 * np.arange(len(codes)), order="C")
    return table.take(index)


@np.errstate(all="ignore")
def compress(matrix: NDArray[Any], tag: str) -> bytes:
    """Compress a float32 matrix whose range is finite."""
    if not matrix.size:
        return b"CM " + bytes(HEADER.size + 4)
    low, high = matrix.min(), matrix.max()
    if high == low:
        high = np.float32(float(low) + (1 + abs(float(low))))
    span = high - low
    header = f"{tag} ".encode() + HEADER.pack(low, span, *matrix.shape)
    if tag != "CM":
        return header + _quantize(low, span, matrix, CODES[tag]).tobytes()
    columns = np.ascontiguousarray(matrix.T)
    percentiles = _percentiles(low, span, columns)
    levels = _levels(low, span, percentiles)
    piece = (columns >= levels[:, 1:2]).astype(np.uint8) + (columns >= levels[:, 2:3])
    start, rise = _ends(levels, piece)
    widths = _WIDTHS[piece]
    steps = ((columns - start) / rise * widths).astype(np.float64) + 0.5
    steps[~np.isfinite(steps)] = 0  # Two percentiles are the same float32.
    codes: NDArray[Any] = _KNOTS[piece] + steps.clip(0, widths).astype(np.uint8)
    return header + percentiles.tobytes() + codes.tobytes()


def _quantize(low: Any, span: Any, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    steps = ((values - low) / span).clip(0, 1) * np.float32(np.iinfo(dtype).max)
    codes: NDArray[Any] = (steps.astype(np.float64) + 0.499).astype(dtype)
    return codes


def _percentiles(low: Any, span: Any, columns: NDArray[Any]) -> NDArray[Any]:
    """Four rising codes for each column."""
    rows = columns.shape[1]
    ranks = [0, rows // 4, 3 * (rows // 4), rows - 1] if rows > 4 else list(range(rows))
    codes = np.zeros((len(columns), 4), CODES["CM2"])
    codes[:, : len(ranks)] = _quantize(low, span, np.sort(columns)[:, ranks], codes.dtype)
    for index in range(4):
        lowest = codes[:, index - 1] + 1 if index else 0
        codes[:, index] = codes[:, index].clip(lowest, 65532 + index)
    return codes


def _levels(low: Any, span: Any, percentiles: NDArray[Any]) -> NDArray[Any]:
    step = np.float32(span) * np.float32(1 / 65535)
    return np.float32(low) + step * percentiles.astype(np.float32)


def _ends(levels: NDArray[Any], piece: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The level where each value's piece starts, and how far it rises."""
    index = piece + 3 * np.arange(len(levels))[:, None]
    return levels[:, :3].take(index), np.diff(levels).take(index)


def _interpolate(levels: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    piece = (codes > _KNOTS[1]).astype(np.intp) + (codes > _KNOTS[2])
    start, rise = _ends(levels, piece)
    values: NDArray[Any] = start + rise * (codes - _KNOTS[piece]) * (1 / _WIDTHS)[piece]
    return values.astype(np.float32)
