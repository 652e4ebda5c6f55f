"""What the digit recogniser hears: log mel energies, three 10 ms frames to a row.

No row depends on later audio, so a live stream gets the same rows as a recording does.
"""

import kaldi_native_fbank as knf
import numpy as np

SAMPLE_RATE = 8000
BINS = 24
STACK = 3
WIDTH = BINS * STACK
ROW_SECONDS = 0.01 * STACK

FLOOR = 2.0  # Of a log energy: about the rounding noise of 16-bit audio.


class Filterbank:
    """Kaldi's `fbank` of one stream of samples, whose full scale is 1."""

    def __init__(self) -> None:
        options = knf.FbankOptions()
        options.frame_opts.samp_freq = SAMPLE_RATE
        options.frame_opts.dither = 0
        options.mel_opts.num_bins = BINS
        self._fbank = knf.OnlineFbank(options)
        self._taken = 0

    def accept(self, samples: np.ndarray) -> np.ndarray:
        """Return the [frames, BINS] that these samples complete, in whole stacks."""
        self._fbank.accept_waveform(SAMPLE_RATE, (samples * 32768).tolist())
        count = (self._fbank.num_frames_ready - self._taken) // STACK * STACK
        frames = [self._fbank.get_frame(self._taken + n) for n in range(count)]
        energies = np.array(frames, np.float32).reshape(count, BINS)
        self._fbank.pop(count)
        self._taken += count
        return energies


def to_rows(energies: np.ndarray) -> np.ndarray:
    """Normalise [..., frames, BINS] and stack it as the model's input, [..., rows, WIDTH].

    Loudness moves all bins together, and would drown the shape of the spectrum: it is scaled down.
    """
    *batch, frames, _ = energies.shape
    energies = np.maximum(energies, FLOOR)
    loudness = energies @ np.full((BINS, 1), 1 / BINS, np.float32)
    normalised = (energies - loudness) / 2 + (loudness - 10) / 20
    return normalised.reshape(*batch, frames // STACK, WIDTH)
