"""What a model takes of a padded batch of samples, as transformers' feature extractors compute it.

Samples are float32 [batch, time], with zeros after each row's length. So are the results.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Primitives

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class WaveformSettings:
    """Those of Wav2Vec2FeatureExtractor."""

    sampling_rate: int = 16000
    do_normalize: bool = True


@dataclass(frozen=True)
class LogMelSettings:
    """Those of ParakeetFeatureExtractor."""

    sampling_rate: int = 16000
    feature_size: int = 80
    hop_length: int = 160
    n_fft: int = 512
    win_length: int = 400
    preemphasis: float = 0.97


class Waveform:
    """The samples, at a mean of 0 and a variance of 1 if the settings ask for that."""

    hop = fewest_steps = 1

    def __init__(self, device: Primitives, settings: WaveformSettings) -> None:
        self._device, self.settings = device, settings

    def compute(self, x: Array, lengths: Integers) -> Array:
        if not self.settings.do_normalize:
            return x
        device = self._device
        out = device.empty(x.shape, np.float32)
        device.lines(_unit_variance, out, x, *_extent(device, x.shape[1], lengths))
        return out


class LogMel:
    """[batch, time // hop, mels], with each filter at a mean of 0 and a deviation of 1."""

    fewest_steps = 2  # Fewer have no deviation.

    def __init__(self, device: Primitives, settings: LogMelSettings) -> None:
        self._device, self.settings, self.hop = device, settings, settings.hop_length
        self._transform = device.from_host(_windowed_transform(settings))
        self._filters = device.from_host(_mel_filters(settings))

    def compute(self, x: Array, lengths: Integers) -> Array:
        device, (batch, time) = self._device, x.shape
        steps, (bins, mels) = time // self.hop, self._filters.shape
        frames = self._frames(x, lengths).reshape(batch * steps, -1)
        spectra = device.empty((len(frames), 2 * bins), np.float32)
        device.multiply(spectra, frames, self._transform, 1.0, 0.0, False)
        powers = device.empty((len(frames), bins), np.float32)
        device.elementwise(_power, powers, spectra[:, :bins], spectra[:, bins:])
        logs, out = (device.empty((batch, steps, mels), np.float32) for _ in range(2))
        device.multiply(logs.reshape(-1, mels), powers, self._filters, 1.0, 0.0, False)
        device.elementwise(_guarded_log, logs, logs)
        places, ends = _extent(device, steps, lengths // self.hop)
        by_filter = out.swapaxes(1, 2), logs.swapaxes(1, 2)
        device.lines(_unit_deviation, *by_filter, places, ends.reshape(batch, 1, 1))
        return out

    def _frames(self, x: Array, lengths: Integers) -> Array:
        """Frame n is centred on sample n * hop."""
        device, settings, (batch, time) = self._device, self.settings, x.shape
        window = settings.win_length
        left = settings.n_fft // 2 - (settings.n_fft - window) // 2
        size = time + window
        padded = device.xp.zeros((batch, 1 + size), np.float32)
        device.copy(padded[:, 1 + left : 1 + left + time], x)
        y = device.empty((batch, size), np.float32)
        extent = _extent(device, size, left + lengths)
        device.elementwise(
            _emphasized, y, padded[:, 1:], padded[:, :-1], *extent, settings.preemphasis
        )
        shape, strides = (batch, time // self.hop, window), (4 * size, 4 * self.hop, 4)
        return device.dense(device.restride(y, shape, strides))


def _extent(device: Primitives, size: int, lengths: Integers) -> tuple[Array, Array]:
    """The places along a row, and each row's end as a column. float32 is exact up to 2^24."""
    ends = device.from_host(lengths.astype(np.float32).reshape(-1, 1))
    return device.xp.arange(size, dtype=np.float32), ends


def _centered(x: Array, place: Array, end: Array) -> Array:
    mean = np.where(place < end, x, 0.0).sum(-1, keepdims=True) / end
    return np.where(place < end, x - mean, 0.0)


def _unit_variance(x: Array, place: Array, end: Array) -> Array:
    x = _centered(x, place, end)
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / end + 1e-7)


def _unit_deviation(x: Array, place: Array, end: Array) -> Array:
    x = _centered(x, place, end)
    return x / (np.sqrt((x * x).sum(-1, keepdims=True) / (end - 1.0)) + 1e-5)


def _emphasized(x: Array, before: Array, place: Array, end: Array, factor: Array) -> Array:
    return np.where(place < end, x - factor * before, 0.0)


def _power(real: Array, imaginary: Array) -> Array:
    return real * real + imaginary * imaginary


def _guarded_log(x: Array) -> Array:
    return np.log(x + 2.0**-24)


def _windowed_transform(settings: LogMelSettings) -> Array:
    """A frame times this is its spectrum under a Hann window: real parts, then imaginary ones."""
    times, bins = np.arange(settings.win_length), np.arange(settings.n_fft // 2 + 1)
    angles = 2 * np.pi / settings.n_fft * np.outer(times, bins)
    waves = np.hstack([np.cos(angles), np.sin(angles)])
    return (np.hanning(settings.win_length)[:, None] * waves).astype(np.float32)


def _mel_filters(settings: LogMelSettings) -> Array:
    """[bins, mels]: triangles of equal area. Slaney's scale has 15 mels up to 1 kHz, in even
    steps, and then 27 for each factor of 6.4."""
    highest = settings.sampling_rate / 2
    top = 15 + 27 * math.log(highest / 1000, 6.4) if highest > 1000 else 0.015 * highest
    mels = np.linspace(0, top, settings.feature_size + 2)
    corners = np.where(mels > 15, 1000 * 6.4 ** ((mels - 15) / 27), mels / 0.015)
    low, middle, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.linspace(0, highest, settings.n_fft // 2 + 1)[:, None]
    heights = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return np.asarray(heights.clip(0) * 2 / (high - low), np.float32)
