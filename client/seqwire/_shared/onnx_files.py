"""Opening an ONNX file, and the files of weights beside it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from seqwire._shared.checks import invalid, unsupported

if TYPE_CHECKING:
    import onnx

MAX_GRAPH_BYTES = 16 << 20  # Of an uploaded graph, without the weights that come as tensors.
MAX_NESTING = 16  # Of branches within branches.
UPLOADED = "tensor"  # The key of external data that gives a weight's place in `CreateModel`.

# By their numbers in ONNX's TensorProto.DataType.
ONNX_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 16: "bfloat16",
}  # fmt: skip


class Port(NamedTuple):
    """An input or an output of a model.

    Attributes:
        shape: has a name in the place of each size that may vary, which is "?" unless the graph
            gives one. It is None if even the number of axes is not stated.
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None


def parse(data: bytes, name: str) -> "onnx.ModelProto":
    import onnx  # It takes longer to import than all the rest.
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise invalid(name, f"not ONNX ({error})", "an ONNX model") from error
    if not model.graph.output:
        raise invalid(name, "without a graph that has outputs", "an ONNX model")
    return model


def read_model(path: Path) -> "onnx.ModelProto":
    """With its own functions written out, and without its external weights."""
    import onnx.inliner

    model = parse(path.read_bytes(), str(path))
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise invalid(str(path), f"damaged ({error})", "an ONNX model") from error


def graphs_in(graph: "onnx.GraphProto", depth: int = 0) -> Iterator["onnx.GraphProto"]:
    """Itself, and those in its nodes."""
    if depth > MAX_NESTING:
        raise invalid("the graph", "nested too deeply", f"at most {MAX_NESTING} levels")
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            yield from graphs_in(attribute.g, depth + 1)


def dtype_of(name: str, number: int) -> str:
    if number not in ONNX_DTYPES:
        from onnx import TensorProto

        known = TensorProto.DataType
        got = known.Name(number).lower() if number in known.values() else number
        raise unsupported(f"the type of {name}", got, ", ".join(ONNX_DTYPES.values()))
    return ONNX_DTYPES[number]


def ports_of(graph: "onnx.GraphProto") -> tuple[list[Port], list[Port]]:
    """Its inputs, but for those that are weights, and its outputs."""
    weights = {each.name for each in graph.initializer}
    inputs = [_port(each) for each in graph.input if each.name not in weights]
    return inputs, [*map(_port, graph.output)]


def check_text(what: str, *strings: object) -> None:
    """Protobuf gives the bytes of a string that is not UTF-8."""
    for each in strings:
        if not isinstance(each, str):
            raise invalid(what, f"{each!r:.200}", "text")


def _port(info: "onnx.ValueInfoProto") -> Port:
    dims = info.type.tensor_type.shape.dim
    check_text(
        "the name of an input, an output or its size", info.name, *(x.dim_param for x in dims)
    )
    if (kind := info.type.WhichOneof("value")) != "tensor_type":
        raise unsupported(f"the type of {info.name}", kind or "missing", "a tensor")
    tensor = info.type.tensor_type
    shape = tuple(
        size.dim_value if size.dim_value > 0 else size.dim_param or "?" for size in tensor.shape.dim
    )
    dtype = dtype_of(info.name, tensor.elem_type)
    return Port(info.name, dtype, shape if tensor.HasField("shape") else None)


class ExternalData:
    """A weight's bytes in another file, which must lie in the graph's folder or below it.

    If the graph is a link, as in Hugging Face's cache, that may be a link into its real folder.
    """

    def __init__(self, graph_path: Path, tensor: "onnx.TensorProto", size_bytes: int) -> None:
        entries = {each.key: each.value for each in tensor.external_data}
        name, location = f"the file of {tensor.name}", entries.get("location", "")
        check_text(name, location)
        folders = graph_path.parent.resolve(), graph_path.resolve().parent
        try:
            path = self._path = (graph_path.parent / location).resolve()
            if not any(map(path.is_relative_to, folders)) or not path.is_file():
                raise invalid(name, repr(location), "a file in the graph's folder")
            self._offset, self._status = int(entries.get("offset", 0)), _status(path.stat())
        except (OSError, ValueError) as error:
            raise invalid(name, f"unreadable ({error})", "a file in the graph's folder") from error
        if not 0 <= self._offset <= self._status[0] - size_bytes:
            expected = f"one with {size_bytes:,} bytes from {self._offset:,} on"
            raise invalid(name, f"{location!r}, of {self._status[0]:,} bytes", expected)

    def read(self, start: int, stop: int) -> bytes:
        with self._path.open("rb") as file:
            if _status(os.fstat(file.fileno())) != self._status:
                expected = "the file that was there when the model was opened"
                raise invalid(self._path.name, "changed", expected, "FAILED_PRECONDITION")
            file.seek(self._offset + start)
            return file.read(stop - start)


def _status(status: Any) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
