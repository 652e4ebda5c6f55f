"""A layer's walk through time in NumPy, one frame of all living sequences at a time."""

from itertools import pairwise

import numpy as np

from seqwire._shared.checks import sum_dtype
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._shared.slices import pause
from seqwire_server.backends.cpu.cells import CELLS
from seqwire_server.backends.interface import Array
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Report, States, Weights
from seqwire_server.backends.rnn.products import RowGradients, Trace


class NumpyRecurrence:
    """See `Recurrence`. Direction 1 runs from the last frame to the first."""

    def __init__(self, settings: RnnSettings) -> None:
        self.report = Report("numpy", "", "the server runs on the CPU", sum_dtype(settings.dtype))
        self._cell = CELLS[settings.cell]
        self._gates = settings.gates
        self._directions = settings.directions

    def launches(self, packing: Packing) -> tuple[()]:
        return ()

    def seconds(self, packing: Packing) -> float:
        return 0.0

    def forward(
        self, packing: Packing, weights: Weights, trace: Trace, states: States, y: Array
    ) -> None:
        trace, y = Trace(*map(self._by_direction, trace)), self._by_direction(y)
        if weights.bias_ih is not None:
            trace.gates[: packing.rows] += weights.bias_ih
        for d, weight_hh in enumerate(weights.weight_hh):
            by_gate = np.ascontiguousarray(self._by_gate(weight_hh.T))
            ranked, stored = _ranked(states, d, packing), self._by_gate(trace.gates[:, d])
            for rows, alive in _frames(packing, reverse=d == 1):
                pause()
                h, c = ranked.cut(alive)
                recurrent, gates = h @ by_gate, stored[:, rows].copy()
                if weights.bias_hh is not None:
                    recurrent += weights.bias_hh[d].reshape(self._gates, 1, -1)
                output, extra = self._cell.forward(gates, recurrent, h, c)
                if trace.h is not None:
                    stored[:, rows], trace.h[rows, d] = gates, h
                if trace.extra is not None:
                    trace.extra[rows, d] = extra
                if trace.unprojected is not None:
                    trace.unprojected[rows, d] = output
                if weights.weight_hr is not None:
                    output = output @ weights.weight_hr[d].T
                y[rows, d] = h[...] = output
            _unrank(ranked, states, d, packing)

    def backward(
        self,
        packing: Packing,
        weights: Weights,
        trace: Trace,
        states: States,
        dy: Array,
        found: RowGradients,
    ) -> tuple[Array, Array]:
        sums, found = (found.ih, found.hh), RowGradients(*map(self._by_direction, found))
        trace, dy = Trace(*map(self._by_direction, trace)), self._by_direction(dy)
        for d, weight_hh in enumerate(weights.weight_hh):
            ranked = _ranked(states, d, packing)
            stored, ih, hh = (self._by_gate(each[:, d]) for each in (trace.gates, *found[:2]))
            for rows, alive in _frames(packing, reverse=d == 0):
                pause()
                dh, dc = ranked.cut(alive)
                upstream = dh + dy[rows, d]
                if weights.weight_hr is not None:
                    found.hr[rows, d] = upstream
                    upstream = upstream @ weights.weight_hr[d]
                extra = None if trace.extra is None else trace.extra[rows, d]
                saved = stored[:, rows].copy(), trace.h[rows, d], extra
                direct = self._cell.backward(*saved, upstream, dc, ih[:, rows], hh[:, rows])
                np.matmul(found.hh[rows, d], weight_hh, out=dh)
                if direct is not None:
                    dh += direct
            _unrank(ranked, states, d, packing)
        return sums

    def _by_direction(self, rows: Array) -> Array:
        return None if rows is None else rows.reshape(len(rows), self._directions, -1)

    def _by_gate(self, matrix: Array) -> Array:
        """View [rows, G * H] as [G, rows, H]."""
        return matrix.reshape(len(matrix), self._gates, -1).swapaxes(0, 1)


def _frames(packing: Packing, reverse: bool) -> list[tuple[slice, slice]]:
    """Each frame's rows, and the ranks that are alive in it."""
    frames = [(slice(a, b), slice(b - a)) for a, b in pairwise(packing.starts.tolist())]
    return frames[::-1] if reverse else frames


def _ranked(states: States, direction: int, packing: Packing) -> States:
    return States(*(None if s is None else s[direction, packing.order] for s in states))


def _unrank(ranked: States, states: States, direction: int, packing: Packing) -> None:
    for source, target in zip(ranked, states, strict=True):
        if target is not None:
            target[direction, packing.order] = source
