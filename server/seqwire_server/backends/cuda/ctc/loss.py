"""The fused loss. See `Backend` for the arguments."""

import functools

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import ITEM_BYTES, Shape, Typed, frames_and_batch, sum_dtype
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.cuda.ctc.batch import (
    STRIP,
    Batch,
    column_threads,
    strip_slices,
    tabulate,
)
from seqwire_server.backends.cuda.slicing import Slices
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.work import Work


def workspace_bytes(shape: Shape, dtype: str, targets: Targets, grad: bool) -> int:
    frames, batch, _ = shape
    columns = max(targets.label_counts.tolist(), default=0) + 1
    edges = 4 * batch * frames if columns > STRIP else 0
    is_sliced = _slices(frames, columns, batch, grad).are_several
    saved = 4 * batch * column_threads(columns) * is_sliced
    wides = (5 if grad else 1) * targets.cells() + batch + edges + saved
    # Then the table, the links and ctc_masked's rows, the losses, and each allocation's rounding.
    return 2 * ITEM_BYTES[dtype] * wides + 80 * len(targets.labels) + 112 * batch + 11 * 512


def loss(
    backend: Backend,
    settings: CtcSettings,
    x: Typed,
    targets: Targets,
    weights: NDArray[np.float64],
    grad: bool,
) -> Work:
    frames, count = frames_and_batch(x, settings.batch_first, "classes")
    classes, dtype, wide = x.shape[2], x.dtype, sum_dtype(x.dtype)
    strides = (classes, frames * classes) if settings.batch_first else (count * classes, classes)
    areas = targets.frame_counts * (targets.label_counts + 1)
    columns = max(targets.label_counts.tolist(), default=0) + 1
    most_rows = backend.bucket(frames * count)
    most_columns = min(1 << (max(columns, 32) - 1).bit_length(), STRIP * blocks(columns, STRIP))
    slices = _slices(frames, columns, count, grad)

    def launch(table: Array, x: Array) -> tuple[Array, Array]:
        # No result depends on these sizes, so only a graph takes room for its whole bucket.
        if backend.is_capturing:
            rows, width, cells = most_rows, most_columns, most_rows * most_columns
        else:
            rows, width, cells = frames * count, columns, int(areas.sum())
        x = backend.dense(x, dtype)
        if dtype != wide:  # The table opens with the number of frames.
            by_frame = backend.first(x, (frames, count * classes))
            x = backend.pad(by_frame, table, rows // max(count, 1), wide)
        gradient = backend.empty((rows, classes), wide) if grad else None
        batch = Batch(settings, table, x, (count, classes, strides[0]), rows, width)
        labels = count * width if backend.is_capturing else len(targets.labels)
        return _launch(settings, batch, x, gradient, cells, labels, slices), gradient

    key = *vars(settings).values(), count, classes, dtype, grad, most_rows, most_columns
    table = tabulate(frames, strides[1], targets, areas, weights)
    if slices.are_several:  # A graph could not pause.
        return Work(launch, table)
    return Work(launch, table, key, len(table) - len(targets.labels) + count * most_columns)


@functools.lru_cache(1024)
def _slices(frames: int, columns: int, sequences: int, grad: bool) -> Slices:
    return strip_slices(frames, columns, sequences * (2 if grad else 1))


def _launch(
    settings: CtcSettings,
    batch: Batch,
    x: Array,
    grad: Array,
    cells: int,
    labels: int,
    slices: Slices,
) -> Array:
    """With room for so many cells and labels."""
    count, classes, strips = batch.sequences, batch.classes, batch.columns > STRIP

    def wides(size: int) -> Array:
        return cupy.empty(2 * max(size, 1), x.dtype)

    emissions, totals, losses = wides(cells), wides(count), cupy.empty(count, x.dtype)
    lattice = None if grad is None else wides(4 * cells)
    links = None if grad is None else cupy.empty(labels, cupy.int64)
    edges = wides(4 * batch.rows) if strips else None

    if classes <= 1024:
        batch.launch_by_warp(
            "ctc_emit", x, emissions, grad, TEAM=32, HELD=4 if classes <= 128 else 32
        )
    else:
        batch.launch("ctc_emit", (batch.rows,), 256, x, emissions, grad, TEAM=256, HELD=20)
    saved = wides(4 * count * batch.column_threads) if slices.are_several else None
    for steps in slices.in_turn():
        batch.launch(
            "ctc_scan", (count, 1 if grad is None else 3), batch.column_threads,
            cells, int(settings.zero_infinity), emissions, lattice, edges, links, totals, losses,
            *steps, saved, LONG=int(strips or slices.are_several),
        )  # fmt: skip
    if grad is not None:
        batch.launch_by_warp("ctc_gradient", cells, emissions, lattice, links, totals, grad)
    rows = cupy.empty(8 * (labels + count), cupy.float64)
    batch.launch(
        "ctc_masked", (count,), 256,
        int(settings.zero_infinity), x, totals, links, emissions, lattice, rows, losses, grad,
    )  # fmt: skip
    return losses
