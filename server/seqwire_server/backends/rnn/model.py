"""A stack of recurrent layers, from padded batch to padded batch."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import ITEM_BYTES
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._shared.slices import pause
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import (
    Engine,
    Parameters,
    Report,
    States,
    Tape,
    folded_bytes,
    stages,
)
from seqwire_server.backends.interface.work import Work, signed
from seqwire_server.backends.randomness import RandomSequence


class _Stage(NamedTuple):
    dropout_key: Array  # Of the mask that its input went through, or None.
    tape: Tape


@dataclass
class RnnTape:
    """It has stages from the launch of the forward pass to that of the last backward one."""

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
        self._parameters = Parameters(backend, settings)
        self.parameters = self._parameters.by_name(self._parameters.values)
        self.gradients = self._parameters.by_name(self._parameters.gradients)
        self._pick_engine = backend.rnn_engines(settings, self._parameters)
        self._engine = self._pick_engine(Packing(np.ones(1, np.int64), 1, False))
        self._stages = stages(settings)
        self._folded_bytes = folded_bytes(settings) * (self._engine.report.engine == "fused")
        self._layer_numbers = (settings.gates + 3) * settings.directions * settings.hidden_size

    def report(self) -> Report:
        return self._engine.report

    def scratch_bytes(self, rows: int, training: bool) -> int:
        """About what a forward pass over that many frames needs, beyond its results."""
        settings = self._settings
        layers = settings.num_layers if training else 1
        numbers = settings.input_size + layers * self._layer_numbers
        return rows * numbers * ITEM_BYTES[self._engine.report.dtype] + self._folded_bytes

    def forward(
        self,
        frames: int,
        lengths: NDArray[np.int64],
        packed: bool,
        version: int,
        random: RandomSequence | None,
    ) -> tuple[Work, RnnTape]:
        """The work takes x, h and c, and gives y and the final states. x is the padded batch, or
        if `packed` its rows. Without `random` this is inference."""
        packing = Packing(lengths, frames, self._settings.batch_first)
        self._engine = self._pick_engine(packing)
        tape, training = RnnTape(packing, self._engine), random is not None
        masks = self._stages[1:] if packing.rows else ()
        keys = [signed(random.draw()) for _ in masks] if random is not None else []
        launch = partial(self._forward, tape, version, training, len(keys))
        table = packing.numbers(keys)
        if not (training and tape.engine.fits_a_graph(packing)):
            return Work(launch, table), tape
        packing.capacity = self._backend.bucket(packing.rows)
        cells = packing.padded_capacity = self._backend.bucket(packing.padded_capacity)
        room = len(table) - packing.longest + cells // max(packing.batch, 1)
        key = tape.engine.launches(packing), packed, packing.batch, packing.capacity, cells
        return Work(launch, table, key, room), tape

    def backward(self, tape: RnnTape, retain: bool, version: int | None = None) -> Work:
        """The work takes dy, dh and dc, adds to the gradients, and gives those for x and for the
        initial states. A graph can hold it together with its forward pass. `version` is that
        of the weights, if they may have been written to since."""
        return Work(partial(self._backward, tape, retain, version), key=retain)

    def launches(self, packing: Packing) -> Hashable:
        """What decides the launches of `advance`, beyond the batch's sizes."""
        return self._pick_engine(packing).launches(packing)

    def advance(self, packing: Packing, rows: Array, states: States) -> Array:
        """Inference from packed rows to packed rows. The states are updated in place."""
        self._engine = engine = self._pick_engine(packing)
        by_layer = states.by_layer(self._settings.directions)
        return engine.forward(packing, range(len(by_layer)), rows, by_layer, False)[0]

    def _forward(
        self,
        tape: RnnTape,
        version: int,
        training: bool,
        masks: int,
        table: Array,
        x: Array,
        *initial: Array,
    ) -> tuple[Array, ...]:
        settings, packing, engine = self._settings, tape.packing, tape.engine
        packing.place(table, masks)
        self._parameters.version, tape.stages = version, []
        final, states = self._working_copy(States(*initial), packing, engine)
        rows = self._pack(packing, x, engine)
        for index, layers in enumerate(self._stages if packing.rows else ()):
            key = table[1 + index :] if 0 < index <= masks else None
            rows = self._dropout(packing, rows, key)
            rows, saved = engine.forward(packing, layers, rows, states, training)
            if saved is not None:
                tape.stages.append(_Stage(key, saved))
            pause()
        return self._unpack(packing, rows, settings.directions * settings.output_size), *final

    def _backward(
        self, tape: RnnTape, retain: bool, version: int | None, _: None, dy: Array, *final: Array
    ) -> tuple[Array, ...]:
        packing, engine = tape.packing, tape.engine
        initial, states = self._working_copy(States(*final), packing, engine)
        rows = self._pack(packing, dy, engine)
        if version is not None:
            self._parameters.version = version
        for key, saved in reversed(tape.stages):
            rows = engine.backward(packing, saved, rows, states, retain)
            rows = self._dropout(packing, rows, key)
            pause()
        dx = self._unpack(packing, rows, self._settings.input_size)
        if not retain:
            tape.stages = []
        return dx, *initial

    def _dropout(self, packing: Packing, rows: Array, key: Array) -> Array:
        if key is None:
            return rows
        p = self._settings.dropout
        return self._backend.dropout(rows, packing.sizes, packing.capacity, p, key)

    def _pack(self, packing: Packing, given: Array, engine: Engine) -> Array:
        """New rows, which a tape may keep."""
        backend, dtype = self._backend, self._settings.dtype
        if (given := backend.dense(given, dtype)).ndim == 2:
            return backend.pad(given, packing.sizes, packing.capacity, engine.report.dtype)
        return backend.convert(backend.pack(packing, given, dtype), engine.report.dtype)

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
