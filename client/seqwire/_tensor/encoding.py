"""A call's prepared arguments as the bytes of its message.

Building messages takes the protobuf library longer than all else in a call. So it encodes what
stands before a handle or a literal's data once, and each call joins those bytes to its own.
"""

import functools
from typing import Any

from seqwire._shared.checks import Shape, nbytes
from seqwire._shared.framing import header, integer_tag, opening
from seqwire._shared.layout import Layout
from seqwire._shared.operations import Operation
from seqwire._shared.operations.table import Arguments
from seqwire._shared.wire import DTYPES
from seqwire._tensor.host import HostArray
from seqwire._tensor.references import Resident, StructuredMatrix, encoded_view
from seqwire._tensor.uploads import operands
from seqwire.v1 import call_pb2 as pb
from seqwire.v1.tensor_pb2 import Literal, Operand

_ARGUMENTS, _TENSOR = pb.Call.ARGUMENTS_FIELD_NUMBER, pb.Argument.TENSOR_FIELD_NUMBER
_LITERAL_PATH = _ARGUMENTS, _TENSOR, Operand.LITERAL_FIELD_NUMBER, Literal.DATA_FIELD_NUMBER


def encode(operation: Operation, arguments: Arguments) -> list[bytes]:
    """A `Call` without its results, in pieces: the operation's name, and two for each argument.

    The second of those is the handle of a tensor or an object, and otherwise empty. Both are
    empty for an argument that has its default.
    """
    pieces, parameters = [_operation(operation.name)], operation.parameters
    for name, value in arguments.items():
        parameter = parameters[name]
        if value is (default := parameter.default):
            pieces += b"", b""
        elif (kind := parameter.kind) == "object":
            handle = value.handle.encoded
            pieces += _before_object(name, len(handle)), handle
        elif isinstance(value, Resident):
            handle = value._held().encoded
            pieces += _before_tensor(name, value._layout, len(handle)), handle
        elif type(value) is HostArray:
            pieces += _before_data(name, value.shape, value.dtype) + value.values.tobytes(), b""
        elif kind in ("flag", "text", "integer"):
            pieces += _attribute(name, kind, value), b""
        elif kind == "real" and value == default != 0:
            pieces += b"", b""
        else:
            pieces += _argument(name, kind, value), b""
    return pieces


def _argument(name: str, kind: str, value: Any) -> bytes:
    match kind:
        case "integers":
            value = {"values": value}
        case "texts":
            value = value.message
        case "tensors":
            value = {"operands": [each._operand() for each in value]}
        case "elements":
            kind, value = "element_tensors", operands(**value._asdict())
        case "references":
            matrices = [matrix._operand() for matrix in value.matrices]
            value = {"matrices": matrices, "places": value.places._operand()}
        case _ if isinstance(value, StructuredMatrix):
            kind = "structured"
            value = {"handle": value._handle.id, "transposed": value._transposed}
    encoded = pb.Argument(name=name, **{kind: value}).SerializeToString()
    return header(_ARGUMENTS, len(encoded)) + encoded


_attribute = functools.lru_cache(1024)(_argument)


@functools.cache
def _operation(name: str) -> bytes:
    return pb.Call(operation=name).SerializeToString()


@functools.cache
def _name(name: str) -> bytes:
    return pb.Argument(name=name).SerializeToString()


@functools.cache
def _before_object(name: str, handle_bytes: int) -> bytes:
    before = _name(name) + integer_tag(pb.Argument.OBJECT_FIELD_NUMBER)
    return header(_ARGUMENTS, len(before) + handle_bytes) + before


@functools.lru_cache(1024)
def _before_tensor(name: str, layout: Layout | None, handle_bytes: int) -> bytes:
    before = (encoded_view(layout) if layout else b"") + integer_tag(Operand.HANDLE_FIELD_NUMBER)
    return opening((_ARGUMENTS, _TENSOR), (b"", _name(name)), len(before) + handle_bytes) + before


@functools.lru_cache(4096)
def _before_data(name: str, shape: Shape, dtype: str) -> bytes:
    described = Literal(dtype=DTYPES.number(dtype), shape=shape).SerializeToString()
    return opening(_LITERAL_PATH, (b"", _name(name), b"", described), nbytes(shape, dtype))
