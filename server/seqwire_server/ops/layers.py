"""What all layers share: their parameters, their random state, and their saved passes."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

from seqwire._shared.rules import checks, layers
from seqwire._shared.rules.checks import Shape, invalid
from seqwire._shared.rules.rnn import RnnSettings
from seqwire._shared.wire import decode_settings
from seqwire.v1 import layer_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.backends.feedforward import Dropout, Embedding, Linear
from seqwire_server.backends.randomness import RandomSequence, initial_parameters
from seqwire_server.backends.rnn.model import Rnn
from seqwire_server.backends.tape import Tape
from seqwire_server.ops.handler import Answer, handler
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resource, Storage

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
    noun = "a linear, embedding or dropout layer"


class Recurrent(Layer[RnnSettings, Rnn]):
    noun = "a recurrent layer"


_L = TypeVar("_L", bound=Layer[Any, Any])


class Run(Resource, Generic[_L]):
    """A forward pass, and what its backward pass needs."""

    def __init__(
        self, scope: Scope, layer: _L, tape: Tape | None, needs: Mapping[str, Storage]
    ) -> None:
        self.layer = layer
        self._tape = tape
        self._why_none = "a pass that was not made in training", "one made with training=True"
        self._charge = scope.memory.charge(tape.nbytes if tape else 0)
        self._needs = [(name, need, need.version) for name, need in needs.items() if tape]

    def tape(self) -> Any:
        """What the pass saved, if that is still good."""
        if self._tape is None:
            raise invalid("run", *self._why_none, "FAILED_PRECONDITION")
        for name, storage, version in self._needs:
            if storage.version != version:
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
            self._tape, self._charge, self._needs = None, None, []
            self._why_none = "a pass whose backward has run", "retain=True on all but the last"


_KINDS: dict[str, tuple[Any, type[Layer[Any, Any]], Any]] = {
    "linear": (layers.LinearSettings, Feedforward, Linear),
    "embedding": (layers.EmbeddingSettings, Feedforward, Embedding),
    "dropout": (layers.DropoutSettings, Feedforward, Dropout),
    "rnn": (RnnSettings, Recurrent, Rnn),
}


@handler
def create_layer(scope: Scope, command: pb.CreateLayer) -> None:
    kind = command.WhichOneof("settings")
    if kind is None:
        raise checks.unsupported("settings", "missing or unknown", " or ".join(_KINDS))
    settings_class, layer_class, engine_class = _KINDS[kind]
    settings = decode_settings(getattr(command, kind), settings_class)
    shapes: dict[str, Shape] = settings.parameter_shapes()
    if sorted(names := [entry.name for entry in command.parameters]) != sorted(shapes):
        raise invalid("parameters", names, str(list(shapes)))
    scope.handles.check_new(_new_handles(command))

    dtype = layers.parameter_dtype(settings)
    scope.memory.require(2 * sum(checks.nbytes(shape, dtype) for shape in shapes.values()))
    engine = engine_class(scope.backend, settings)
    parameters, gradients = (
        {name: scope.storage(array, dtype) for name, array in arrays.items()}
        for arrays in (engine.parameters, engine.gradients)
    )
    for gradient in gradients.values():
        gradient.reset_version = gradient.version
    for name, values in initial_parameters(settings, scope.random.draw()):
        scope.backend.xp.copyto(parameters[name].array, scope.backend.from_host(values))

    scope.handles.bind(command.result, layer_class(scope, settings, engine, parameters, gradients))
    for entry in command.parameters:
        scope.handles.bind(entry.value, parameters[entry.name])
        scope.handles.bind(entry.gradient, gradients[entry.name])


def _new_handles(command: pb.CreateLayer) -> Iterable[tuple[str, int]]:
    yield "result", command.result
    for index, entry in enumerate(command.parameters):
        yield f"parameters[{index}].value", entry.value
        yield f"parameters[{index}].gradient", entry.gradient


@handler
def seed(scope: Scope, command: pb.Seed) -> None:
    scope.random = RandomSequence(command.seed)


@handler
def get_random_state(scope: Scope, command: pb.GetRandomState) -> list[Answer]:
    layer = scope.handles.get("layer", command.layer, Layer)
    return [Answer(Reply(random_state=layer.random(scope).state))]


@handler
def set_random_state(scope: Scope, command: pb.SetRandomState) -> None:
    scope.handles.get("layer", command.layer, Layer).set_random(scope, command.state)
