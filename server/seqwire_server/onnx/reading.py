"""Reading an ONNX model, from a file of the server's or from a client that is not trusted."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqwire._shared import checks, onnx_files
from seqwire._shared.checks import Described, invalid, unsupported
from seqwire.errors import UnsupportedError
from seqwire_server.backends import NUMPY_DTYPES, Backend
from seqwire_server.objects.tensors import Storage
from seqwire_server.onnx.graph import Body, Graph, Node, Weight
from seqwire_server.onnx.operators import OPERATORS

MAX_NODES = 100_000
MAX_PORTS = 1000

_STANDARD = ("", "ai.onnx")  # Domains.
_External = Callable[[Any, Described], Weight]  # For a TensorProto whose data is elsewhere.


def read_graph(path: Path) -> Graph:
    """External weights are read when a plan first needs them."""

    def external(tensor: Any, described: Described) -> Weight:
        shape, dtype = described
        data = onnx_files.ExternalData(path, tensor, size := checks.nbytes(shape, dtype))
        return Weight(
            shape, dtype, lambda: np.ndarray(shape, NUMPY_DTYPES[dtype], data.read(0, size))
        )

    try:
        model = onnx_files.read_model(path)
    except OSError as error:
        raise invalid(str(path), f"unreadable ({error})", "an ONNX model") from error
    return _Reader(model, external).graph()


def uploaded_graph(data: bytes, backend: Backend, tensors: Sequence[Storage]) -> Graph:
    places = {str(place): each for place, each in enumerate(tensors)}

    def external(tensor: Any, described: Described) -> Weight:
        entries = [(each.key, each.value) for each in tensor.external_data]
        if len(entries) != 1 or entries[0][0] != onnx_files.UPLOADED or entries[0][1] not in places:
            expected = f'only the key "{onnx_files.UPLOADED}", with a place in `weights`'
            raise invalid(f"the external data of {tensor.name}", entries, expected)
        checks.matches(f"weights[{entries[0][1]}]", storage := places[entries[0][1]], *described)
        return Weight(*described, lambda: backend.to_host(storage.whole()), storage)

    return _Reader(onnx_files.parse(data, "graph"), external).graph()


class _Reader:
    def __init__(self, model: Any, external: _External) -> None:
        self._model, self._external = model, external
        self._weights: list[Weight] = []
        versions = [each.version for each in model.opset_import if each.domain in _STANDARD]
        self._opset: int = versions[0] if versions else 0

    def graph(self) -> Graph:
        main = self._model.graph
        graphs = [*onnx_files.graphs_in(main)]
        count = sum(len(each.node) + len(each.initializer) for each in graphs)
        checks.integer("the number of nodes and weights", count, 0, MAX_NODES)
        ports = len({each.name for each in main.input} - {each.name for each in main.initializer})
        checks.integer("the number of inputs and outputs", ports + len(main.output), 1, MAX_PORTS)
        used = {_operator(node) for each in graphs for node in each.node}
        if missing := sorted(used - OPERATORS.keys()):
            listed = ", ".join(each[:100] for each in missing[:300])
            raise UnsupportedError(f"the graph has operators that seqwire lacks: {listed}")
        checks.integer("the graph's opset", self._opset, 1)
        inputs, outputs = onnx_files.ports_of(main)
        for kind, own in ("input", inputs), ("output", outputs):
            if len({"", *(each.name for each in own)}) <= len(own):
                raise invalid(f"the name of an {kind}", "empty, or given twice", "one of its own")
        return Graph(inputs, outputs, self._opset, self._body(main, []), self._weights)

    def _body(self, graph: Any, outer: list[set[str]]) -> Body:
        """`outer` has the names that each enclosing graph has defined so far."""
        if graph.sparse_initializer:
            raise unsupported("a weight", "sparse", "a dense one")
        weights = {each.name: self._weight(each) for each in graph.initializer}
        inputs = [each.name for each in graph.input if each.name not in weights]
        scopes, nodes = [*outer, {*inputs, *weights}], []

        def require(names: Sequence[str]) -> None:
            for name in names:
                if not any(name in each for each in scopes):
                    raise invalid(
                        f"the tensor {name!r:.200}",
                        "used before any node gives it",
                        "a sorted graph",
                    )

        for node in graph.node:
            require([each for each in node.input if each])
            nodes.append(self._node(node, scopes))
            scopes[-1].update(filter(None, node.output))
        require(outputs := [each.name for each in graph.output])
        return Body(inputs, weights, nodes, outputs)

    def _node(self, node: Any, scopes: list[set[str]]) -> Node:
        import onnx

        onnx_files.check_text("the name of a node or its result", node.name, *node.output)
        operator, attributes = node.op_type, {}
        if not onnx.defs.has(operator, self._opset):
            raise invalid("an operator", operator, f"one of opset {self._opset}")
        schema = onnx.defs.get_schema(operator, self._opset)
        if not schema.min_input <= len(node.input) <= min(schema.max_input, checks.MAX_PARTS):
            raise invalid(
                f"a node of {operator}", f"given {len(node.input)} inputs", "ONNX's number"
            )
        declared: Any = schema.attributes
        for each in node.attribute:
            name = f"the attribute {each.name!r:.100} of {operator}"
            if each.name not in declared or each.type != declared[each.name].type.value:
                raise invalid(name, "unknown, or of a wrong type", f"one of opset {self._opset}")
            if each.name.lower() not in OPERATORS[operator].parameters:
                raise unsupported(name, "given", "a node without it")
            if each.ref_attr_name:
                raise invalid(name, "a reference", "a value, outside a function")
            value = onnx.helper.get_attribute_value(each)
            if operator == "Cast" and each.name == "to":
                onnx_files.dtype_of("a Cast's result", value)
            elif each.type == each.GRAPH:
                value = self._body(value, scopes)
            elif each.type == each.TENSOR:
                value = self._weight(value)
            elif each.type == each.STRING:
                value = value.decode(errors="replace")
            elif each.type == each.STRINGS:
                value = [text.decode(errors="replace") for text in value]
            attributes[each.name.lower()] = value
        return Node(
            operator,
            node.name or "".join(node.output[:1]),
            node.input[:],
            node.output[:],
            attributes,
        )

    def _weight(self, tensor: Any) -> Weight:
        import onnx

        shape = checks.valid_shape(f"the shape of {tensor.name}", tuple(tensor.dims))
        dtype = onnx_files.dtype_of(tensor.name or "a constant", tensor.data_type)
        if tensor.data_location == tensor.EXTERNAL:
            weight = self._external(tensor, Described(shape, dtype))
        else:
            try:
                values = np.asarray(onnx.numpy_helper.to_array(tensor), NUMPY_DTYPES[dtype])
            except (TypeError, ValueError) as error:
                raise invalid(
                    tensor.name or "a constant", f"damaged ({error})", "its values"
                ) from error
            weight = Weight(shape, dtype, lambda: values)
        self._weights.append(weight)
        return weight


def _operator(node: Any) -> str:
    return f"{node.op_type}" if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
