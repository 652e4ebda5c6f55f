"""An engine in two parts. All that does not depend on the previous frame is a large matrix
product, and stands here. What does is a backend's `Recurrence`."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from seqwire._shared.checks import sum_dtype
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Parameters, Report, States, Weights

MAX_GRAPH_SECONDS = 0.004  # Of a pass through all layers.


class Trace(NamedTuple):
    """What a recurrence leaves for its backward pass. All but `gates` are None in inference.

    Attributes:
        gates: [R, D * G * H]. It goes in as x @ weight_ih.T, and comes out activated.
        h: [R, D * P], before the frame.
        extra: [R, D * H] in the parameters' type: an LSTM's c before the frame, or the recurrent
            term of a GRU's new gate. None for other cells.
        unprojected: [R, D * H], the input of a projection, if there is one.
    """

    gates: Array
    h: Array = None
    extra: Array = None
    unprojected: Array = None


class RowGradients(NamedTuple):
    """The gradients for the results of each row's products.

    Attributes:
        ih, hh: [R, D * G * H]. They differ for a GRU alone, and are one array otherwise.
        hr: [R, D * P], if there is a projection.
    """

    ih: Array
    hh: Array
    hr: Array


class Recurrence(Protocol):
    """One layer's walk through time in all its directions. Its states are as in `Engine`."""

    report: Report

    def launches(self, packing: Packing) -> Hashable:
        """What decides its launches, beyond the batch's size. They read all else from the table."""

    def seconds(self, packing: Packing) -> float:
        """An estimate of what a pass queues on a GPU."""

    def forward(
        self, packing: Packing, weights: Weights, trace: Trace, states: States, y: Array
    ) -> None:
        """Fill y [R, D * P] and the trace."""

    def backward(
        self,
        packing: Packing,
        weights: Weights,
        trace: Trace,
        states: States,
        dy: Array,
        found: RowGradients,
    ) -> tuple[Array, Array]:
        """Fill `found`, whose `ih` may be `trace.gates`. Return any rows in the parameters' type
        that have the same sums as `ih` and as `hh`."""


class _LayerTape(NamedTuple):
    layer: int
    weight_ih: Array
    x: Array
    trace: Trace


class ProductTape(list[_LayerTape]):
    @property
    def nbytes(self) -> int:
        return sum([a.nbytes for _, _, x, trace in self for a in (x, *trace) if a is not None])


class ProductEngine:
    """See `Engine`."""

    def __init__(
        self,
        backend: Backend,
        settings: RnnSettings,
        parameters: Parameters,
        recurrence: Recurrence,
    ) -> None:
        self.report = recurrence.report
        self._backend = backend
        self._settings = settings
        self._parameters = parameters
        self._recurrence = recurrence
        self._fast = settings.precision == "fast"
        self._directions, self._output_size = settings.directions, settings.output_size
        self._input_weights: list[Array] = []
        self._version: int | None = None

    def launches(self, packing: Packing) -> Hashable:
        return self.report.variant, self._recurrence.launches(packing)

    def fits_a_graph(self, packing: Packing) -> bool:
        return self._settings.num_layers * self._recurrence.seconds(packing) <= MAX_GRAPH_SECONDS

    def forward(
        self, packing: Packing, layers: range, x: Array, states: list[States], training: bool
    ) -> tuple[Array, ProductTape | None]:
        tape = ProductTape()
        for layer in layers:
            weight_ih = self._input_weight(layer)
            trace = Trace(self._backend.multiply(x, weight_ih, transpose=True, fast=self._fast))
            if training:
                trace = self._with_room(packing, trace)
                tape.append(_LayerTape(layer, weight_ih, x, trace))
            x, weights = self._rows(packing, self._output_size), self._parameters.values[layer]
            self._recurrence.forward(packing, weights, trace, states[layer], x)
        return x, tape if training else None

    def backward(
        self, packing: Packing, tape: ProductTape, dy: Array, states: list[States], retain: bool
    ) -> Array:
        backend, settings, fast = self._backend, self._settings, self._fast
        width, parts = settings.gates * settings.hidden_size, self._directions
        for layer, weight_ih, x, trace in reversed(tape):
            ih = self._rows(packing, width) if retain else trace.gates
            hh = self._rows(packing, width) if settings.cell == "gru" else ih
            hr = self._rows(packing, settings.proj_size) if settings.proj_size else None
            weights, gradients = self._parameters.values[layer], self._parameters.gradients[layer]
            found = RowGradients(ih, hh, hr)
            sums = self._recurrence.backward(packing, weights, trace, states[layer], dy, found)

            dy = backend.multiply(ih, weight_ih, transpose=False, fast=fast)
            backend.add_outer_products(gradients.weight_ih, ih, x, fast=fast)
            backend.add_outer_products(gradients.weight_hh, hh, trace.h, parts=parts, fast=fast)
            if hr is not None:
                inputs = trace.unprojected
                backend.add_outer_products(gradients.weight_hr, hr, inputs, parts=parts, fast=fast)
            if gradients.bias_ih is not None:
                pairs = (gradients.bias_ih, sums[0]), (gradients.bias_hh, sums[1])
                backend.add_column_sums(*pairs[: 1 if gradients.bias_hh is None else 2])
        return dy

    def _input_weight(self, layer: int) -> Array:
        """Its weight_ih as one matrix of the rows' type: a view, or else a copy."""
        if self._backend.is_capturing:  # A graph makes its own copy each time.
            return self._converted(self._parameters.values[layer])
        copies = self.report.dtype != sum_dtype(self._settings.dtype)
        if self._version is None or (copies and self._version != self._parameters.version):
            self._input_weights = [*map(self._converted, self._parameters.values)]
            self._version = self._parameters.version
            if copies:
                self.report.repacks += 1
                self.report.weight_space_bytes = sum(each.nbytes for each in self._input_weights)
        return self._input_weights[layer]

    def _converted(self, weights: Weights) -> Array:
        matrix = weights.weight_ih.reshape(-1, weights.weight_ih.shape[2])
        return self._backend.convert(matrix, self.report.dtype)

    def _with_room(self, packing: Packing, trace: Trace) -> Trace:
        settings, hidden = self._settings, self._settings.hidden_size
        extra = (packing.capacity, self._directions * hidden), sum_dtype(settings.dtype)
        return Trace(
            trace.gates,
            self._rows(packing, self._output_size),
            self._backend.empty(*extra) if settings.gates > 1 else None,
            self._rows(packing, hidden) if settings.proj_size else None,
        )

    def _rows(self, packing: Packing, size: int) -> Array:
        """For the recurrence to fill, and a product to read."""
        width = self._directions * size
        return self._backend.empty_rows(packing.rows, packing.capacity, width, self.report.dtype)
