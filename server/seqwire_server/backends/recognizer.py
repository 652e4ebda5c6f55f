"""A recurrent network and its head, which take the next frames of many streams in one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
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
from seqwire_server.backends.interface.work import Work
from seqwire_server.backends.rnn.model import Rnn
from seqwire_server.backends.text.scores import best_path
from seqwire_server.backends.work_graphs import WorkGraphs

# A longer chunk takes several batches, so that it does not hold up the short ones.
MAX_TURN_FRAMES = 64
MAX_BATCH_FRAMES = 16384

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
    scores: Array  # The logits of each packed row, until the next step. Spare rows may follow.
    order: Integers  # For each packed row, its frame among the chunks end to end.

    def result(self) -> NDArray[np.float64]:
        """[2, frames], end to end: each frame's best class, and that one's log-probability."""
        best = np.empty((2, len(self.order)))
        packed = np.frombuffer(self.pending.result(), np.float64).reshape(2, -1)
        for row, values in zip(best, packed, strict=True):
            row[self.order] = values[: len(row)]
        return best


class Recognizer:
    """Each stream's recurrent state has a slot. One more slot, `blank_slate`, stays zero.

    On a GPU a batch is one graph. Its numbers of streams and of rows are rounded up to a bucket,
    with streams of no frames, and its lengths and slots are a table on the device.
    """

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
        table_room = 4 * self._bucket(slots) + MAX_BATCH_FRAMES + MAX_TURN_FRAMES + 3
        self.graphs = WorkGraphs(backend, table_room, (MAX_BATCH_FRAMES, settings.input_size))

    def warm_up(self, streams: int) -> None:
        """Load the kernels for each size of batch, and capture it. The largest comes first, since
        all graphs share its memory."""
        if not self.backend.has_graphs:
            return
        streams = min(streams, MAX_BATCH_FRAMES)
        counts = {min(self._bucket(count), streams) for count in range(1, streams + 1)}
        x = np.zeros((MAX_BATCH_FRAMES, self._settings.input_size), np.float32)
        for count in sorted(counts, reverse=True):
            for frames in (MAX_TURN_FRAMES, 16, 1):
                rows, slate = min(count * frames, MAX_BATCH_FRAMES), [self.blank_slate] * count
                lengths = np.diff(np.arange(count + 1) * rows // count)
                for _ in range(2):
                    self.step(x[:rows], lengths, slate, range(count))
        self.graphs.replays = 0

    def step(
        self, x: NDArray[np.float32], lengths: Integers, before: Sequence[int], after: Sequence[int]
    ) -> Step:
        """Run chunks, which lie end to end in x, each from the state in one slot into another's."""
        count, batch = len(lengths), self._bucket(len(lengths))
        streams = np.zeros((3, batch), np.int64)
        streams[1:] = self.blank_slate
        streams[:, :count] = lengths, before, after
        packing = Packing(streams[0], int(lengths.max()), batch_first=False)
        packing.capacity = self._bucket(packing.rows, 64)
        time, stream = packing.places()
        order = (lengths.cumsum() - lengths)[stream] + time
        spare = np.zeros(packing.capacity - packing.rows, np.int64)
        table = np.concatenate([*streams[1:], order, spare, packing.numbers()])

        key = batch, packing.capacity, self._rnn.launches(packing)
        scores, best = self.graphs.run(Work(partial(self._launch, packing), table, key), x)
        return Step(self.backend.download(best, 0, best.nbytes), scores, order)

    def _bucket(self, size: int, least: int = 8) -> int:
        """Two in each octave. A spare stream or row costs far less than another capture."""
        if not self.backend.has_graphs:
            return size
        step = max((1 << (size - 1).bit_length()) // 4, least)
        return -(-size // step) * step

    def _launch(self, packing: Packing, table: Array, x: Array) -> tuple[Array, Array]:
        """Spare rows hold anything, and no other row depends on them."""
        backend, batch, end = self.backend, packing.batch, 2 * packing.batch + packing.capacity
        before, after, order = table[:batch], table[batch : 2 * batch], table[2 * batch : end]
        packing.place(table[end:])
        rows = backend.convert(x.take(order, axis=0), self._settings.dtype)
        h, *c = states = [state.take(before, axis=1) for state in self._states]
        y = self._rnn.advance(packing, rows, States(h, c[0] if c else None))
        for kept, state in zip(self._states, states, strict=True):
            kept[:, after] = state

        scores = self._head.apply(y, version=0)
        best = backend.empty((2, packing.capacity, 1), "float64")
        best_path(backend.primitives, best, scores)
        return scores, best
