"""What the aligner asks of a backend and of a quota, which a client cannot see on a CPU."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.speech import CHARACTERS, sentences, speak
from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire_server.backends.cpu.backend import CpuBackend
from seqwire_server.backends.text.alignment import align

PIECES = (b"", b" ", *map(str.encode, CHARACTERS[2:]))
ALPHABET = AlphabetSettings(tuple(CHARACTERS), PIECES, 0)


def on_device(function):
    """The function for `DeviceArray`s, which refuses NumPy's arrays as CuPy does."""

    def unwrap(value):
        assert not isinstance(value, np.ndarray | list)
        if isinstance(value, tuple):
            return tuple(map(unwrap, value))
        return value.values if isinstance(value, DeviceArray) else value

    return lambda *arguments, **options: DeviceArray(function(*unwrap(arguments), **options))


class DeviceArray:
    """Has only members that CuPy's arrays have too, and cannot become a NumPy array."""

    __array_ufunc__ = __iter__ = __bool__ = None

    def __init__(self, values):
        self.values, self.shape = values, np.shape(values)

    def __array__(self, *arguments, **options):
        raise TypeError("an implicit transfer")

    def __len__(self):
        return len(self.values)


for name in ["argmax", "max", "reshape", "take"]:
    setattr(DeviceArray, name, on_device(getattr(np.ndarray, name)))
for name in ["__add__", "__sub__", "__mul__", "__gt__", "__getitem__", "__setitem__"]:
    setattr(DeviceArray, name, on_device(getattr(np.ndarray, name)))


class StrictBackend:
    xp = SimpleNamespace(where=on_device(np.where), maximum=on_device(np.maximum))
    dense = staticmethod(on_device(np.ascontiguousarray))

    def from_host(self, values):
        assert values.flags.c_contiguous
        values.flags.writeable = False
        return DeviceArray(values)

    def to_host(self, array):
        return array.values.copy()

    def ctc_align(self, settings, x, targets):
        assert all(values.dtype == np.int64 for values in targets)
        return tuple(map(DeviceArray, CpuBackend().ctc_align(settings, x.values, targets)))


def log_probs(lines, noise):
    scores = speak(lines, noise=noise).scores
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def test_host_and_device_arrays_are_never_mixed():
    lines = sentences(30)
    x, backend = log_probs(lines, 3), StrictBackend()
    lines[5:7] = ["In 1984"]
    expected = align(CpuBackend(), ALPHABET, x, lines, 0.02, int)
    assert align(backend, ALPHABET, backend.from_host(x), lines, 0.02, int) == expected


def peak_and_required(x, lines):
    required = []
    tracemalloc.start()
    try:
        align(CpuBackend(), ALPHABET, x, lines, 0.02, required.append)
        return tracemalloc.get_traced_memory()[1], max(required)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "transcript",
    [
        pytest.param(lambda lines: lines, id="exact"),
        pytest.param(lambda lines: ["".join(lines).replace(" ", "")], id="one word"),
        pytest.param(lambda lines: sentences(len(lines), seed=1), id="another text"),
        pytest.param(lambda lines: ["1234567890"] * len(lines), id="digits"),
        pytest.param(lambda lines: lines[50:53], id="a quote"),
        pytest.param(lambda lines: lines[::5], id="every fifth line"),
    ],
)
def test_memory_is_required_first_and_grows_linearly(transcript):
    peaks = []
    for count in (100, 1000):
        lines = sentences(count)
        peak, required = peak_and_required(log_probs(lines, 2.5), transcript(lines))
        assert peak <= required
        peaks.append(peak)
    assert peaks[1] <= 15 * peaks[0]
