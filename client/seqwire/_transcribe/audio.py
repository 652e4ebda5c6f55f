"""Arrays and files as pieces of one channel at a model's rate."""

import os
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._tensor.host import numeric
from seqwire._transcribe.media import PIECE, MediaFile, load_av, mixed, samples_of

Audio: TypeAlias = str | os.PathLike[str] | IO[bytes] | ArrayLike

MAX_CHANNELS = 64
RATES = 1000, 768_000


class Source(NamedTuple):
    """
    Attributes:
        pieces: all int16 or all float32, and dense.
        seconds: how long it is, if that is known. A file's may be an estimate.
    """

    pieces: Iterator[NDArray[Any]]
    seconds: float | None


def open_audio(audio: Audio, sample_rate: int | None, rate: int) -> Source:
    if isinstance(audio, str | os.PathLike) or hasattr(audio, "read"):
        if sample_rate is not None:
            raise invalid("sample_rate", sample_rate, "None, since a file has its own")
        file = MediaFile(audio)
        return Source(file.pieces(rate), file.seconds)
    if isinstance(audio, bytes | bytearray):
        raise invalid("audio", "bytes", "io.BytesIO(data) for a file's, or an array of samples")
    x = _by_channel(numeric("audio", audio))
    if sample_rate is None:
        raise invalid("sample_rate", "missing", "the rate of the array's samples")
    sample_rate = checks.integer("sample_rate", sample_rate, *RATES)
    starts = range(0, len(x), PIECE)
    if sample_rate == rate and x.shape[1] == 1 and x.dtype.name == "int16":
        pieces = (np.ascontiguousarray(x[at : at + PIECE, 0], "<i2") for at in starts)
        return Source(pieces, len(x) / rate)
    mono = (_mono(x[at : at + PIECE]) for at in starts)
    return Source(
        mono if sample_rate == rate else _resampled(mono, sample_rate, rate), len(x) / sample_rate
    )


def _by_channel(x: NDArray[Any]) -> NDArray[Any]:
    """[samples, channels]. Libraries differ on the order, and the channels are the fewer."""
    if x.dtype.name not in ("uint8", "int16", "int32") and x.dtype.kind != "f":
        raise invalid("audio.dtype", x.dtype.name, "floats from -1 to 1, int16, int32 or uint8")
    if x.ndim not in (1, 2) or (x.ndim == 2 and min(x.shape) > MAX_CHANNELS):
        expected = f"(samples,), or two axes with up to {MAX_CHANNELS} channels on either"
        raise invalid("audio.shape", x.shape, expected)
    if x.ndim == 1 or not x.size:
        return x.reshape(-1, 1)
    return x.T if x.shape[0] < x.shape[1] else x


def _mono(x: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):  # The server names a sample that is not finite.
        floats = np.ascontiguousarray(x, "<f4")
    if x.dtype.kind != "f":
        floats = floats * np.float32(2.0 ** (1 - 8 * x.itemsize)) - np.float32(x.dtype.kind == "u")
    return mixed(floats)


def _resampled(
    pieces: Iterable[NDArray[np.float32]], given: int, rate: int
) -> Iterator[NDArray[np.float32]]:
    av = load_av("Resampling")
    resampler = av.AudioResampler("flt", "mono", rate, PIECE)
    for piece in pieces:
        frame = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
        frame.sample_rate = given
        yield from map(samples_of, resampler.resample(frame))
    yield from map(samples_of, resampler.resample(None))


def open_features(features: Audio, sample_rate: int | None, width: int, seconds: float) -> Source:
    """For a checkpoint, whose frames are so many seconds apart."""
    expected = f"(frames, {width}), since the model is a checkpoint and takes features"
    if isinstance(features, str | os.PathLike) or hasattr(features, "read"):
        raise invalid("audio", "a file", f"an array of {expected}")
    x = numeric("audio", features)
    if x.shape[1:] != (width,) and x.shape != (0,):
        raise invalid("audio.shape", x.shape, expected)
    if sample_rate is not None:
        raise invalid("sample_rate", sample_rate, "None, since the model takes features")
    with np.errstate(over="ignore"):
        flat = np.ascontiguousarray(x, "<f4").reshape(-1)
    return Source((flat[at : at + PIECE] for at in range(0, len(flat), PIECE)), len(x) * seconds)
