"""Launches kernels/rnn_general.cu."""

import cupy

from seqwire._shared.checks import sum_dtype
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.cuda.slicing import Slices, rounds
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.interface import Array
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Report, States, Weights
from seqwire_server.backends.rnn.products import RowGradients, Trace

_UNITS, _GROUP = 256, 4
_FRAME_SECONDS, _WEIGHT_SECONDS = 3e-6, 2e-10


class GeneralRecurrence:
    """See `Recurrence`."""

    def __init__(self, settings: RnnSettings, reason: str) -> None:
        self.report = Report("fused", "general", reason, sum_dtype(settings.dtype))
        self._settings = settings

    def launches(self, packing: Packing) -> tuple[()]:
        return ()

    def seconds(self, packing: Packing) -> float:
        return self._slices(packing).seconds

    def forward(
        self, packing: Packing, weights: Weights, trace: Trace, states: States, y: Array
    ) -> None:
        hidden, size = self._settings.hidden_size, self._settings.output_size
        weight_hh = cupy.ascontiguousarray(
            weights.weight_hh.reshape(-1, hidden, size).swapaxes(1, 2)
        )
        if trace.h is None:
            trace = trace._replace(h=cupy.empty_like(y))
        weight_hr = weights.weight_hr
        if weight_hr is not None:
            weight_hr = cupy.ascontiguousarray(weight_hr.swapaxes(1, 2))
            if trace.unprojected is None:
                trace = trace._replace(
                    unprojected=cupy.empty((len(y), len(weight_hr) * hidden), y.dtype)
                )
        own = weight_hh, weights.bias_ih, weights.bias_hh, weight_hr
        self._launch("rnn_forward", packing, *own, *trace, *states, y)

    def backward(
        self,
        packing: Packing,
        weights: Weights,
        trace: Trace,
        states: States,
        dy: Array,
        found: RowGradients,
    ) -> tuple[Array, Array]:
        own = weights.weight_hh, weights.weight_hr
        self._launch("rnn_backward", packing, *own, *trace[:3], *states, dy, *found)
        return found.ih, found.hh

    def _launch(self, name: str, packing: Packing, *arrays: Array) -> None:
        settings = self._settings
        sizes = packing.batch, settings.directions, settings.hidden_size, settings.output_size
        launch = kernel("rnn_general.cu", name, arrays[0].dtype, Cell=settings.cell.title())
        for steps in self._slices(packing).in_turn():
            arguments = packing.table, *sizes, *arrays, *steps
            launch((self._blocks(packing),), (_UNITS, _GROUP), arguments)

    def _blocks(self, packing: Packing) -> int:
        return blocks(packing.batch, _GROUP) * self._settings.directions

    def _slices(self, packing: Packing) -> Slices:
        settings = self._settings
        weights = settings.gates * settings.hidden_size * settings.output_size
        seconds = _FRAME_SECONDS + weights * _WEIGHT_SECONDS
        return Slices(packing.longest, seconds * rounds(self._blocks(packing)))
