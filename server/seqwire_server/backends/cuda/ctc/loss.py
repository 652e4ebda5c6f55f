"""The fused loss. See `Backend` for the arguments."""

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import ITEM_BYTES, Shape
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.cuda.ctc.batch import STRIP, Batch
from seqwire_server.backends.interface import Array, Backend


def workspace_bytes(shape: Shape, dtype: str, targets: Targets, grad: bool) -> int:
    frames, batch, _ = shape
    edges = 4 * batch * frames if targets.label_counts.max(initial=0) >= STRIP else 0
    wides = (5 if grad else 1) * targets.cells() + batch + edges
    # Then the table, the links and ctc_masked's rows, the losses, and each allocation's rounding.
    return 2 * ITEM_BYTES[dtype] * wides + 80 * len(targets.labels) + 112 * batch + 9 * 512


def loss(
    backend: Backend,
    settings: CtcSettings,
    x: Array,
    targets: Targets,
    weights: NDArray[np.float64],
    grad: Array | None,
) -> Array:
    frames, count, classes = x.shape
    areas = targets.frame_counts * (targets.label_counts + 1)
    batch = Batch(backend, settings, x, targets, areas, weights)
    cells, strips = batch.cells, batch.columns > STRIP

    def wides(size: int) -> Array:
        return cupy.empty(2 * max(size, 1), x.dtype)

    emissions, totals, losses = wides(cells), wides(count), cupy.empty(count, x.dtype)
    lattice = None if grad is None else wides(4 * cells)
    links = None if grad is None else cupy.empty(len(targets.labels), cupy.int64)
    edges = wides(4 * count * frames) if strips else None

    if classes <= 1024:
        batch.launch_by_warp(
            "ctc_emit", x, emissions, grad, TEAM=32, HELD=4 if classes <= 128 else 32
        )
    else:
        batch.launch("ctc_emit", (batch.rows,), 256, x, emissions, grad, TEAM=256, HELD=20)
    batch.launch(
        "ctc_scan", (count, 1 if grad is None else 3), batch.column_threads,
        cells, int(settings.zero_infinity), emissions, lattice, edges, links, totals, losses,
        STRIPS=int(strips),
    )  # fmt: skip
    if grad is not None:
        batch.launch_by_warp("ctc_gradient", cells, emissions, lattice, links, totals, grad)
    rows = cupy.empty(8 * (len(targets.labels) + count), cupy.float64)
    batch.launch(
        "ctc_masked", (count,), 256,
        int(settings.zero_infinity), x, totals, links, emissions, lattice, rows, losses, grad,
    )  # fmt: skip
    return losses
