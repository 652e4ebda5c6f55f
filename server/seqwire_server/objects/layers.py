"""Layers and their forward passes, which run those of `operations/layers.py` and `rnn.py`."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.operations import layers as layer_operations
from seqwire._shared.operations import rnn as rnn_operations
from seqwire._shared.settings import layers
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.feedforward import Dropout, Embedding, Linear
from seqwire_server.backends.interface.work import Work
from seqwire_server.backends.randomness import RandomSequence
from seqwire_server.backends.rnn.model import Rnn, RnnTape
from seqwire_server.objects.launches import Launch
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource, Storage, Value

_version = operator.attrgetter("version")
_Settings = TypeVar("_Settings")
_Engine = TypeVar("_Engine")
_Backward = Callable[[Value], tuple[Work, list[Value]]]  # From dy to a work and its operands.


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
        for gradient in gradients.values():
            gradient.is_gradient = True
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

    def forward(self, scope: Scope, x: Value, training: bool) -> Launch:
        engine = self.engine
        needs: dict[str, Storage] = {}
        saved: _Backward
        if isinstance(engine, Linear):
            weight = needs["weight"] = self.parameters["weight"]
            work, operands, version = (
                engine.forward(x, weight.version, training),
                [x],
                weight.version,
            )
            saved = lambda dy: (engine.backward(dy, version), [dy, x])  # noqa: E731
            if x.storage:
                needs["x"] = x.storage
        elif isinstance(engine, Embedding):
            rows, last = x.host().astype(np.int64, copy=False), engine.settings.num_embeddings - 1
            rows = checks.within("x", rows, last, "a row of the embedding").reshape(-1)
            work, operands = engine.forward(rows, training), []
            saved = lambda dy: (engine.backward(rows), [dy])  # noqa: E731
        else:
            key = self.random(scope).draw() if training else None
            work, operands = engine.apply(x, key), [x]
            saved = lambda dy: (engine.apply(dy, key), [dy])  # noqa: E731
        return Launch(
            work, operands, self, FeedforwardRun(self, saved if training else None, needs)
        )


class Recurrent(Layer[RnnSettings, Rnn]):
    noun = rnn_operations.LAYER

    def forward(
        self,
        scope: Scope,
        x: Value,
        frames: int,
        lengths: NDArray[np.int64],
        h: Value | None,
        c: Value | None,
        training: bool,
    ) -> Launch:
        width = self.settings.directions * self.settings.output_size
        y_bytes = frames * len(lengths) * width * checks.ITEM_BYTES[x.dtype]
        scratch_bytes = self.engine.scratch_bytes(sum(lengths.tolist()), training)
        scope.memory.require(y_bytes + scratch_bytes)
        random = self.random(scope) if training else None
        version = sum(map(_version, self.parameters.values()))
        work, tape = self.engine.forward(frames, lengths, len(x.shape) == 2, version, random)
        run = RecurrentRun(self, tape if training else None, self.parameters)
        if not training:
            return Launch(work, [x, h, c], self, run)
        run.charge(scope, scratch_bytes)  # Until the launch shows what the tape takes.
        return Launch(
            work, [x, h, c], self, run, tape, after=lambda: run.charge(scope, tape.nbytes)
        )


_L = TypeVar("_L", bound=Layer[Any, Any])
_Tape = TypeVar("_Tape")


class Run(Resource, Generic[_L, _Tape]):
    """A forward pass, and what its backward pass needs."""

    settings: Any  # The `Pass` that the forward operation's rule gave.

    def __init__(self, layer: _L, tape: _Tape | None, needs: Mapping[str, Storage]) -> None:
        self.layer = layer
        self._tape = tape
        self._why_none = "a pass that was not made in training", "one made with training=True"
        self._charge: object = None
        self._needs = needs if tape else {}
        self._versions = [*map(_version, self._needs.values())]

    def charge(self, scope: Scope, tape_bytes: int) -> None:
        if self._tape is not None:
            self._charge = scope.memory.charge(tape_bytes)

    def tape(self, restored: bool = False) -> _Tape:
        """What the pass saved, if that is still good."""
        if self._tape is None:
            raise invalid("run", *self._why_none, "FAILED_PRECONDITION")
        if not restored and [*map(_version, self._needs.values())] != self._versions:
            pairs = zip(self._needs.items(), self._versions, strict=True)
            name = next(name for (name, need), version in pairs if need.version != version)
            expected = "it unchanged until the backward pass"
            raise invalid(
                name, "written to since the forward pass", expected, "FAILED_PRECONDITION"
            )
        return self._tape

    def begin_backward(self, retain: bool) -> Callable[[], None]:
        """Call this once all is checked, and return what undoes it. Even a pass that then fails may
        have used up the tape."""
        undo = partial(self._undo_backward, self._tape, self._charge, self._needs)
        for gradient in self.layer.gradients.values():
            gradient.version += 1
        if not retain:
            self._tape, self._charge, self._needs = None, None, {}
            self._why_none = "a pass whose backward has run", "retain=True on all but the last"
        return undo

    def _undo_backward(self, *saved: Any) -> None:
        self._tape, self._charge, self._needs = saved
        for gradient in self.layer.gradients.values():
            gradient.version -= 1


class FeedforwardRun(Run[Feedforward, _Backward]):
    noun = layer_operations.RUN

    def backward(self, dy: Value, retain: bool) -> Launch:
        work, operands = self.tape()(dy)
        undo = self.begin_backward(retain)
        return Launch(work, operands, self.layer, is_backward=True, undo=undo)


class RecurrentRun(Run[Recurrent, RnnTape]):
    noun = rnn_operations.RUN

    def backward(
        self,
        scope: Scope,
        dy: Value,
        dh: Value | None,
        dc: Value | None,
        retain: bool,
        restored: bool,
    ) -> Launch:
        engine, tape = self.layer.engine, self.tape(restored)
        scratch = engine.scratch_bytes(tape.packing.rows, training=False)
        scope.memory.require(checks.nbytes(*self.settings.x) + scratch)
        version = sum(map(_version, self.layer.parameters.values()))
        work, undo = engine.backward(tape, retain, version), self.begin_backward(retain)
        return Launch(
            work,
            [dy, dh, dc],
            self.layer,
            tape=tape,
            keeps_tape=retain,
            is_backward=True,
            undo=undo,
        )
