"""Sending an ONNX file: its weights as tensors, a piece at a time, and then the rest."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from seqwire._link import Handle, Link
from seqwire._shared import checks, onnx_files
from seqwire._shared.checks import invalid
from seqwire._shared.onnx_files import MAX_GRAPH_BYTES, Port
from seqwire._shared.wire import DTYPES
from seqwire._tensor.uploads import argument, upload_pieces
from seqwire.v1.compute_pb2 import Command
from seqwire.v1.model_pb2 import CreateModel

_MAX_INLINE = 256  # Elements of a weight that stays in the graph.
_DATA = "raw_data", "float_data", "double_data", "int32_data", "int64_data", "external_data"


def upload_model(link: Link, path: Path, dtype: str) -> tuple[Handle, list[Port], list[Port]]:
    """Return the model's handle, its inputs and its outputs."""
    try:
        model = onnx_files.read_model(path)
    except ModuleNotFoundError as error:
        message = "seqwire.Model needs onnx. In seqwire's clone, run: pip install '.[onnx]'"
        raise ImportError(message, name="onnx") from error
    ports, weights = onnx_files.ports_of(model.graph), []
    for graph in onnx_files.graphs_in(model.graph):
        attributes = (each for node in graph.node for each in node.attribute)
        for tensor in *graph.initializer, *(each.t for each in attributes if each.HasField("t")):
            is_large = math.prod(tensor.dims) > _MAX_INLINE
            if is_large or tensor.data_location == tensor.EXTERNAL:
                weights.append(_uploaded(link, path, tensor))
                tensor.data_location = tensor.EXTERNAL
                tensor.external_data.add(key=onnx_files.UPLOADED, value=str(len(weights) - 1))
        _clear(graph, "value_info", "doc_string", "metadata_props")
        for node in graph.node:  # Exporters leave stack traces here.
            _clear(node, "doc_string", "metadata_props")
    _clear(model, "doc_string", "metadata_props", "functions", "training_info")
    data = model.SerializeToString()
    checks.integer("the graph's bytes, without its weights,", len(data), 0, MAX_GRAPH_BYTES)
    sent, handle = (
        argument(link, "graph", np.frombuffer(data, np.uint8), "uint8"),
        link.new_handle(),
    )
    create = CreateModel(result=handle.id, graph=sent._operand(), dtype=DTYPES.number(dtype))
    create.weights.extend(each._id for each in weights)
    link.send(Command(create_model=create))
    return handle, *ports


def _uploaded(link: Link, path: Path, tensor: Any) -> Any:
    """It takes the data out of the message."""
    import onnx

    shape = checks.valid_shape(f"the shape of {tensor.name}", tuple(tensor.dims))
    dtype = onnx_files.dtype_of(tensor.name or "a constant", tensor.data_type)
    if tensor.data_location == tensor.EXTERNAL:
        read = onnx_files.ExternalData(path, tensor, checks.nbytes(shape, dtype)).read
        sent = upload_pieces(link, shape, dtype, lambda start, stop: memoryview(read(start, stop)))
    else:
        try:
            data = onnx.numpy_helper.to_array(tensor).reshape(-1).view(np.uint8).data
        except (TypeError, ValueError) as error:
            raise invalid(
                tensor.name or "a constant", f"damaged ({error})", "its values"
            ) from error
        sent = upload_pieces(link, shape, dtype, lambda start, stop: data[start:stop])
    _clear(tensor, *_DATA)
    return sent


def _clear(message: Any, *fields: str) -> None:
    for field in fields:
        message.ClearField(field)
