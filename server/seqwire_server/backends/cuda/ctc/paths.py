"""Forced alignment and beam search. See `Backend` for the arguments."""

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.cuda.ctc.batch import STRIP, Batch, strip_slices
from seqwire_server.backends.cuda.slicing import Slices, rounds
from seqwire_server.backends.interface import Array, Backend

_SAVED_BYTES, _PREFIX_BYTES = 16, 96  # The kernels' structs.
_FRAME_SECONDS, _PAIR_SECONDS = 6e-6, 4e-11  # A search compares each pair of its candidates.


def align(
    backend: Backend, settings: CtcSettings, x: Array, targets: Targets
) -> tuple[Array, Array, Array]:
    frames, count, _ = x.shape
    areas = targets.frame_counts * (targets.label_counts // 32 + 1)
    batch, normalisers = Batch.of(backend, settings, x, targets, areas), None
    if settings.input == "logits":
        normalisers = cupy.empty((batch.rows, 2))
        batch.launch_by_warp("ctc_rows", x, normalisers, 0, None)
    choices = cupy.empty(3 * int(areas.sum()), cupy.uint32)
    edges = cupy.empty(2 * batch.rows) if batch.columns > STRIP else None
    results = (
        cupy.empty((count, frames), cupy.int32),
        cupy.empty((count, frames)),
        cupy.empty(count),
    )
    slices = strip_slices(frames, batch.columns, count, passes=2)
    saved = _saved(slices, count, batch.column_threads + 1, _SAVED_BYTES)
    arguments = x, normalisers, choices, edges, *results
    for steps in slices.in_turn():
        batch.launch("ctc_align", (count,), batch.column_threads, *arguments, *steps, saved)
    return results


def search(
    backend: Backend,
    settings: CtcSettings,
    x: Array,
    lengths: NDArray[np.int64],
    beam: int,
    nbest: int,
) -> tuple[Array, Array, Array]:
    frames, count, classes = x.shape
    zeros = np.zeros_like(lengths)
    batch = Batch.of(backend, settings, x, Targets(lengths, zeros[:0], zeros), zeros)
    # Prefix i with class k, both by rank from 0, is beaten by every pair of better or equal ranks,
    # but for one class of each prefix, which may repeat its last. So few pairs have a chance.
    wanted = min(beam + 1, classes - 1)
    hopeful = np.arange(1, beam + 1)[:, None] * np.arange(wanted) <= beam
    pairs = backend.from_host(np.ascontiguousarray(np.argwhere(hopeful), np.int32))

    normalisers, best = cupy.empty((batch.rows, 2)), cupy.empty(batch.rows * wanted, cupy.int32)
    batch.launch_by_warp("ctc_rows", x, normalisers, wanted, best)
    nodes = cupy.empty((batch.rows, 2, beam, 2), cupy.int64)
    labels, starts = (cupy.empty((count, nbest, frames), cupy.int32) for _ in range(2))
    scores = cupy.empty((count, nbest))
    slices = Slices(
        frames, (_FRAME_SECONDS + (beam + len(pairs)) ** 2 * _PAIR_SECONDS) * rounds(count)
    )
    saved = _saved(slices, count, beam, _PREFIX_BYTES)
    given = x, normalisers, wanted, best, beam, nbest, len(pairs), pairs, nodes
    for steps in slices.in_turn():
        batch.launch("ctc_search", (count,), 256, *given, labels, starts, scores, *steps, saved)
    return labels, starts, scores


def _saved(slices: Slices, *shape: int) -> Array:
    return cupy.empty(shape, cupy.uint8) if slices.are_several else None
