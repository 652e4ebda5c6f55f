"""Making layers, and asking about them."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from seqwire._shared import checks
from seqwire._shared.checks import Shape, invalid
from seqwire._shared.settings import layers
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._shared.slices import pause
from seqwire._shared.wire import decode_settings
from seqwire.v1 import layer_pb2 as pb
from seqwire.v1 import rnn_pb2
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.backends.feedforward import Dropout, Embedding, Linear
from seqwire_server.backends.randomness import RandomSequence, initial_parameters
from seqwire_server.backends.rnn.model import Rnn
from seqwire_server.commands.handler import Answer, handler
from seqwire_server.objects.layers import Feedforward, Layer, Recurrent
from seqwire_server.objects.scope import Scope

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
        gradient.note_reset()
    for name, values in initial_parameters(settings, scope.random.draw()):
        scope.backend.xp.copyto(parameters[name].array, scope.backend.from_host(values))
        pause()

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


@handler
def get_rnn_state(scope: Scope, command: rnn_pb2.GetRnnState) -> list[Answer]:
    layer = scope.handles.get("layer", command.layer, Recurrent)
    settings = layer.settings
    state = rnn_pb2.RnnState(
        **dataclasses.asdict(layer.engine.report()),
        input_size=settings.input_size,
        hidden_size=settings.hidden_size,
        proj_size=settings.proj_size,
        bias=settings.bias,
        layout="packed",
        dropout_state=layer.random(scope).state,
    )
    return [Answer(Reply(rnn_state=state), size_bytes=state.ByteSize() + 32)]
