"""Decoding the sound of an audio or video file, with PyAV."""

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid

log = logging.getLogger("seqwire")

PIECE = 1 << 18  # Samples. As float32 they are a quarter of the longest message.

# Where a file's times skip ahead, as when its sound starts after its picture, silence is put in.
LEAST_GAP_SECONDS = 0.1
MOST_GAP_SECONDS = 600.0  # More may be a restart of its clock, or a damaged time.
LEAST_MISSING_SECONDS = 1.0  # From the end that a file states, for a warning.
CANCELLED = 0.1  # The most energy that opposed channels' sum has, as a part of their own.

_EXPECTED = "audio or video that FFmpeg can read"


def load_av(need: str) -> Any:
    try:
        return importlib.import_module("av")
    except ImportError as error:
        message = f"{need} needs av. In seqwire's clone, run: pip install '.[audio]'"
        raise ImportError(message, name="av") from error


def samples_of(frame: Any) -> NDArray[Any]:
    """Its channels are interleaved."""
    return mixed(frame.to_ndarray().reshape(frame.samples, -1))


@np.errstate(all="ignore")  # The server names a sample that is not finite.
def mixed(x: NDArray[Any]) -> NDArray[Any]:
    """The mean of [samples, channels]. Channels that would cancel are first put in phase."""
    if (channels := x.shape[1]) == 1:
        return x[:, 0]
    weights = np.full(channels, 1 / channels, np.float32)
    centred = x - np.ones(len(x), np.float32) @ x / len(x)
    products = centred.T @ centred
    if products.sum() < CANCELLED * products.trace():
        is_opposed = products[products.diagonal().argmax()] < 0
        weights[is_opposed != is_opposed[0]] *= -1  # So each piece has the same polarity.
    return np.asarray(x @ weights)


class MediaFile:
    """A path or an open binary file. FFmpeg is given no name, so it opens nothing else."""

    def __init__(self, file: Any) -> None:
        av = self._av = load_av("Reading audio")
        with contextlib.ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).open("rb"))
            self._name = str(getattr(file, "name", "the file"))
            if not isinstance(file.read(0), bytes):
                raise invalid(self._name, "open for text", 'a file that is open with "rb"')
            if hasattr(file, "peek") and not file.peek(1):
                raise invalid(self._name, "empty", _EXPECTED)
            try:
                options = {"protocol_whitelist": "none"}  # A playlist names other files and hosts.
                opened = av.open(file, "r", container_options=options, metadata_errors="ignore")
            except (av.FFmpegError, OSError) as error:
                raise invalid(self._name, f"not audio ({error.strerror})", _EXPECTED) from error
            self._container = stack.enter_context(opened)
            self._stream = opened.streams.best("audio")
            if self._stream is None or self._stream.codec_context is None:
                raise invalid(self._name, "without sound that can be decoded", _EXPECTED)
            self.seconds: float | None = opened.duration and opened.duration / av.time_base
            self._closing = stack.pop_all()

    def pieces(self, rate: int) -> Iterator[NDArray[Any]]:
        """float32, unless the file has int16 as the model takes it. The file is closed after."""
        codec = self._stream.codec_context
        is_ready = (codec.sample_rate, codec.channels) == (rate, 1) and codec.format is not None
        is_short = is_ready and codec.format.packed.name == "s16"
        with self._closing:
            try:
                yield from self._resampled(rate, *(("s16", "mono") if is_short else ("flt", None)))
            except self._av.FFmpegError as error:
                raise invalid(self._name, f"damaged ({error.strerror})", _EXPECTED) from error

    def _resampled(self, rate: int, format: str, layout: str | None) -> Iterator[NDArray[Any]]:
        """Files that were joined may change their rate or channels on the way."""
        resampler, kind = None, None
        for gap, frame in self._timed_frames():
            own = frame.sample_rate, frame.format.name, frame.layout.name
            if resampler is None or gap or own != kind:
                yield from map(samples_of, resampler.resample(None) if resampler else ())
                for left in range(round(gap * rate), 0, -PIECE):
                    yield np.zeros(min(left, PIECE), np.int16 if format == "s16" else np.float32)
                resampler, kind = self._av.AudioResampler(format, layout, rate, PIECE), own
            frame.pts = None
            yield from map(samples_of, resampler.resample(frame))
        yield from map(samples_of, resampler.resample(None) if resampler else ())

    def _timed_frames(self) -> Iterator[tuple[float, Any]]:
        """Each with the seconds of silence before it. Short gaps add up until they count."""
        container, stream = self._container, self._stream
        now = (container.start_time or 0) / self._av.time_base
        can_restart = container.format.flags & self._av.format.Flags.ts_discont.value
        trusted_until = now + (0 if can_restart else self.seconds or 0)
        for frame in self._frames():
            start, gap = now if frame.time is None else frame.time, 0.0
            if abs(start - now) > LEAST_GAP_SECONDS:
                if now < start < max(now + MOST_GAP_SECONDS, trusted_until):
                    gap = start - now
                now = start
            now += frame.samples / frame.sample_rate
            yield gap, frame
        # A video's sound may well end before its picture, and those formats state only one end.
        stated = self.seconds if len(container.streams) == 1 else None
        if stream.duration and not container.format.name.startswith(("matroska", "asf")):
            stated = float(stream.duration * stream.time_base)
        is_guess = container.format.name == "aac"  # From the size of its first packets.
        if stated and not is_guess and now < stated - LEAST_MISSING_SECONDS:
            message = "%s: its sound ends at %.1f of %.1f seconds, so it may have been cut short"
            log.warning(message, self._name, now, stated)

    def _frames(self) -> Iterator[Any]:
        """As a player does, it passes over packets that it cannot decode, such as stray tags."""
        decoded = damaged = 0
        for packet in self._container.demux(self._stream):
            try:
                frames = packet.decode()
            except self._av.FFmpegError:  # Decoders report damage with many codes.
                damaged += 1
                continue
            decoded += len(frames)
            yield from frames
        if damaged > decoded:
            raise invalid(self._name, "damaged for the most part", _EXPECTED)
        if damaged:
            log.warning("%s: passed over %d packets that could not be decoded", self._name, damaged)
