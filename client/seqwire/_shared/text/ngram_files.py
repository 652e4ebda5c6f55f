"""Language models' files: ARPA, gzipped ARPA, and the saved form of docs/text-files.md."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from seqwire._shared.checks import invalid, unsupported
from seqwire._shared.text.arpa import read_arpa
from seqwire._shared.text.ngrams import ARRAYS, Ngrams, check

FORMAT_VERSION = 1

_VERSION, _ORDER, _CHECKSUM = "seqwire.ngrams_version", "seqwire.order", "seqwire.checksum"
_SAVED = "a file from LanguageModel.save"


def read_ngrams(
    path: str | os.PathLike[str], progress: Callable[[int], object] | None = None
) -> Ngrams:
    """Read a model that passes `check`. The file's content tells its format.

    Args:
        progress: is given each number of further bytes read from the disk. They add up to the
            file's size.
    """
    name = os.fspath(path)
    with io.BufferedReader(_Counted(name, progress)) as file:
        start = file.peek()
        if start.startswith(b"\x1f\x8b"):
            try:
                return read_arpa(name, gzip.GzipFile(fileobj=file))
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise invalid(name, f"damaged ({error})", "a whole gzip file") from error
        if start[4:9] != b"\0\0\0\0{":  # Safetensors begins with a 64-bit length, then JSON.
            return read_arpa(name, file)
        ngrams = _read_saved(name)
        if progress:
            progress(os.fstat(file.fileno()).st_size - len(start))
        return ngrams


def write_ngrams(file: IO[bytes], ngrams: Ngrams) -> None:
    """Write the saved form."""
    arrays = {name: np.ascontiguousarray(getattr(ngrams, name)) for name in ARRAYS}
    arrays["words"] = np.frombuffer("\n".join(ngrams.words).encode(), np.uint8)
    metadata = {_VERSION: FORMAT_VERSION, _ORDER: ngrams.order, _CHECKSUM: _checksum(arrays)}
    file.write(safetensors.numpy.save(arrays, {key: str(each) for key, each in metadata.items()}))


def _read_saved(name: str) -> Ngrams:
    try:
        with safetensors.safe_open(name, "np") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get(_VERSION)) == str(FORMAT_VERSION):
                return _unpack(metadata, {key: file.get_tensor(key) for key in (*ARRAYS, "words")})
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise invalid(name, f"damaged ({error})", _SAVED) from error
    if version is None:
        raise invalid(name, "a safetensors file with no language model", _SAVED)
    expected = f"version {FORMAT_VERSION}; a newer seqwire may read it"
    raise unsupported(name, f"of format version {version}", expected)


def _unpack(metadata: Mapping[str, str], arrays: dict[str, NDArray[Any]]) -> Ngrams:
    if _checksum(arrays) != metadata[_CHECKSUM]:
        raise ValueError("the checksum is wrong")
    words = arrays.pop("words").tobytes().decode().split("\n")
    check(ngrams := Ngrams(words, int(metadata[_ORDER]), **arrays))
    return ngrams


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].data, crc)
    return f"{crc:08x}"


class _Counted(io.FileIO):
    def __init__(self, name: str, progress: Callable[[int], object] | None) -> None:
        super().__init__(name)
        self._progress = progress

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        if count and self._progress:
            self._progress(count)
        return count
