"""Running a model, on plans that are kept by their inputs' shapes."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Described, Typed, invalid
from seqwire._shared.onnx_files import Port
from seqwire.errors import OutOfMemoryError
from seqwire_server.objects import tensors
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource, Storage
from seqwire_server.onnx.building import Builder, Built
from seqwire_server.onnx.model import Model
from seqwire_server.onnx.passes.patterns import fuse_patterns
from seqwire_server.onnx.passes.rewriting import Pass, merge_equal
from seqwire_server.onnx.tracing import Trace, UndecidedError
from seqwire_server.onnx.values import Value

MAX_PLANS = 128

Inputs = Mapping[str, tensors.Value]


class _Stage(NamedTuple):
    """A plan for the outputs, or else for a tensor on whose values the next stage depends. If that
    is an input, its name stands in the place of a plan."""

    built: Built | str
    is_last: bool


class Runner(Resource):
    """It runs one batch at a time, as does everything else on its scope.

    Args:
        finish: a last say on the outputs' values, given the inputs' shapes.
    """

    noun = "a model"

    def __init__(
        self,
        scope: Scope,
        model: Model,
        outputs: Sequence[Port] | None = None,
        finish: Callable[[list[Value], Mapping[str, Described]], Pass] | None = None,
    ) -> None:
        self.model, self.outputs = model, outputs or model.graph.outputs
        self._scope, self._finish, self._builder = scope, finish, Builder(scope, model)
        self._stages: dict[object, _Stage] = {}  # The one used last comes last.
        scope.runners.add(self)

    def drop_plans(self) -> bool:
        """Return whether it had any."""
        stages, self._stages = self._stages, {}
        return bool(stages)

    def run(self, inputs: Inputs) -> Generator[None, None, list[Storage]]:
        """Return new tensors. It yields where it can pause."""
        scope, shapes = self._scope, {}
        for port in self.model.graph.inputs:
            if port.name not in inputs:
                raise invalid(port.name, "missing", "a tensor for each of the model's inputs")
            check_input(port, inputs[port.name])
            shapes[port.name] = Described(inputs[port.name].shape, port.dtype)
        decisions: list[NDArray[Any]] = []
        while True:
            built, is_last = yield from self._stage(shapes, decisions)
            if isinstance(built, str):
                decisions.append(inputs[built].host().copy())
                continue
            for name, storage in built.inputs.items():
                scope.backend.primitives.copy(storage.array, inputs[name].array)
                storage.version += 1
            yield from built.plan.run(scope, {})
            if is_last:
                break
            decisions.append(
                scope.backend.to_host(scope.backend.primitives.dense(built.outputs[0]))
            )
        made = [(x.shape, port.dtype) for x, port in zip(built.outputs, self.outputs, strict=True)]
        scope.memory.require(sum(checks.nbytes(*each) for each in made))
        results = [scope.empty(*each) for each in made]
        for result, array in zip(results, built.outputs, strict=True):
            scope.backend.primitives.copy(result.array, array)
        return results

    def trace(
        self, shapes: Mapping[str, Described], decisions: Sequence[NDArray[Any]] = ()
    ) -> Pass:
        """The outputs' values, before any pass."""
        graph = self.model.graph
        values = yield from Trace(graph, self._scope.memory, decisions).run(shapes)
        return [values[graph.outputs.index(each)] for each in self.outputs]

    def _stage(
        self, shapes: dict[str, Described], decisions: list[NDArray[Any]]
    ) -> Generator[None, None, _Stage]:
        key = *shapes.values(), *(each.tobytes() for each in decisions)
        if (stage := self._stages.pop(key, None)) is None:
            try:
                stage = yield from self._new_stage(shapes, decisions)
            except OutOfMemoryError:
                if not self.drop_plans():
                    raise
            stage = stage or (yield from self._new_stage(shapes, decisions))
        if len(self._stages) == MAX_PLANS:
            del self._stages[next(iter(self._stages))]
        self._stages[key] = stage
        return stage

    def _new_stage(
        self, shapes: dict[str, Described], decisions: list[NDArray[Any]]
    ) -> Generator[None, None, _Stage]:
        try:
            values, is_last = (yield from self.trace(shapes, decisions)), True
        except UndecidedError as undecided:
            values, is_last = [undecided.value], False
        if not is_last and values[0].op == "input":
            return _Stage(values[0].attributes["name"], is_last)
        values = yield from recognised(values)
        if self._finish and is_last:
            values = yield from self._finish(values, shapes)
        return _Stage((yield from self._builder.build(values)), is_last)


def recognised(values: list[Value]) -> Pass:
    return (yield from fuse_patterns((yield from merge_equal(values))))


def check_input(port: Port, given: Typed) -> None:
    checks.has_dtype(port.name, given, *(FLOATS if port.dtype in FLOATS else [port.dtype]))
    if port.shape is None:
        return
    pairs = zip(port.shape, given.shape, strict=False)
    if len(port.shape) != len(given.shape) or any(type(a) is int and a != b for a, b in pairs):
        raise invalid(f"{port.name}.shape", given.shape, f"({', '.join(map(str, port.shape))})")
