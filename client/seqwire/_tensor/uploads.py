"""Host arrays on their way to the server: as tensors, or inside a command."""

from collections.abc import Callable
from typing import Any, TypeAlias

from seqwire._link import Link
from seqwire._shared import checks
from seqwire._shared.checks import Shape, invalid
from seqwire._shared.framing import BULK_BYTES, opening
from seqwire._shared.wire import DTYPES, UPLOAD_PATH, chunk_bytes
from seqwire._tensor.host import HostArray, numeric
from seqwire._tensor.references import Resident, new_tensor
from seqwire.v1 import tensor_pb2 as pb
from seqwire.v1.compute_pb2 import Command

# A smaller array travels inside its command, where the server can check it without waiting
# for the device.
MAX_LITERAL_BYTES = 256 << 10

Argument: TypeAlias = Resident | HostArray


def upload(link: Link, array: HostArray) -> Any:
    data = array.bytes.data
    return upload_pieces(link, array.shape, array.dtype, lambda start, stop: data[start:stop])


def upload_pieces(
    link: Link, shape: Shape, dtype: str, cut: Callable[[int, int], memoryview]
) -> Any:
    """`cut` gives the tensor's bytes from one offset to before another."""
    tensor, total = new_tensor(link, shape, dtype), checks.nbytes(shape, dtype)
    start = pb.Upload(result=tensor._id, dtype=DTYPES.number(dtype), shape=shape)
    if total < BULK_BYTES:
        start.data, total = bytes(cut(0, total)), 0
    link.send(Command(upload=start))
    step = chunk_bytes(total)
    for offset in range(0, total, step):
        piece = cut(offset, min(offset + step, total))
        chunk = pb.UploadChunk(handle=tensor._id, offset_bytes=offset).SerializeToString()
        link.send_encoded(opening(UPLOAD_PATH[1:], (b"", chunk), len(piece)), piece)
    return tensor


def resident(link: Link, name: str, value: object, dtype: str | None) -> Any:
    """Take a tensor of this session as it is, and upload an array-like as `dtype`."""
    if not isinstance(value, Resident):
        return upload(link, HostArray(name, value, dtype))
    if value._held(name).link is not link:
        raise invalid(name, "a tensor of another session", "one of this session", "NOT_FOUND")
    return value


def argument(link: Link, name: str, value: object, dtype: str | None) -> Any:
    """As `resident`, but a small array waits to travel in the command. Keep the result until
    the command is sent: an upload is freed when it goes."""
    if isinstance(value, Resident):
        return resident(link, name, value, dtype)
    return dispatched(
        link, value if isinstance(value, HostArray) else HostArray(name, value, dtype)
    )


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
