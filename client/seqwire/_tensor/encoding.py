"""Calls and reads as the bytes of their messages.

Building messages takes the protobuf library longer than all else in a call. So what stands before
a handle, a number or a literal's data is encoded once, and each call joins those bytes to its own.
"""

import functools
import struct
from collections.abc import Sequence
from typing import Any

from seqwire._shared.checks import Shape, nbytes
from seqwire._shared.framing import header, integer_tag, opening, varint
from seqwire._shared.layout import Layout
from seqwire._shared.operations import Operation
from seqwire._shared.operations.parameters import ATTRIBUTES, Number, Parameter
from seqwire._shared.operations.table import Arguments
from seqwire._shared.wire import DTYPES
from seqwire._tensor.host import HostArray
from seqwire._tensor.references import Held, Resident, StructuredMatrix, encoded_view
from seqwire._tensor.uploads import operands
from seqwire.v1 import call_pb2 as pb
from seqwire.v1.compute_pb2 import Command
from seqwire.v1.tensor_pb2 import Literal, Operand, Read

_ARGUMENTS, _TENSOR = pb.Call.ARGUMENTS_FIELD_NUMBER, pb.Argument.TENSOR_FIELD_NUMBER
_LITERAL_PATH = _ARGUMENTS, _TENSOR, Operand.LITERAL_FIELD_NUMBER, Literal.DATA_FIELD_NUMBER
_READ_PATH = Command.READ_FIELD_NUMBER, Read.SOURCE_FIELD_NUMBER
_DOUBLE = struct.Struct("<d")
_LEFT_OUT = b"", b""


def encode(operation: Operation, arguments: Arguments) -> list[bytes]:
    """A `Call` without its results, in pieces: the operation's name, and a pair for each argument,
    or for each tensor of a list.

    The second of a pair is the handle of a tensor or an object, and otherwise empty. Both are
    empty for an argument that has its default.
    """
    start, encoders = _encoders(operation)
    pieces = [start]
    for name, value in arguments.items():
        encoder = encoders[name]
        pieces += _LEFT_OUT if value is encoder.default else encoder.encode(value)
    return pieces


class _Encoder:
    """Gives the pieces for one parameter of an operation."""

    def __init__(self, name: str, parameter: Parameter) -> None:
        self.name, self.parameter, self.default = name, parameter, parameter.default

    def encode(self, value: Any) -> Sequence[bytes]:
        if isinstance(value, Resident):
            handle = (value._handle or value._held()).encoded
            return _before_tensor(self.name, value._layout, len(handle)), handle
        if type(value) is HostArray:
            return _before_data(self.name, value.shape, value.dtype) + value.values.tobytes(), b""
        if type(value) is Number:
            return _number(self.name, value.array), b""
        return _argument(self.name, self.parameter.kind, value), b""


class _ListEncoder(_Encoder):
    def encode(self, value: list[Resident]) -> list[bytes]:
        pieces: list[bytes] = []
        for each in value:
            before, handle = _before_handle(each._layout), each._held().encoded
            start = header(pb.Operands.OPERANDS_FIELD_NUMBER, len(before) + len(handle))
            pieces += start + before, handle
        path = _ARGUMENTS, pb.Argument.TENSORS_FIELD_NUMBER
        return [opening(path, (b"", _name(self.name)), sum(map(len, pieces))), b"", *pieces]


class _ObjectEncoder(_Encoder):
    def encode(self, value: Held) -> tuple[bytes, bytes]:
        handle = value.handle.encoded
        return _before_integer(self.name, pb.Argument.OBJECT_FIELD_NUMBER, len(handle)), handle


class _AttributeEncoder(_Encoder):
    """It checks a value too, unless that is the very object that it had last."""

    def __init__(self, name: str, parameter: Parameter) -> None:
        super().__init__(name, parameter)
        self._last: tuple[object, tuple[bytes, bytes]] = object(), _LEFT_OUT

    def encode(self, value: Any) -> tuple[bytes, bytes]:
        last, pieces = self._last
        if value is not last:
            plain = self.parameter.attribute(self.name, value)  # Immutable, as `value` may not be.
            pieces = self._encoded(plain), b""
            self._last = plain, pieces
        return pieces

    def _encoded(self, value: Any) -> bytes:
        match kind := self.parameter.kind:
            case "real" if value == self.default != 0:
                return b""
            case "real" | "integer":
                return _number(self.name, value)
        return _attribute(self.name, kind, value)


@functools.cache
def _encoders(operation: Operation) -> tuple[bytes, dict[str, _Encoder]]:
    """Its encoded name, and an encoder for each parameter."""
    kinds: dict[str, type[_Encoder]] = {"object": _ObjectEncoder, "tensors": _ListEncoder}
    kinds |= dict.fromkeys(ATTRIBUTES, _AttributeEncoder)
    encoders = {
        name: kinds.get(parameter.kind, _Encoder)(name, parameter)
        for name, parameter in operation.parameters.items()
    }
    return pb.Call(operation=operation.name).SerializeToString(), encoders


def _number(name: str, value: float) -> bytes:
    if not isinstance(value, int):
        return _before_real(name) + _DOUBLE.pack(value)
    zigzag = varint(value << 1 ^ value >> 63)
    return _before_integer(name, pb.Argument.INTEGER_FIELD_NUMBER, len(zigzag)) + zigzag


def _argument(name: str, kind: str, value: Any) -> bytes:
    match kind:
        case "integers":
            value = {"values": value}
        case "texts":
            value = value.message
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
def _name(name: str) -> bytes:
    return pb.Argument(name=name).SerializeToString()


@functools.cache
def _before_integer(name: str, field: int, varint_bytes: int) -> bytes:
    before = _name(name) + integer_tag(field)
    return header(_ARGUMENTS, len(before) + varint_bytes) + before


@functools.cache
def _before_real(name: str) -> bytes:
    argument = _name(name) + pb.Argument(real=0).SerializeToString()
    return header(_ARGUMENTS, len(argument)) + argument[: -_DOUBLE.size]


@functools.lru_cache(1024)
def _before_tensor(name: str, layout: Layout | None, handle_bytes: int) -> bytes:
    before = _before_handle(layout)
    return opening((_ARGUMENTS, _TENSOR), (b"", _name(name)), len(before) + handle_bytes) + before


@functools.lru_cache(1024)
def before_read(layout: Layout | None, handle_bytes: int) -> bytes:
    """All of a command that reads a tensor, but for its handle."""
    before = _before_handle(layout)
    return opening(_READ_PATH, (b"", b""), len(before) + handle_bytes) + before


def _before_handle(layout: Layout | None) -> bytes:
    return (encoded_view(layout) if layout else b"") + integer_tag(Operand.HANDLE_FIELD_NUMBER)


@functools.lru_cache(4096)
def _before_data(name: str, shape: Shape, dtype: str) -> bytes:
    described = Literal(dtype=DTYPES.number(dtype), shape=shape).SerializeToString()
    return opening(_LITERAL_PATH, (b"", _name(name), b"", described), nbytes(shape, dtype))
