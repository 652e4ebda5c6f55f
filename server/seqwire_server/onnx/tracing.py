"""Turning a graph's nodes into values, for inputs of known shapes."""

from collections import ChainMap
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import Described, invalid
from seqwire.errors import InvalidArgumentError, OutOfMemoryError, SeqwireError
from seqwire_server.objects.memory import Account
from seqwire_server.onnx.graph import Body, Graph, Node, Weight
from seqwire_server.onnx.operators import OPERATORS
from seqwire_server.onnx.values import MAX_LITERAL, Value, literal, next_serial, ordered

MAX_VALUES = 250_000
MAX_DECISIONS = 64  # Tensors whose values choose among plans, in one run.
VALUE_BYTES = 512  # Of host memory.

_Names = ChainMap[str, Any]  # A value, or a tuple of them.


class UndecidedError(Exception):
    """The trace cannot go on without the values of a tensor."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Trace:
    """
    Args:
        decisions: the values of the tensors for which earlier traces stopped, in order.
    """

    def __init__(
        self, graph: Graph, memory: Account, decisions: Sequence[NDArray[Any]] = ()
    ) -> None:
        self.opset, self.outputs = graph.opset, list[bool]()
        self._graph, self._memory, self._decisions = graph, memory, decisions
        self._decided: dict[Value, NDArray[Any]] = {}
        self._charges: list[object] = []
        self._count, self._names = 0, _Names()

    def run(self, inputs: Mapping[str, Described]) -> Generator[None, None, list[Value]]:
        body = self._graph.body
        given = [Value("input", (), *inputs[name], name=name) for name in body.inputs]
        outputs = yield from self.body(body, given)
        for port, value in zip(self._graph.outputs, outputs, strict=True):
            if not isinstance(value, Value):
                raise invalid(f"the output {port.name}", "a sequence", "a tensor")
        return outputs

    def known(self, value: Value) -> NDArray[Any]:
        checks.integer("the size of a tensor that decides shapes", value.size, 0, checks.MAX_PARTS)
        if value.data is not None:
            return value.data
        if value not in self._decided:
            if (count := len(self._decided)) == MAX_DECISIONS:
                raise invalid(
                    "the graph",
                    "too dynamic",
                    f"at most {count} shapes and branches that depend on data",
                )
            if count == len(self._decisions):
                raise UndecidedError(value)
            self._decided[value] = self._decisions[count]
        return self._decided[value]

    def body(self, body: Body, inputs: list[Any]) -> Generator[None, None, list[Any]]:
        outer, given = self._names, dict(zip(body.inputs, inputs, strict=True))
        names = outer.new_child(given | {name: _value_of(x) for name, x in body.weights.items()})
        self._charge([*(names[name] for name in body.weights)])
        for node in body.nodes:
            self._names = names
            made = yield from self._lowered(node, names)
            if any(node.outputs[len(made) :]):
                got = f"asked for {len(node.outputs)} outputs"
                raise invalid(_label(node), got, f"at most {len(made)}")
            names.update(zip(node.outputs, made, strict=False))
            yield None
        self._names = outer
        yield None
        return [names[name] for name in body.outputs]

    def _lowered(self, node: Node, names: _Names) -> Generator[None, None, list[Any]]:
        (function, parameters, known), start = OPERATORS[node.operator], next_serial()
        inputs: list[Any] = [names[name] if name else None for name in node.inputs]
        options = {k: _value_of(x) if type(x) is Weight else x for k, x in node.attributes.items()}
        if "context" in parameters:
            options["context"], self.outputs = self, [*map(bool, node.outputs)]
        try:
            for place in known:
                if place < len(inputs) and inputs[place]:
                    inputs[place] = self.known(inputs[place]).tolist()
            made = function(*inputs, **options)
            made = (yield from made) if isinstance(made, Generator) else made
            results: list[Any] = [made] if isinstance(made, Value) else made
            self._charge(ordered((x for each in results for x in _tensors(each)), start))
        except OutOfMemoryError:
            raise
        except SeqwireError as error:
            error.operation = error.operation or _label(node)
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # What ONNX does not allow, the functions do not provide for.
            given = ", ".join(
                f"{x.dtype}{[*x.shape]}"
                for x in (names[n] for n in node.inputs[:8] if n)
                if type(x) is Value
            )
            cause = f"its attributes and its inputs ({given}) do not fit together: {error!s:.200}"
            raise InvalidArgumentError(cause, operation=_label(node)) from error
        return results

    def _charge(self, made: list[Value]) -> None:
        self._count = checks.integer(
            "the number of operations", self._count + (len(made) or 1), 0, MAX_VALUES
        )
        literals = sum(each.data.nbytes for each in made if each.data is not None)
        self._charges.append(self._memory.hold(VALUE_BYTES * len(made) + literals))


def _tensors(made: Any) -> tuple[Value, ...]:
    return made if type(made) is tuple else (made,)


def _value_of(weight: Weight) -> Value:
    value = Value("weight", (), weight.shape, weight.dtype, weight=weight)
    return literal(weight.load(), weight.dtype) if value.size <= MAX_LITERAL else value


def _label(node: Node) -> str:
    return f"{node.operator} {node.name!r:.200}"
