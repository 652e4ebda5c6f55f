"""What both ends of the wire agree on: constants, and how enums, settings and errors travel."""

import functools
from typing import Any, TypeVar

from google.protobuf.message import Message

from seqwire import errors
from seqwire._shared.checks import invalid, unsupported
from seqwire.v1 import (
    compute_pb2,
    ctc_pb2,
    error_pb2,
    matrix_member_pb2,
    optimizer_pb2,
    tensor_pb2,
    transcribe_pb2,
)

REVISION = 4
SERVICE = "seqwire.v1.Compute"
DEFAULT_ADDRESS = "localhost:50051"
TOKEN_PATTERN = r"[!-~]{16,}"
FULL_TRAILER = "seqwire-full"  # Of a refused call: "sessions" or "streams". Since revision 4.

MAX_MESSAGE_BYTES = 4 << 20  # gRPC's default, so that no client needs an option.
MAX_CHUNK_FRAMES = 65_536  # Of a stream, so that their labels fit one message.
MAX_UNANSWERED_CHUNKS = 16  # Of a stream. The server keeps so many responses, to send them again.
BATCH_BYTES = 256 << 10  # A request passes this by one command at most.
RESPONSE_BYTES = 512 << 10  # The same for replies. A long read's chunks exceed it, and go singly.
MAX_BATCH_COMMANDS = 100_000  # More than BATCH_BYTES can hold.
UPLOAD_WINDOW_BYTES = 16 << 20
READ_WINDOW_BYTES = 4 << 20  # Each of gRPC's threads may come to keep this much in its heap.

# The fields that lead to a chunk's bytes, from a request and from a response.
UPLOAD_PATH = (
    compute_pb2.SessionRequest.COMMANDS_FIELD_NUMBER,
    compute_pb2.Command.UPLOAD_CHUNK_FIELD_NUMBER,
    tensor_pb2.UploadChunk.DATA_FIELD_NUMBER,
)
READ_PATH = (
    compute_pb2.SessionResponse.REPLIES_FIELD_NUMBER,
    compute_pb2.Reply.READ_CHUNK_FIELD_NUMBER,
    tensor_pb2.ReadChunk.DATA_FIELD_NUMBER,
)

HEARTBEAT_SECONDS = 10.0  # A server says something so often on a resumable call. Since revision 4.

# Each end pings a silent peer, to notice one that vanished. A server drops a client that pings
# more often than it allows, so the two ends take their settings from this one place.
_PING_MS = 30_000
_KEEPALIVE = (
    ("grpc.keepalive_time_ms", _PING_MS),
    ("grpc.keepalive_timeout_ms", _PING_MS),
    ("grpc.http2.ping_timeout_ms", _PING_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_MS // 3),
)

_M = TypeVar("_M", bound=Message)
_S = TypeVar("_S")


def channel_options(window_bytes: int) -> list[tuple[str, int]]:
    """The window is what the peer may send ahead of our reading. Left to gRPC, it starts small
    and has no bound."""
    return [
        *_KEEPALIVE,
        ("grpc.http2.lookahead_bytes", window_bytes),
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.max_frame_size", MAX_MESSAGE_BYTES),
    ]


@functools.lru_cache(64)
def max_chunk_frames(width: int) -> int:
    """Of a stream that shares its call with others."""
    return min(max((1 << 20) // (4 * width), 1), MAX_CHUNK_FRAMES)


def chunk_bytes(total: int) -> int:
    """Short chunks reach the other side sooner, and long ones cost less for each byte. Equal
    ones keep both sides busy."""
    if total > 16 << 20:
        return 2 << 20
    count = -(-total >> 20) or 1
    return 64 * -(-total // (64 * count)) or 64


class Names:
    """Translates between an enum's numbers and its Python spelling: CELL_LSTM is "lstm"."""

    def __init__(self, descriptor: Any, default: str | None = None) -> None:
        prefix = descriptor.values[0].name.removesuffix("UNSPECIFIED")
        values = descriptor.values[1:]
        self._numbers = {value.name.removeprefix(prefix).lower(): value.number for value in values}
        self._names: dict[int, str] = {number: name for name, number in self._numbers.items()}
        if default is not None:
            self._names[0] = default

    def number(self, name: str) -> Any:
        return self._numbers[name]

    def name(self, number: int, argument: str) -> str:
        if number not in self._names:
            known = ", ".join(f"{value} ({name})" for name, value in self._numbers.items())
            raise (unsupported if number else invalid)(argument, number, f"one of {known}")
        return self._names[number]


DTYPES = Names(tensor_pb2.DataType.DESCRIPTOR, "float32")
SAMPLE_FORMATS = Names(transcribe_pb2.SampleFormat.DESCRIPTOR)
OPERATORS = Names(tensor_pb2.Operator.DESCRIPTOR)
REDUCTIONS = Names(ctc_pb2.Reduction.DESCRIPTOR, "none")
ALGORITHMS = Names(optimizer_pb2.Algorithm.DESCRIPTOR, "adam")
MEMBER_NAMES = Names(matrix_member_pb2.MatrixMember.DESCRIPTOR)
_CODES = Names(error_pb2.ErrorCode.DESCRIPTOR)

_ERRORS: dict[int, type[errors.SeqwireError]] = {
    error_pb2.ERROR_CODE_INVALID_ARGUMENT: errors.InvalidArgumentError,
    error_pb2.ERROR_CODE_NOT_FOUND: errors.InvalidArgumentError,
    error_pb2.ERROR_CODE_FAILED_PRECONDITION: errors.InvalidArgumentError,
    error_pb2.ERROR_CODE_RESOURCE_EXHAUSTED: errors.OutOfMemoryError,
    error_pb2.ERROR_CODE_UNIMPLEMENTED: errors.UnsupportedError,
}


def encode_settings(settings: Any, message: type[_M]) -> _M:
    """Turn a dataclass into the message that has the same fields."""
    enums = _enum_fields(message.DESCRIPTOR)
    values = {name: value for name, value in vars(settings).items() if value is not None}
    return message(**values | {n: enums[n].number(values[n]) for n in enums if n in values})


def decode_settings(message: Message, settings: type[_S]) -> _S:
    """The reverse. What the message leaves unset takes the dataclass's default."""
    enums = _enum_fields(message.DESCRIPTOR)
    values = {}
    for field in message.DESCRIPTOR.fields:
        name, value = field.name, getattr(message, field.name)
        if name in enums:
            if value:
                values[name] = enums[name].name(value, name)
        elif not field.has_presence or message.HasField(name):
            values[name] = value
    return settings(**values)


@functools.cache
def _enum_fields(descriptor: Any) -> dict[str, Names]:
    return {field.name: Names(field.enum_type) for field in descriptor.fields if field.enum_type}


def encode_error(error: errors.SeqwireError, operation: str) -> error_pb2.Error:
    return error_pb2.Error(
        code=_CODES.number(error.code.lower()),
        operation=error.operation or operation,
        argument=error.argument,
        got=error.got,
        expected=error.expected,
        message=error.message,
    )


def decode_error(error: error_pb2.Error) -> errors.SeqwireError:
    return _ERRORS.get(error.code, errors.SeqwireError)(
        error.message,
        code=_CODES.name(error.code, "code").upper() if error.code in _ERRORS else None,
        operation=error.operation,
        argument=error.argument,
        got=error.got,
        expected=error.expected,
    )
