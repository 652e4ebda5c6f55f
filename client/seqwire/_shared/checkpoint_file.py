"""The checkpoint's file format, which docs/checkpoints.md describes."""

import contextlib
import functools
import json
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import ITEM_BYTES, Typed, invalid
from seqwire.errors import SeqwireError
from seqwire.v1.compute_pb2 import Reply

FORMAT_VERSION = 1

_VERSION, _PARTS, _METADATA = "seqwire.format_version", "seqwire.parts", "seqwire.metadata"
_NONFINITE, _CHECKSUMS = "seqwire.nonfinite", "seqwire.checksums"
_HEADER = "header"  # Among the checksums. A tensor's name has a dot.
# The safetensors library writes no space here. A program that edits a checkpoint with it passes the
# old checksums on with the other metadata, so they count only in a header that begins as ours does.
_OUR_START = b'{"__metadata__": {'
_CODES = {"float32": "F32", "float64": "F64", "int64": "I64"}  # The types that a state has.

_Place = list[str | int]  # The keys and indexes that lead to a value in JSON.


class Writer:
    """Writes tensors' chunks as they come, since the safetensors library would need all of them
    in memory. The header is written last, into the room that `__init__` leaves for it.

    Args:
        longest: descriptions of the parts whose JSON is as long as any that `finish` gets.
    """

    def __init__(
        self, file: IO[bytes], tensors: Mapping[str, Typed], longest: object, metadata: object
    ) -> None:
        self._file, self._metadata = file, metadata
        self._error: Exception | None = None
        self._checksums = {name: _checksum(each, b"") for name, each in tensors.items()}
        self._entries: dict[str, dict[str, Any]] = {}
        end = 0
        for name in sorted(tensors, key=lambda name: -ITEM_BYTES[tensors[name].dtype]):  # Aligned.
            shape, dtype = tensors[name].shape, tensors[name].dtype
            span = [end, end := end + checks.nbytes(shape, dtype)]
            self._entries[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": span}
        self._header_bytes = -(-len(self._header(longest)) // 8) * 8

    def collector(self, name: str) -> Callable[..., bool | None]:
        return functools.partial(self._collect, name)

    def finish(self, described: object) -> None:
        """Call it once every tensor has come."""
        if self._error is not None:
            raise self._error
        header = self._header(described).ljust(self._header_bytes)
        assert len(header) == self._header_bytes
        self._file.seek(0)
        self._file.write(struct.pack("<Q", len(header)) + header)

    def _collect(self, name: str, reply: Reply, tail: memoryview | None = None) -> bool | None:
        """It runs on the thread that receives replies, where an error would end the session."""
        chunk = reply.read_chunk
        data, start = tail or chunk.data, self._entries[name]["data_offsets"][0]
        self._checksums[name] = zlib.crc32(data, self._checksums[name])
        try:
            self._file.seek(8 + self._header_bytes + start + chunk.offset_bytes)
            self._file.write(data)
        except (OSError, ValueError) as error:  # The second if Ctrl-C has closed the file.
            self._error = self._error or error
        return chunk.last or None

    def _header(self, described: object) -> bytes:
        nonfinite: list[tuple[_Place, str]] = []
        values = _finite({_PARTS: described, _METADATA: self._metadata}, [], nonfinite)
        values |= {_VERSION: FORMAT_VERSION, _NONFINITE: nonfinite}
        header = {key: json.dumps(value, allow_nan=False) for key, value in values.items()}
        checksums = self._checksums | {_HEADER: _header_checksum(header)}
        header[_CHECKSUMS] = json.dumps({name: f"{crc:08x}" for name, crc in checksums.items()})
        return json.dumps({"__metadata__": header, **self._entries}).encode()


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Blame the file for whatever in it is missing or malformed."""
    try:
        yield
    except SeqwireError:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise invalid(str(path), f"damaged ({error!r})", "a file from seqwire.save") from error


def read_parts(
    path: str | os.PathLike[str], wanted: Callable[[str, Any], bool]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, NDArray[Any]]]:
    """Each part's description, the metadata, and the arrays of those parts that are wanted, by
    their name and description."""
    with Path(path).open("rb") as raw:  # The library's errors have neither the cause nor the name.
        rewritten = raw.read(8 + len(_OUR_START))[8:] != _OUR_START
    with safetensors.safe_open(path, "np") as file:
        header = file.metadata() or {}
        if rewritten:
            header.pop(_CHECKSUMS, None)
        checksums = _check_header(path, header)
        values: Any = {key: dict(json.loads(header[key])) for key in (_PARTS, _METADATA)}
        for (*leading, last), number in json.loads(header.get(_NONFINITE, "[]")):
            functools.reduce(lambda within, key: within[key], leading, values)[last] = float(number)
        parts = {name for name, description in values[_PARTS].items() if wanted(name, description)}
        names = [name for name in file.keys() if name.partition(".")[0] in parts]  # noqa: SIM118
        arrays = {name: file.get_tensor(name) for name in names}
    for name, array in arrays.items() if checksums else ():
        described = checks.Described(array.shape, array.dtype.name)
        _verify(path, checksums, name, _checksum(described, array.reshape(-1).view(np.uint8).data))
    return values[_PARTS], values[_METADATA], arrays


def _check_header(path: object, header: Mapping[str, str]) -> dict[str, str]:
    """Return the checksums, which an older file lacks."""
    if _VERSION not in header:
        expected = "a file from seqwire.save; give other weights to load_state_dict"
        raise invalid(str(path), "a plain safetensors file", expected)
    if (version := int(header[_VERSION])) != FORMAT_VERSION:
        expected = f"version {FORMAT_VERSION}; a newer seqwire may read it"
        raise checks.unsupported(str(path), f"of format version {version}", expected)
    if checksums := dict(json.loads(header.get(_CHECKSUMS, "{}"))):
        _verify(path, checksums, _HEADER, _header_checksum(header))
    return checksums


def _verify(path: object, checksums: Mapping[str, str], name: str, found: int) -> None:
    if checksums.get(name) != f"{found:08x}":
        found_instead = f"damaged (the checksum of {name} is wrong)"
        raise invalid(str(path), found_instead, "the bytes that seqwire.save wrote")


def _checksum(tensor: Typed, data: bytes | memoryview) -> int:
    return zlib.crc32(data, zlib.crc32(f"{tensor.dtype}{list(tensor.shape)}".encode()))


def _header_checksum(header: Mapping[str, str]) -> int:
    return zlib.crc32("".join(header[key] for key in (_PARTS, _METADATA, _NONFINITE)).encode())


def _finite(value: Any, place: _Place, nonfinite: list[tuple[_Place, str]]) -> Any:
    """JSON has no infinity and no NaN. Put None in their places, and list those."""
    if isinstance(value, dict):
        return {key: _finite(each, [*place, key], nonfinite) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each, [*place, index], nonfinite) for index, each in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        nonfinite.append((place, repr(value)))
        return None
    return value
