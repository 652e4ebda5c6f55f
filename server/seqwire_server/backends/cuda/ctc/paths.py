"""Forced alignment and beam search. See `Backend` for the arguments."""

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.cuda.ctc.batch import STRIP, Batch
from seqwire_server.backends.interface import Array, Backend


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
    batch.launch(
        "ctc_align", (count,), batch.column_threads, x, normalisers, choices, edges, *results
    )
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
    batch.launch(
        "ctc_search", (count,), 256,
        x, normalisers, wanted, best, beam, nbest, len(pairs), pairs, nodes, labels, starts, scores,
    )  # fmt: skip
    return labels, starts, scores
