"""The table of operators.

A function takes a node's inputs in order, with None for one that is left out, and its attributes
by their names in lower case. What was an attribute in an older opset is thus one parameter. It
returns a value, a list with one for each output, or a generator that returns such a list. A
sequence of tensors is a tuple.
"""

import inspect
from collections.abc import Callable, Generator
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias, TypeVar

from numpy.typing import NDArray

from seqwire_server.onnx.graph import Body
from seqwire_server.onnx.values import Value

# An input whose values decide the plan. The function gets them as `tolist` gives them.
Known: TypeAlias = Annotated[Any, "known"]

_F = TypeVar("_F", bound=Callable[..., Any])


class Context(Protocol):
    """What a function gets as `context`, if it has such a keyword.

    Attributes:
        outputs: whether the node names each of its outputs.
    """

    opset: int
    outputs: list[bool]

    def known(self, value: Value) -> NDArray[Any]:
        """Its values. Unless they are constant, the graph is run up to them first."""

    def body(self, body: Body, inputs: list[Any]) -> Generator[None, None, list[Any]]:
        """Trace a graph of the node's, and return its outputs."""


class Operator(NamedTuple):
    """`known` has the places of the inputs that are `Known`."""

    function: Callable[..., Any]
    parameters: frozenset[str]
    known: list[int]


OPERATORS: dict[str, Operator] = {}


def operator(name: str) -> Callable[[_F], _F]:
    def enter(function: _F) -> _F:
        parameters = inspect.signature(function).parameters
        known = [n for n, each in enumerate(parameters.values()) if each.annotation is Known]
        OPERATORS[name] = Operator(function, frozenset(parameters), known)
        return function

    return enter
