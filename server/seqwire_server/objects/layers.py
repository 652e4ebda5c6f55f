"""Layers and their forward passes, which run those of `operations/layers.py` and `rnn.py`."""

import operator
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.operations import layers as layer_operations
from seqwire._shared.operations import rnn as rnn_operations
from seqwire._shared.settings import layers
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends import Array
from seqwire_server.backends.feedforward import Dropout, Embedding, Linear
from seqwire_server.backends.interface.rnn import States, Tape
from seqwire_server.backends.randomness import RandomSequence
from seqwire_server.backends.rnn.model import Rnn
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource, Storage, Value

_version = operator.attrgetter("version")
_Settings = TypeVar("_Settings")
_Engine = TypeVar("_Engine")


class Layer(Resource, Generic[_Settings, _Engine]):
    noun = "a layer"

    def __init__(
        self,
        scope: Scope,
        settings: _Settings,
        engine: _Engine,
        parameters: dict[str, Storage],
        gradients: dict[str, Storage],
    ) -> None:
        self.settings = settings
        self.engine = engine
        self.parameters = parameters
        self.gradients = gradients
        self._seeded_by = scope.random
        self._random = RandomSequence(scope.random.draw())

    def random(self, scope: Scope) -> RandomSequence:
        """The layer's own dropout sequence. It restarts at its first use after a Seed."""
        if self._seeded_by is not scope.random:
            self.set_random(scope, scope.random.draw())
        return self._random

    def set_random(self, scope: Scope, state: int) -> None:
        self._seeded_by, self._random = scope.random, RandomSequence(state)


class Feedforward(Layer[layers.FeedforwardSettings, Linear | Embedding | Dropout]):
    noun = layer_operations.LAYER

    def forward(self, scope: Scope, x: Value, training: bool) -> tuple[Array, "FeedforwardRun"]:
        engine = self.engine
        needs: dict[str, Storage] = {}
        if isinstance(engine, Linear):
            weight = needs["weight"] = self.parameters["weight"]
            y, tape = engine.forward(x.array, weight.version)
            if x.storage:
                needs["x"] = x.storage
        elif isinstance(engine, Embedding):
            rows, last = x.host().astype(np.int64, copy=False), engine.settings.num_embeddings - 1
            y, tape = engine.forward(checks.within("x", rows, last, "a row of the embedding"))
        else:
            y, tape = engine.forward(x.array, self.random(scope) if training else None)
        return y, FeedforwardRun(scope, self, tape if training else None, needs)


class Recurrent(Layer[RnnSettings, Rnn]):
    noun = rnn_operations.LAYER

    def forward(
        self,
        scope: Scope,
        x: Array,
        frames: int,
        lengths: NDArray[np.int64],
        h: Array,
        c: Array,
        training: bool,
    ) -> tuple[Array, Array, Array, "RecurrentRun"]:
        width = self.settings.directions * self.settings.output_size
        y_bytes = frames * len(lengths) * width * x.itemsize
        scope.memory.require(y_bytes + self.engine.scratch_bytes(sum(lengths.tolist()), training))
        random = self.random(scope) if training else None
        version = sum(map(_version, self.parameters.values()))
        y, last, tape = self.engine.forward(x, frames, lengths, States(h, c), version, random)
        return y, *last, RecurrentRun(scope, self, tape, self.parameters)


_L = TypeVar("_L", bound=Layer[Any, Any])


class Run(Resource, Generic[_L]):
    """A forward pass, and what its backward pass needs."""

    settings: Any  # The `Pass` that the forward operation's rule gave.

    def __init__(
        self, scope: Scope, layer: _L, tape: Tape | None, needs: Mapping[str, Storage]
    ) -> None:
        self.layer = layer
        self._tape = tape
        self._why_none = "a pass that was not made in training", "one made with training=True"
        self._charge: object = scope.memory.charge(tape.nbytes if tape else 0)
        self._needs = needs if tape else {}
        self._versions = [*map(_version, self._needs.values())]

    def tape(self) -> Any:
        """What the pass saved, if that is still good."""
        if self._tape is None:
            raise invalid("run", *self._why_none, "FAILED_PRECONDITION")
        if [*map(_version, self._needs.values())] != self._versions:
            pairs = zip(self._needs.items(), self._versions, strict=True)
            name = next(name for (name, need), version in pairs if need.version != version)
            expected = "it unchanged until the backward pass"
            raise invalid(
                name, "written to since the forward pass", expected, "FAILED_PRECONDITION"
            )
        return self._tape

    def begin_backward(self, scope: Scope, retain: bool) -> None:
        """Call this once all is checked. Even a pass that then fails may have used up the tape."""
        scope.early.start()
        for gradient in self.layer.gradients.values():
            gradient.version += 1
        if not retain:
            self._tape, self._charge, self._needs = None, None, {}
            self._why_none = "a pass whose backward has run", "retain=True on all but the last"


class FeedforwardRun(Run[Feedforward]):
    noun = layer_operations.RUN

    def backward(self, scope: Scope, dy: Array, retain: bool) -> Array:
        tape = self.tape()
        self.begin_backward(scope, retain)
        return self.layer.engine.backward(tape, dy)


class RecurrentRun(Run[Recurrent]):
    noun = rnn_operations.RUN

    def backward(
        self, scope: Scope, dy: Array, dh: Array, dc: Array, retain: bool
    ) -> tuple[Array, ...]:
        engine, tape = self.layer.engine, self.tape()
        scratch = engine.scratch_bytes(tape.packing.rows, training=False)
        scope.memory.require(checks.nbytes(*self.settings.x) + scratch)
        self.begin_backward(scope, retain)
        dx, first = engine.backward(tape, dy, States(dh, dc), retain)
        return dx, *first
