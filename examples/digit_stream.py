"""The streaming mode of digits.py: a served model names each digit as it is spoken."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator

import numpy as np

import seqwire
from digit_features import ROW_SECONDS, SAMPLE_RATE, Filterbank, to_rows

PIECE = SAMPLE_RATE * 90 // 1000  # Samples that go in one chunk.


def transcribe(gpu: seqwire.Session, model: str, symbols: str, audio: Iterable[np.ndarray]) -> None:
    """Send the audio as it comes, while a thread prints the results as they come."""
    filterbank = Filterbank()
    with gpu.recognize(model) as stream:
        printer = threading.Thread(target=_print_labels, args=(stream, symbols), daemon=True)
        printer.start()
        for samples in audio:
            stream.send(to_rows(filterbank.accept(samples)))
        stream.finish()
        printer.join()


def played(samples: np.ndarray) -> Iterator[np.ndarray]:
    """A recording, no faster than it was spoken."""
    started = time.monotonic()
    for start in range(0, len(samples), PIECE):
        time.sleep(max(0, started + (start + PIECE) / SAMPLE_RATE - time.monotonic()))
        yield samples[start : start + PIECE]


def piped() -> Iterator[np.ndarray]:
    """Raw 16-bit mono audio from the standard input."""
    while data := sys.stdin.buffer.read(2 * PIECE):
        yield np.frombuffer(data, "<i2", len(data) // 2) / 32768


def _print_labels(stream: seqwire.Recognition, symbols: str) -> None:
    printed = 0
    for partial in stream:
        for label, frame in zip(partial.labels[printed:], partial.frames[printed:], strict=True):
            print(f"{symbols[label]} at {frame * ROW_SECONDS:.2f} s", flush=True)
        printed = len(partial.labels)
