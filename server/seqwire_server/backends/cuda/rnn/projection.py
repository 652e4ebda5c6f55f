"""An LSTM with a projection, on a recurrence that has none.

Let m be the cell's output before the projection. With h = m @ weight_hr.T, the gates take
m @ (weight_hh @ weight_hr).T. So the recurrence runs on m with those two weights folded into one,
and every other product is over all rows at once. An initial h has no m: it goes straight into the
first frame's gates.
"""

from collections.abc import Hashable

import cupy

from seqwire_server.backends.cuda.blas import Blas
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import States, Weights
from seqwire_server.backends.rnn.products import Recurrence, RowGradients, Trace

_THREADS, _BLOCKS_A_SEQUENCE = 128, 32


class ProjectedRecurrence:
    """See `Recurrence`."""

    def __init__(self, backend: Backend, blas: Blas, inner: Recurrence) -> None:
        self.report = inner.report
        self._backend = backend
        self._blas = blas
        self._inner = inner

    def launches(self, packing: Packing) -> Hashable:
        return self._inner.launches(packing)

    def seconds(self, packing: Packing) -> float:
        return self._inner.seconds(packing)

    def forward(
        self, packing: Packing, weights: Weights, trace: Trace, states: States, y: Array
    ) -> None:
        folded, weight_hh, weight_hr = self._prepared(weights)
        first = self._product(states.h, weight_hh, transpose=True)
        _launch("add_to_first", packing, False, first, trace.gates)

        m, is_training = trace.unprojected, trace.h is not None
        if not is_training:
            m = cupy.empty((len(y), len(weight_hr) * weight_hr.shape[2]), y.dtype)
        own = trace._replace(h=cupy.empty(m.shape, m.dtype) if is_training else None)
        self._inner.forward(packing, folded, own, self._inner_states(states), m)
        self._multiply_rows(m, weight_hr, y, transpose=True)
        _launch("delay", packing, False, states.h, y, None, trace.h)

    def backward(
        self,
        packing: Packing,
        weights: Weights,
        trace: Trace,
        states: States,
        dy: Array,
        found: RowGradients,
    ) -> tuple[Array, Array]:
        folded, weight_hh, weight_hr = self._prepared(weights)
        dh = self._backend.dense(dy, self.report.dtype, copy=True)
        dm = cupy.empty(trace.unprojected.shape, dy.dtype)
        _launch("add_to_first", packing, True, states.h, dh)
        self._multiply_rows(dh, weight_hr, dm, transpose=False)

        own = trace._replace(h=None)  # An LSTM's backward pass reads none.
        sums = self._inner.backward(packing, folded, own, self._inner_states(states), dm, found)
        self._multiply_rows(found.hh, weight_hh, dh, transpose=False)
        _launch("delay", packing, True, states.h, dh, dy, found.hr)
        return sums

    def _prepared(self, weights: Weights) -> tuple[Weights, Array, Array]:
        """The inner recurrence's weights, then weight_hh and weight_hr in the rows' type."""
        pair = weights.weight_hh, weights.weight_hr
        folded = weights._replace(weight_hh=self._product(*pair, transpose=False), weight_hr=None)
        weight_hh, weight_hr = (self._backend.convert(each, self.report.dtype) for each in pair)
        return folded, weight_hh, weight_hr

    def _inner_states(self, states: States) -> States:
        return States(self._backend.zeros(states.c.shape, self.report.dtype), states.c)

    def _product(self, a: Array, b: Array, transpose: bool) -> Array:
        """All three have a first axis of D."""
        product = cupy.empty((*a.shape[:2], b.shape[1 if transpose else 2]), a.dtype)
        for direction in range(len(a)):
            self._blas.multiply(a[direction], b[direction], transpose, True, product[direction])
        return product

    def _multiply_rows(self, rows: Array, weight: Array, product: Array, transpose: bool) -> None:
        rows, product = (each.reshape(len(each), len(weight), -1) for each in (rows, product))
        for d in range(len(weight)):
            self._blas.multiply(rows[:, d], weight[d], transpose, True, product[:, d])


def _launch(name: str, packing: Packing, backward: bool, states: Array, *rows: Array) -> None:
    directions, batch, width = states.shape
    kernel("rnn_projection.cu", name, states.dtype)(
        (batch, directions, _BLOCKS_A_SEQUENCE if name == "delay" else 1),
        (_THREADS,),
        (packing.table, width, int(backward), states, *rows),
    )
