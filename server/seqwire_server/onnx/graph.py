"""An ONNX graph that has been read and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.onnx_files import Port
from seqwire_server.objects.tensors import Storage


@dataclass(eq=False)
class Weight:
    """An initializer, or a tensor in an attribute.

    Attributes:
        load: gives its values on the host, and may read them anew each time.
        storage: where it is on the device, if it was uploaded as a tensor.
    """

    shape: Shape
    dtype: str
    load: Callable[[], NDArray[Any]]
    storage: Storage | None = None


class Node(NamedTuple):
    """An input or an output that is left out has an empty name."""

    operator: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Body(NamedTuple):
    """The main graph, a branch, or the body of a loop."""

    inputs: list[str]
    weights: dict[str, Weight]
    nodes: list[Node]
    outputs: list[str]


class Graph(NamedTuple):
    """`weights` has those of all branches and attributes too."""

    inputs: list[Port]
    outputs: list[Port]
    opset: int
    body: Body
    weights: list[Weight]
