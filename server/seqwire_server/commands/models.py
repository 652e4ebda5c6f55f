"""Uploading and running ONNX models."""

from collections.abc import Iterator

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.onnx_files import MAX_GRAPH_BYTES
from seqwire._shared.wire import DTYPES
from seqwire.v1 import model_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.commands.handler import Answer, handler
from seqwire_server.objects.scope import Scope
from seqwire_server.onnx import Model, Runner
from seqwire_server.onnx.reading import uploaded_graph

# Of host memory, for each byte of a graph: at worst while it is parsed, and from then on.
_PARSING_BYTES, _KEPT_BYTES = 64, 8


@handler
def create_model(scope: Scope, command: pb.CreateModel) -> None:
    scope.check_result(command.result)
    given = scope.operand("graph", command.graph)
    checks.has_dtype("graph", given, "uint8")
    checks.fit("graph", given.shape, "N", {})
    size_bytes = checks.integer("the graph's bytes", given.shape[0], 0, MAX_GRAPH_BYTES)
    scope.memory.require_on_host(_PARSING_BYTES * size_bytes)
    charge = scope.memory.charge_program(_KEPT_BYTES * size_bytes)
    weights = [scope.tensor("weights", each) for each in command.weights[:]]
    graph = uploaded_graph(given.host().tobytes(), scope.backend, weights)
    model = Model(scope.backend, scope.memory, graph, DTYPES.name(command.dtype, "dtype"), charge)
    scope.handles.bind(command.result, Runner(scope, model))


@handler
def run_model(scope: Scope, command: pb.RunModel) -> Iterator[Answer | None]:
    runner, handles = _runner(scope, command), command.results[:]
    names = [each.name for each in runner.model.graph.inputs]
    if sorted(given := [each.name for each in command.inputs]) != sorted(names):
        raise invalid("inputs", ", ".join(given) or "empty", ", ".join(names) or "none")
    if len(handles) != len(runner.outputs):
        raise invalid("len(results)", len(handles), str(len(runner.outputs)))
    scope.handles.check_new([("results", handle) for handle in handles])
    results = yield from runner.run(
        {x.name: scope.operand(x.name, x.tensor) for x in command.inputs}
    )
    scope.handles.bind_results(handles, results)
    shapes = pb.OutputShapes(shapes=[{"sizes": each.shape} for each in results])
    yield Answer(Reply(output_shapes=shapes), size_bytes=shapes.ByteSize() + 32)


def _runner(scope: Scope, command: pb.RunModel) -> Runner:
    if not command.HasField("name"):
        return scope.handles.get("model", command.model, Runner)
    if (model := scope.find_model(command.name)) is None:
        raise invalid("name", repr(command.name), "that of a served ONNX model", "NOT_FOUND")
    if model not in scope.served:
        scope.served[model] = Runner(scope, model)
    return scope.served[model]  # type: ignore[no-any-return]
