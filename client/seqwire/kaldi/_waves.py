"""Reading WAV audio as Kaldi does: 16-bit PCM, in a file of its own or in an archive.

The standard `wave` module is not used. Before Python 3.12 it refuses the extensible header of
multichannel files, and it cannot move past an entry of an archive.
"""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import unsupported
from seqwire.kaldi import _arrays, _ranges
from seqwire.kaldi._ranges import Part
from seqwire.kaldi._streams import Stream, TruncatedError

RIFF = b"RIFF"
CONVERT = (
    "16-bit PCM WAV. As in Kaldi, convert it with a command, such as 'sox IN -t wav -b 16 - |'"
)

_PCM, _EXTENSIBLE = 1, 0xFFFE
# What programs claim when they write to a pipe: nothing, or about 2 or 4 GiB.
_UNKNOWN_SIZES = (range(1), range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 1 << 32))


class Wave(NamedTuple):
    """Audio.

    Attributes:
        samples: float32 [channels, samples], from -32768 to 32767 as in Kaldi.
        sample_rate: in hertz.
    """

    samples: NDArray[np.float32]
    sample_rate: int


def read(stream: Stream, part: Part, alone: bool) -> Wave:
    """`alone` says that the stream holds nothing else, so that its end can stand for a size."""
    start, expected = stream.position, "the header of a WAV file"
    try:
        _, total, form = struct.unpack("<4sI4s", stream.take(12))
        channels, rate, size = _read_chunks(stream) if form == b"WAVE" else (0, 0, 0)
        if not channels or not rate:
            raise stream.damaged(start, expected)
        if alone and any(size in each for each in _UNKNOWN_SIZES):
            size = stream.left()
        count = size // (2 * channels)
        expected = f"{count} samples"
        samples, chosen = _ranges.of_wave(part, count, channels, rate)
        data = _arrays.read_rows(stream, np.dtype("<i2"), (count, channels), samples)
        if not alone:
            stream.skip(max(0, start + 8 + total - stream.position))
    except TruncatedError:
        raise stream.damaged(start, expected) from None
    return Wave(np.ascontiguousarray(data.T[chosen], np.float32), rate)


def _read_chunks(stream: Stream) -> tuple[int, int, int]:
    """Move to the first sample. Return the channels, the rate and the bytes of all samples."""
    channels = rate = 0
    while True:
        name, size = struct.unpack("<4sI", stream.take(8))
        if name == b"data":
            return channels, rate, size
        body = stream.take(size + size % 2)
        if name == b"fmt " and size >= 16:
            encoding, channels, rate, bits = struct.unpack_from("<HHI6xH", body)
            if encoding == _EXTENSIBLE:
                encoding = int.from_bytes(body[24:26], "little")
            if (encoding, bits) != (_PCM, 16):
                what = "PCM" if encoding == _PCM else f"format {encoding}, not PCM"
                raise unsupported(stream.name, f"{bits}-bit WAV in {what}", CONVERT)
