"""Protobuf's wire format by hand, for the two things at which the library is slow.

One is joining messages that are already encoded. The other is a tensor's bytes, which the library
copies twice on the way in and twice on the way out. All that is written here is plain protobuf.
"""

import functools
from collections.abc import Sequence

# Tensor data this long is worth keeping out of the library's hands.
BULK_BYTES = 64 << 10

_VARINT, _SIZED = 0, 2  # Wire types.
_MAX_FIELDS = 256  # Past so many, the library's copies cost less than our walk.
_BYTES = [value.to_bytes() for value in range(256)]


def varint(value: int) -> bytes:
    return _BYTES[value] if value < 0x80 else _BYTES[value & 0x7F | 0x80] + _upper(value >> 7)


_upper = functools.lru_cache(1024)(varint)  # Consecutive handles and ids share these bytes.


def integer_tag(field: int) -> bytes:
    """What stands before the varint of an integer field."""
    return varint(field << 3 | _VARINT)


@functools.lru_cache(1024)
def header(field: int, size: int) -> bytes:
    """What stands before a message or bytes of that size."""
    return varint(field << 3 | _SIZED) + varint(size)


def opening(path: Sequence[int], others: Sequence[bytes], size: int) -> bytes:
    """All of a message but its last `size` bytes, which are the value of a nested field.

    Args:
        path: the numbers of the fields that lead to it, from the outermost in.
        others: for each message along that path, its other fields, encoded.
    """
    encoded = b""
    for field, before in zip(reversed(path), reversed(others), strict=True):
        encoded = before + header(field, len(encoded) + size) + encoded
    return encoded


def detach(message: bytes, path: Sequence[int]) -> tuple[bytes, memoryview | None]:
    """Cut the value of a nested field off a long message that ends with it, without a copy.

    Returns the message with that field empty, and the value. Any other message, well-formed or
    not, comes back whole, with None.
    """
    if len(message) < BULK_BYTES:
        return message, None
    others, position = [], 0
    for field in path:
        if (found := _last_field(message, position, field)) is None:
            return message, None
        others.append(message[position : found[0]])
        position = found[1]
    return opening(path, others, 0), memoryview(message)[position:]


def _last_field(message: bytes, position: int, field: int) -> tuple[int, int] | None:
    """Where the last field from `position` on begins, and its value, if it is `field`."""
    for _ in range(_MAX_FIELDS):
        start = position
        tag, position = _read_varint(message, position)
        value, position = _read_varint(message, position)
        if position + value == len(message) and message[start:position] == header(field, value):
            return start, position
        if tag & 7 == _SIZED:
            position += value
        if tag & 7 not in (_VARINT, _SIZED) or position >= len(message):
            break
    return None


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    """A varint and the position after it, which for a broken one is past the end."""
    if position < len(message) and (byte := message[position]) < 0x80:
        return byte, position + 1
    value = 0
    for index, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    return 0, len(message) + 1
