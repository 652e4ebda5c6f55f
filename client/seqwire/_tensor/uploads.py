"""Host arrays on their way to the server: as tensors, or inside a command."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from seqwire._link import Link
from seqwire._shared import checks
from seqwire._shared.checks import Shape, invalid
from seqwire._shared.framing import BULK_BYTES, header, integer_tag, varint
from seqwire._shared.wire import DTYPES, UPLOAD_PATH, chunk_bytes
from seqwire._tensor.host import HostArray, numeric
from seqwire._tensor.references import Resident, new_tensor
from seqwire.v1 import tensor_pb2 as pb
from seqwire.v1.compute_pb2 import Command

# A smaller array travels inside its command, where the server can check it without waiting
# for the device.
MAX_LITERAL_BYTES = 256 << 10

Argument: TypeAlias = Resident | HostArray

_, _CHUNK, _DATA = UPLOAD_PATH
_RESULT = integer_tag(pb.Upload.RESULT_FIELD_NUMBER)
_HANDLE = integer_tag(pb.UploadChunk.HANDLE_FIELD_NUMBER)
_OFFSET = integer_tag(pb.UploadChunk.OFFSET_BYTES_FIELD_NUMBER)


def upload(link: Link, array: HostArray) -> Any:
    data = array.bytes.data
    return upload_pieces(link, array.shape, array.dtype, lambda start, stop: data[start:stop])


def upload_pieces(
    link: Link, shape: Shape, dtype: str, cut: Callable[[int, int], memoryview]
) -> Any:
    """`cut` gives the tensor's bytes from one offset to before another."""
    tensor, total = new_tensor(link, shape, dtype), checks.nbytes(shape, dtype)
    handle, sizes = tensor._handle.encoded, b"".join(map(varint, shape))
    start = _before_sizes(dtype, len(sizes)) + sizes + _RESULT + handle
    if total < BULK_BYTES:
        start, total = start + header(pb.Upload.DATA_FIELD_NUMBER, total) + cut(0, total), 0
    link.send_encoded(header(Command.UPLOAD_FIELD_NUMBER, len(start)) + start)
    step = chunk_bytes(total)
    for offset in range(0, total, step):
        piece = cut(offset, min(offset + step, total))
        chunk = _HANDLE + handle + _OFFSET + varint(offset) + header(_DATA, len(piece))
        link.send_encoded(header(_CHUNK, len(chunk) + len(piece)) + chunk, piece)
    return tensor


@functools.cache
def _before_sizes(dtype: str, size_bytes: int) -> bytes:
    described = pb.Upload(dtype=DTYPES.number(dtype)).SerializeToString()
    return described + header(pb.Upload.SHAPE_FIELD_NUMBER, size_bytes)


def resident(link: Link, name: str, value: object, dtype: str | None) -> Any:
    """Take a tensor of this session as it is, and upload an array-like as `dtype`."""
    if not isinstance(value, Resident):
        return upload(link, HostArray(name, value, dtype))
    if (value._handle or value._held(name)).link is not link:
        raise invalid(name, "a tensor of another session", "one of this session", "NOT_FOUND")
    return value


def argument(link: Link, name: str, value: object, dtype: str | None) -> Any:
    """As `resident`, but a small array waits to travel in the command. Keep the result until
    the command is sent: an upload is freed when it goes."""
    if isinstance(value, Resident):
        return resident(link, name, value, dtype)
    array = value if isinstance(value, HostArray) else HostArray(name, value, dtype)
    return dispatched(link, array)


def dispatched(link: Link, array: HostArray) -> Any:
    return array if array.values.nbytes <= MAX_LITERAL_BYTES else upload(link, array)


def optional(link: Link, name: str, value: object, dtype: str) -> Argument | None:
    return None if value is None else argument(link, name, value, dtype)


def operands(**arguments: Argument | None) -> dict[str, Any]:
    """The fields of a command for those of its arguments that were given."""
    return {name: value._operand() for name, value in arguments.items() if value is not None}


def integers(link: Link, name: str, value: object, *empty_shape: int) -> Any:
    """Indexes, as wide as they come. An empty list has no axes of its own, and takes those."""
    if isinstance(value, Resident):
        return resident(link, name, value, None)
    array = numeric(name, value)
    if array.dtype == bool:
        raise invalid(f"{name}.dtype", "bool", "positions, and not a mask")
    if array.shape == (0,):
        array = array.reshape(0, *empty_shape)
    return argument(link, name, array, "int32" if array.dtype == "int32" else "int64")
