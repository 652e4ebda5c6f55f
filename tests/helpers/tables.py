"""Small Kaldi tables, and ways to write and read them."""

import gzip
import io
import sys
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest

from seqwire import kaldi

A = np.arange(12, dtype=np.float32).reshape(4, 3)
FEATURES = {"b": A, "a": -A[:2]}
ALIGNMENTS = {"none": [], "u1": [4, 4, 10, 32, 2**31 - 1], "gap": [], "u2": [-(2**31)]}
BOM = "\ufeff".encode()
CAT = "type" if sys.platform == "win32" else "cat"

both_modes = pytest.mark.parametrize("mode", ["b", "t"])
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
linux = pytest.mark.skipif(sys.platform != "linux", reason="counts through /proc")


def put(name, data):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def plain(pairs):
    pairs = pairs.items() if hasattr(pairs, "items") else pairs
    return [(key, np.asarray(value).tolist()) for key, value in pairs]


def library_writes(kind, specifier, items):
    with getattr(kaldi_native_io, f"{kind}Writer")(specifier) as writer:
        for key, value in items.items():
            writer.write(key, value)


def pack(name):
    return put(f"{name}.gz", gzip.compress(Path(name).read_bytes()))


def feed(monkeypatch, name):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))


@pytest.fixture(params=["in order", "by key"], name="read")
def whole_table_reader(request):
    """Each way to read a whole table."""
    if request.param == "in order":
        return lambda path, **options: plain(kaldi.read_table(path, **options))
    return lambda path, **options: plain(kaldi.Table(path, **options))
