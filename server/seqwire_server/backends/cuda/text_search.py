"""Beam search for words. See `Backend.text_search` for the arguments.

Between chunks, a live stream's hypotheses are on the host, as rows of bytes. They are small, and
so one transfer each way serves any set of streams.
"""

import numpy as np
from numpy.typing import NDArray

from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.cuda.slicing import Slices, rounds
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.text import (
    FULLY_TRIED_CLASSES,
    MAX_FRAME_CLASSES,
    Found,
    Labels,
    Scoring,
    Search,
)
from seqwire_server.backends.text.arrays import offsets

MAX_SCRATCH_BYTES = 128 << 20  # For all blocks. With more sequences, each block takes several.

_FRAME_SECONDS, _CANDIDATE_SECONDS = 3e-6, 1e-8
_HYPOTHESIS_BYTES, _CANDIDATE_BYTES = 112, 40  # The kernel's structs.
_NO_HYPOTHESES = np.empty((0, _HYPOTHESIS_BYTES), np.uint8)


def search(backend: Backend, search: Search, x: Array, lengths: NDArray[np.int64]) -> Found:
    xp, scoring, nbest = backend.xp, search.scoring, search.nbest
    beam, batch, (rows, classes) = int(scoring.beam), len(lengths), x.shape
    choices = xp.empty((rows, MAX_FRAME_CLASSES, 8), np.uint8)
    history = xp.empty((rows, beam), np.int32)
    capacity = _most_candidates(beam, search.labels)
    block_bytes = 2 * capacity * (_HYPOTHESIS_BYTES + _CANDIDATE_BYTES)
    grid = min(batch, max(MAX_SCRATCH_BYTES // block_bytes, 1))
    hypotheses = xp.empty((grid, 2, capacity, _HYPOTHESIS_BYTES), np.uint8)
    candidates = xp.empty((grid, 2, capacity, _CANDIDATE_BYTES), np.uint8)

    longest = int(lengths.max(initial=0))
    frame_seconds = _FRAME_SECONDS + capacity * _CANDIDATE_SECONDS
    slices = Slices(longest, frame_seconds * rounds(rows / max(longest, 1), 4))

    earlier = later = sizes = None
    counts = np.zeros(batch, np.int64)
    if search.beams:
        beams = [_NO_HYPOTHESES if each is None else each for each in search.beams]
        counts[:] = [len(each) for each in beams]
        earlier = backend.from_host(np.concatenate(beams)) if counts.any() else None
    if search.beams or slices.are_several:
        later = xp.empty((batch, beam, _HYPOTHESIS_BYTES), np.uint8)
        sizes = xp.empty(batch, np.int32)
    traced = beam if search.beams else nbest
    scores, places = xp.empty((batch, nbest), np.float64), xp.empty((batch, nbest), np.int32)
    unfinished = xp.empty(batch, np.bool_)
    paths, origins = xp.empty((traced, rows), np.int32), xp.empty((batch, traced), np.int32)

    if batch:
        launch = kernel("text_classes.cu", "text_classes")
        launch((blocks(rows, 8),), (256,), (x, rows, classes, int(scoring.blank), choices))
        threads = 128 if beam <= 64 else 256
        arguments = (
            *_tables(search), backend.from_host(_sequences(lengths, counts)), batch, rows,
            int(nbest), choices, earlier, capacity, hypotheses, candidates, history,
            scores, places, unfinished, paths, origins, later, sizes, int(bool(search.beams)),
        )  # fmt: skip
        launch = kernel("text_search.cu", "text_search", BLOCK=threads)
        for steps in slices.in_turn():
            launch((grid,), (threads,), (*arguments, *steps))

    read, kept = backend.to_host, search.beams and []
    if search.beams:
        kept = [own[:size].copy() for own, size in zip(read(later), read(sizes), strict=True)]
    return Found(read(scores), read(places), read(unfinished), paths, read(origins), kept)


def _most_candidates(beam: int, labels: Labels) -> int:
    """In one frame."""
    ranks = range(min(len(labels.joining), MAX_FRAME_CLASSES))
    pairs = sum(min(max(FULLY_TRIED_CLASSES * beam // max(rank, 1), 1), beam) for rank in ranks)
    return pairs * (2 if len(labels.classes) > len(labels.joining) else 1)


def _sequences(lengths: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The kernel's `Sequence` for each. The longest starts first, since it decides the time."""
    columns = np.arange(len(lengths)), offsets(lengths), lengths, offsets(counts), counts
    table = np.column_stack(columns)
    return np.ascontiguousarray(table[np.argsort(-lengths, kind="stable")], np.int64)


def _tables(search: Search) -> tuple[object, ...]:
    """The kernel's `TABLES`. CuPy would pass a bool as one byte."""
    fields = zip(Scoring.__annotations__.values(), search.scoring, strict=True)
    numbers = [float(value) if kind is float else int(value) for kind, value in fields]
    ngrams = search.ngrams or (None,) * 4
    return *numbers, *search.labels, *search.vocabulary, *ngrams, *search.hotwords
