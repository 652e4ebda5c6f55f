"""A recurrent network and its head, which take the next frames of many streams in one batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import ITEM_BYTES
from seqwire._shared.settings.layers import LinearSettings
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.feedforward import Linear
from seqwire_server.backends.interface import Array, Backend, Pending
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import States, folded_bytes
from seqwire_server.backends.rnn.model import Rnn

Integers = NDArray[np.int64]


class Network(NamedTuple):
    """A checked model on the host, in float32 or float64 and without dropout."""

    rnn: RnnSettings
    rnn_weights: Mapping[str, NDArray[Any]]
    head: LinearSettings
    head_weights: Mapping[str, NDArray[Any]]
    blank: int

    def size_bytes(self, slots: int, frames: int) -> int:
        """About what it takes on the device, with so many states and frames in a batch."""
        rnn = self.rnn
        weights = sum(
            each.size for part in (self.rnn_weights, self.head_weights) for each in part.values()
        )
        state = rnn.num_layers * (rnn.output_size + rnn.hidden_size)
        frame = rnn.input_size + (rnn.gates + 3) * rnn.hidden_size + self.head.out_features
        # Layers come with room for gradients, and a batch has copies of its states.
        numbers = 2 * weights + 2 * slots * state + frames * frame
        return numbers * ITEM_BYTES[rnn.dtype] + folded_bytes(rnn)


class Step(NamedTuple):
    """A batch on its way through the device."""

    pending: Pending
    scores: Array  # The logits of each packed row.
    order: Integers  # For each packed row, its frame among the chunks end to end.

    def result(self) -> NDArray[np.float64]:
        """[2, frames], end to end: each frame's best class, and that one's log-probability."""
        best = np.empty((2, len(self.order)))
        best[:, self.order] = np.frombuffer(self.pending.result(), np.float64).reshape(2, -1)
        return best


def _best(scores: Array) -> Array:
    return scores.argmax(-1, keepdims=True)


def _best_log_probability(scores: Array) -> Array:
    return -np.log(np.exp(scores - scores.max(-1, keepdims=True)).sum(-1, keepdims=True))


class Recognizer:
    """Each stream's recurrent state has a slot. One more slot, `blank_slate`, stays zero."""

    def __init__(self, backend: Backend, network: Network, slots: int) -> None:
        self.backend, self._settings, self.blank_slate = backend, network.rnn, slots
        # cuDNN prepares for each set of lengths, and here no two batches have the same.
        engine = "fused" if backend.name == "cuda" else "auto"
        self._rnn, self._head = (
            Rnn(backend, replace(network.rnn, engine=engine)),
            Linear(backend, network.head),
        )
        for layer, weights in [
            (self._rnn, network.rnn_weights),
            (self._head, network.head_weights),
        ]:
            for name, parameter in layer.parameters.items():  # type: ignore[attr-defined]
                backend.xp.copyto(parameter, backend.from_host(weights[name]))
        settings = network.rnn
        sizes = [settings.output_size, *[settings.hidden_size] * (settings.cell == "lstm")]
        self._states = [
            backend.zeros((settings.num_layers, slots + 1, size), settings.dtype) for size in sizes
        ]

    def warm_up(self, streams: int) -> None:
        """Run batches of each size class, whose kernels differ."""
        frame = np.zeros((1, self._settings.input_size), np.float32)
        for count in sorted({min(1 << power, streams) for power in range(12)}):
            self.step([frame] * count, [self.blank_slate] * count, list(range(count)))

    def step(self, chunks: list[NDArray[np.float32]], before: list[int], after: list[int]) -> Step:
        """Run each chunk, none of them empty, from the state in one slot into another's."""
        backend, dtype = self.backend, self._settings.dtype
        lengths = np.fromiter(map(len, chunks), np.int64, len(chunks))
        packing = Packing(lengths, int(lengths.max()), batch_first=False)
        packing.place(backend.from_host(packing.numbers()))
        time, stream = packing.places()
        order = (lengths.cumsum() - lengths)[stream] + time
        rows = backend.convert(backend.from_host(np.concatenate(chunks).take(order, 0)), dtype)

        old, new = backend.from_host(np.array([before, after]))
        h, *c = states = [state.take(old, axis=1) for state in self._states]
        y = self._rnn.advance(packing, rows, States(h, c[0] if c else None))
        for kept, state in zip(self._states, states, strict=True):
            kept[:, new] = state

        scores = self._head.apply(y, version=0)
        best = backend.empty((2, packing.rows, 1), "float64")
        backend.primitives.lines(_best, best[0], scores)
        backend.primitives.lines(_best_log_probability, best[1], scores)
        return Step(backend.download(best, 0, best.nbytes), scores, order)
