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

_Names = ChainMap[str, Value]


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
        self._count = 0

    def run(self, inputs: Mapping[str, Described]) -> Generator[None, None, list[Value]]:
        given = {name: Value("input", (), *each, name=name) for name, each in inputs.items()}
        return self._body(self._graph.body, ChainMap(given))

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

    def _body(self, body: Body, outer: _Names) -> Generator[None, None, list[Value]]:
        names = outer.new_child({name: _value_of(each) for name, each in body.weights.items()})
        for node in body.nodes:
            start, made = next_serial(), self._lowered(node, names)
            if isinstance(made, Body):
                made = yield from self._body(made, names)
            else:
                self._charge(ordered(made, start))
            if any(node.outputs[len(made) :]):
                got = f"asked for {len(node.outputs)} outputs"
                raise invalid(_label(node), got, f"at most {len(made)}")
            names.update(zip(node.outputs, made, strict=False))
            yield None
        return [names[name] for name in body.outputs]

    def _lowered(self, node: Node, names: _Names) -> list[Value] | Body:
        function, parameters, known = OPERATORS[node.operator]
        inputs: list[Any] = [names[name] if name else None for name in node.inputs]
        options = {k: _value_of(x) if type(x) is Weight else x for k, x in node.attributes.items()}
        if "context" in parameters:
            options["context"], self.outputs = self, [*map(bool, node.outputs)]
        try:
            for place in known:
                if place < len(inputs) and inputs[place]:
                    inputs[place] = self.known(inputs[place]).tolist()
            made = function(*inputs, **options)
        except OutOfMemoryError:
            raise
        except SeqwireError as error:
            error.operation = _label(node)
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # What ONNX does not allow, the functions do not provide for.
            given = ", ".join(
                f"{x.dtype}{[*x.shape]}" for x in (names[n] for n in node.inputs[:8] if n)
            )
            cause = f"its attributes and its inputs ({given}) do not fit together: {error!s:.200}"
            raise InvalidArgumentError(cause, operation=_label(node)) from error
        return [made] if isinstance(made, Value) else made

    def _charge(self, made: list[Value]) -> None:
        self._count = checks.integer(
            "the number of operations", self._count + len(made), 0, MAX_VALUES
        )
        literals = sum(each.data.nbytes for each in made if each.data is not None)
        self._charges.append(self._memory.hold(VALUE_BYTES * len(made) + literals))


def _value_of(weight: Weight) -> Value:
    value = Value("weight", (), weight.shape, weight.dtype, weight=weight)
    return literal(weight.load(), weight.dtype) if value.size <= MAX_LITERAL else value


def _label(node: Node) -> str:
    return f"{node.operator} {node.name!r:.200}"
