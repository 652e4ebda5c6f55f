"""A stack of recurrent layers, from padded batch to padded batch."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import ITEM_BYTES
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Engine, Parameters, Report, States, Tape, stages
from seqwire_server.backends.randomness import RandomSequence


class _Stage(NamedTuple):
    dropout_key: int | None  # Of the mask that its input went through.
    tape: Tape


@dataclass
class RnnTape:
    packing: Packing
    engine: Engine
    stages: list[_Stage] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return sum(stage.tape.nbytes for stage in self.stages)


class Rnn:
    """A model's backend state. Dropout is done here, so its masks are the same on every engine."""

    def __init__(self, backend: Backend, settings: RnnSettings) -> None:
        self._backend = backend
        self._settings = settings
        self._lock = threading.Lock()  # The engines' caches serve one call at a time.
        self._parameters = Parameters(backend, settings)
        self.parameters = self._parameters.by_name(self._parameters.values)
        self.gradients = self._parameters.by_name(self._parameters.gradients)
        self._pick_engine = backend.rnn_engines(settings, self._parameters)
        self._engine = self._pick_engine(Packing(backend, np.ones(1, np.int64), 1, False))
        self._stages = stages(settings)
        self._layer_numbers = (settings.gates + 3) * settings.directions * settings.hidden_size

    def report(self) -> Report:
        return self._engine.report

    def scratch_bytes(self, rows: int, training: bool) -> int:
        """About what a forward pass over that many frames needs, beyond its results."""
        settings = self._settings
        layers = settings.num_layers if training else 1
        numbers = settings.input_size + layers * self._layer_numbers
        return rows * numbers * ITEM_BYTES[self._engine.report.dtype]

    def forward(
        self,
        x: Array,
        frames: int,
        lengths: NDArray[np.int64],
        initial: States,
        version: int,
        random: RandomSequence | None,
    ) -> tuple[Array, States, RnnTape | None]:
        """Return y, the final states and a tape. Without `random` this is inference.

        x is the padded batch, or else its packed rows.
        """
        backend, settings, training = self._backend, self._settings, random is not None
        packing = Packing(backend, lengths, frames, settings.batch_first)
        with self._lock:
            self._parameters.version = version
            self._engine = engine = self._pick_engine(packing)
            final, states = self._working_copy(initial, packing, engine)
            tape, rows = RnnTape(packing, engine), self._pack(packing, x, engine)
            for layers in self._stages if packing.rows else ():
                key = random.draw() if random is not None and layers.start else None
                if key is not None:
                    rows = backend.dropout(rows, settings.dropout, key)
                rows, saved = engine.forward(packing, layers, rows, states, training)
                if saved is not None:
                    tape.stages.append(_Stage(key, saved))
            y = self._unpack(packing, rows, settings.directions * settings.output_size)
        return y, final, tape if training else None

    def advance(self, packing: Packing, rows: Array, states: States) -> Array:
        """Inference from packed rows to packed rows. The states are updated in place."""
        with self._lock:
            self._engine = engine = self._pick_engine(packing)
            by_layer = states.by_layer(self._settings.directions)
            return engine.forward(packing, range(len(by_layer)), rows, by_layer, False)[0]

    def backward(
        self, tape: RnnTape, dy: Array, final: States, retain: bool
    ) -> tuple[Array, States]:
        """Add to the gradients, and return those for x and for the initial states."""
        packing, engine = tape.packing, tape.engine
        initial, states = self._working_copy(final, packing, engine)
        rows = self._pack(packing, dy, engine)
        with self._lock:
            for key, saved in reversed(tape.stages):
                rows = engine.backward(packing, saved, rows, states, retain)
                if key is not None:
                    rows = self._backend.dropout(rows, self._settings.dropout, key)
            return self._unpack(packing, rows, self._settings.input_size), initial

    def _pack(self, packing: Packing, given: Array, engine: Engine) -> Array:
        """New rows, which a tape may keep."""
        if given.ndim == 2:
            return self._backend.dense(given, engine.report.dtype, copy=True)
        return self._backend.convert(self._backend.pack(packing, given), engine.report.dtype)

    def _unpack(self, packing: Packing, rows: Array, width: int) -> Array:
        rows = rows if packing.rows else rows.reshape(0, width)  # No layer has run.
        return self._backend.unpack(packing, self._backend.convert(rows, self._settings.dtype))

    def _working_copy(
        self, given: States, packing: Packing, engine: Engine
    ) -> tuple[States, list[States]]:
        """States for the engine to overwrite: whole, and as views by layer."""
        settings, dtype, step = self._settings, engine.report.dtype, self._settings.directions
        count, batch = settings.num_layers * step, packing.batch

        def copy(state: Array, size: int) -> Array:
            if state is None:
                return self._backend.zeros((count, batch, size), dtype)
            return self._backend.dense(state, dtype, copy=True)

        c = copy(given.c, settings.hidden_size) if settings.cell == "lstm" else None
        whole = States(copy(given.h, settings.output_size), c)
        return whole, whole.by_layer(step)
