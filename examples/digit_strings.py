"""Strings of digits, joined from recordings of single ones.

The recordings are the Free Spoken Digit Dataset, by Zohar Jackson and contributors, under
CC BY-SA 4.0: https://github.com/Jakobovski/free-spoken-digit-dataset. docs/examples.md gives the
layout of the file.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from digit_features import BINS, SAMPLE_RATE, STACK, Filterbank, to_rows

MOST_DIGITS = 5  # In a string.
LONGEST_PAUSE = 0.2  # Seconds between two digits.
LAST_PAUSE = 0.3  # Seconds after the last, in which a one-directional model makes up its mind.


class Utterance(NamedTuple):
    samples: np.ndarray
    digits: str


class Batch(NamedTuple):
    rows: np.ndarray  # [rows, strings, WIDTH]
    lengths: np.ndarray  # [strings]
    digits: np.ndarray  # [strings, digits]
    due: np.ndarray  # [rows, strings]: whether a digit has just faded, and should be named.


class Corpus:
    """Every recording. Its methods take a mask of those to use."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as data:
            self.digit, self.speaker, self.take = data["digit"], data["speaker"], data["take"]
            self.speaker_names: list[str] = data["speaker_names"].tolist()
            codes = np.split(data["audio"], data["offsets"][1:-1])
            self._samples = list(map(_expand, codes, data["peak"]))
        edge = _silence(0.06)  # So each recording's last frame is silent, and can serve as a pause.
        energies = [
            Filterbank().accept(np.concatenate([edge[: len(edge) // 3], samples, edge]))
            for samples in self._samples
        ]
        self._energies = np.concatenate(energies)
        self._due = np.concatenate([_fading(each) for each in energies])
        self._frames = np.array([len(each) for each in energies])
        self._starts = np.cumsum(self._frames) - self._frames

    def utterances(self, chosen: np.ndarray) -> Iterator[Utterance]:
        """Audio to test on: each recording once, unaltered, in a string by its speaker."""
        random = np.random.default_rng(0)
        for speaker in np.unique(self.speaker[chosen]):
            left = random.permutation(np.flatnonzero(chosen & (self.speaker == speaker)))
            while len(left):
                picks, left = np.split(left, [random.integers(1, MOST_DIGITS + 1)])
                pauses = random.uniform(0, LONGEST_PAUSE, len(picks))
                parts = [
                    part
                    for pause, pick in zip(pauses, picks, strict=True)
                    for part in (_silence(pause), self._samples[pick])
                ]
                samples = np.concatenate([*parts, _silence(LAST_PAUSE)])
                yield Utterance(samples, "".join(map(str, self.digit[picks])))

    def batches(self, chosen: np.ndarray, size: int) -> Iterator[Batch]:
        """Endless new strings to train on. Joining features, not audio, keeps up with a GPU."""
        random = np.random.default_rng(0)
        voices = Voices(random)
        pool = np.flatnonzero(chosen)
        pool = pool[np.argsort(self.speaker[pool])]
        _, first, count = np.unique(self.speaker[pool], return_index=True, return_counts=True)
        while True:
            speakers = random.integers(len(first), size=(size, 1))
            shape = size, random.integers(1, MOST_DIGITS + 1)
            picks = pool[first[speakers] + random.integers(count[speakers], size=shape)]
            frames, lengths = self._join(picks, random)
            energies = voices.disguise(self._energies.take(frames, axis=0))
            due = self._due[frames[:, STACK - 1 :: STACK].T]
            yield Batch(to_rows(energies).swapaxes(0, 1), lengths, self.digit[picks], due)

    def _join(self, picks: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Which frames make each string, at random speeds and with pauses; and its rows."""
        speeds = np.exp(random.uniform(-0.3, 0.3, picks.shape))
        pauses = random.uniform(-0.03, LONGEST_PAUSE, picks.shape)
        pauses[:, -1] = LAST_PAUSE
        spans = (self._frames[picks] / speeds + 100 * pauses).astype(int)
        spans[:, -1] -= spans.sum(axis=1) % STACK
        totals, spans = spans.sum(axis=1), spans.ravel()

        owners = np.repeat(picks, spans)
        elapsed = np.arange(len(owners)) - np.repeat(np.cumsum(spans) - spans, spans)
        within = np.minimum(elapsed * np.repeat(speeds, spans), self._frames[owners] - 1)
        frames = np.zeros((len(picks), totals.max()), int)
        frames[np.arange(totals.max()) < totals[:, None]] = self._starts[owners] + within
        return frames, totals // STACK


class Voices:
    """Makes six speakers sound like many, in many rooms."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._hiss = Filterbank().accept(random.normal(0, 1e-4, 60 * SAMPLE_RATE))
        self._hiss -= self._hiss.mean(axis=0)

    def disguise(self, energies: np.ndarray) -> np.ndarray:
        """Give each of [strings, frames, BINS] its own vocal tract, microphone and noise."""
        random, bins = self._random, np.arange(BINS)
        strings, frames, _ = energies.shape
        each = strings, 1, 1

        warped = bins * random.uniform(0.92, 1.08, each) + random.uniform(-0.5, 0.5, each)
        mixes = np.maximum(0, 1 - abs(bins[:, None] - warped.clip(0, BINS - 1)))
        energies = energies @ mixes.astype(np.float32)

        ripples = np.cos(np.arange(5)[:, None] * np.pi * bins / BINS)  # The first is the volume.
        response = random.normal(0, [1.5, 0.8, 0.5, 0.4, 0.3], (strings, 1, 5)) @ ripples
        energies += response.astype(np.float32)

        moments = random.integers(len(self._hiss), size=(2, strings, frames))
        energies += self._hiss.take(moments[0], axis=0)
        noise = self._hiss.take(moments[1], axis=0)
        noise += random.uniform(-4, 9, each).astype(np.float32)
        return np.maximum(energies, noise)


def _fading(energies: np.ndarray) -> np.ndarray:
    """Which frames are at or soon after the last one that is within 13 dB of the loudest."""
    loudness = energies.max(axis=1)
    since = np.arange(len(loudness)) - np.flatnonzero(loudness > loudness.max() - 3)[-1]
    return (since >= -3) & (since < 18)


def _expand(codes: np.ndarray, peak: float) -> np.ndarray:
    """Undo 8-bit mu-law."""
    return peak * np.sign(codes) * (256 ** (abs(codes) / np.float32(127)) - 1) / 255


def _silence(seconds: float) -> np.ndarray:
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)
