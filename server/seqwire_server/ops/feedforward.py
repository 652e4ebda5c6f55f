"""Forward and backward commands of linear, embedding and dropout layers."""

from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import Shape
from seqwire.v1 import layer_pb2 as pb
from seqwire_server.backends.feedforward import Embedding, Linear
from seqwire_server.ops.handler import handler
from seqwire_server.ops.layers import Feedforward, Run
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import integers


class FeedforwardRun(Run[Feedforward]):
    noun = "a pass of a linear, embedding or dropout layer"
    x_shape: Shape
    y: tuple[Shape, str]


@handler
def layer_forward(scope: Scope, command: pb.LayerForward) -> None:
    scope.check_results(command, "result_y", optional="result_run")
    layer = scope.handles.get("layer", command.layer, Feedforward)
    x = scope.operand("x", command.x)
    shape, dtype = layer.settings.output(x)
    scope.require(shape, dtype)

    engine, needs = layer.engine, {}
    if isinstance(engine, Linear):
        y, tape = engine.forward(x.array)
        needs = {"weight": layer.parameters["weight"]} | ({"x": x.storage} if x.storage else {})
    elif isinstance(engine, Embedding):
        last = engine.settings.num_embeddings - 1
        y, tape = engine.forward(integers("x", x, last, "a row of the embedding"))
    else:
        y, tape = engine.forward(x.array, layer.random(scope) if command.training else None)

    scope.bind(dtype, (command.result_y, y))
    if command.result_run:
        run = FeedforwardRun(scope, layer, tape if command.training else None, needs)
        run.x_shape, run.y = x.shape, (shape, dtype)
        scope.handles.bind(command.result_run, run)


@handler
def layer_backward(scope: Scope, command: pb.LayerBackward) -> None:
    run = scope.handles.get("run", command.run, FeedforwardRun)
    engine, tape, (shape, dtype) = run.layer.engine, run.tape(), run.y
    dy = scope.operand("dy", command.dy)
    checks.matches("dy", dy, shape, dtype)
    if isinstance(engine, Embedding):
        run.begin_backward(scope, command.retain)
        engine.backward(tape, dy.array)
    else:
        scope.check_results(command, "result_dx")
        scope.require(run.x_shape, dtype)
        run.begin_backward(scope, command.retain)
        scope.bind(dtype, (command.result_dx, engine.backward(tape, dy.array)))
