"""Arrays in the client's memory, on their way to and from the wire."""

import copy
import functools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import FLOATS, ITEM_BYTES, NUMBERS, Shape, invalid, valid_shape
from seqwire._shared.wire import DTYPES
from seqwire._tensor.foreign import as_array, bfloat16_bits
from seqwire.errors import SeqwireError
from seqwire.v1.compute_pb2 import Reply
from seqwire.v1.tensor_pb2 import Operand

_HELPED_BYTES = 16 << 20
_PLAIN = frozenset([np.ndarray, list, tuple, float, int])  # NumPy takes these as they are.

# NumPy has no bfloat16, which is the upper half of a float32.
_WIRE = {name: np.dtype(name.replace("bfloat", "uint")).newbyteorder("<") for name in ITEM_BYTES}
# The names of the arrays' types that need no conversion.
WIRE_NAMES = {np.dtype(n): n for n in NUMBERS if n != "bfloat16" and np.dtype(n) == _WIRE[n]}


class HostArray:
    """An array-like as the wire has it: of one of seqwire's types, little-endian and dense.

    Args:
        dtype: the type to convert to. None keeps the array's own, or takes the nearest;
            "float" does so among the floating types.
    """

    __slots__ = ("dtype", "shape", "values")

    def __init__(self, name: str, value: object, dtype: str | None) -> None:
        if type(value) is np.ndarray and dtype and WIRE_NAMES.get(value.dtype) == dtype:
            self.shape: Shape = valid_shape(name + ".shape", value.shape)
            self.dtype: str = dtype
            self.values: NDArray[Any] = np.asarray(value, order="C")
            return
        bits = bfloat16_bits(value) if dtype in (None, "float", "bfloat16") else None
        array = numeric(name, value if bits is None else bits)
        self.shape = valid_shape(f"{name}.shape", array.shape)
        if bits is not None:
            dtype = "bfloat16"
        elif dtype is None or dtype == "float":
            own = _nearest_dtype(array.dtype)
            dtype = own if dtype is None or own in FLOATS else "float32"
        self.dtype = dtype
        self.values = (
            _convert(name, array, dtype) if bits is None else np.asarray(array, "<u2", order="C")
        )

    @property
    def bytes(self) -> NDArray[np.uint8]:
        return self.values.reshape(-1).view(np.uint8)

    def piece(self, start: int, stop: int) -> "HostArray":
        """Some of its elements, flat."""
        piece = copy.copy(self)
        piece.values = self.values.reshape(-1)[start:stop]
        piece.shape = piece.values.shape
        return piece

    def _operand(self) -> Operand:
        literal = (operand := Operand()).literal
        literal.dtype, literal.data = DTYPES.number(self.dtype), self.values.tobytes()
        literal.shape.extend(self.shape)
        return operand


class Download:
    """Collects the chunks of a read into a new, writable array."""

    __slots__ = ("_array", "_copying", "_dtype", "_helper", "_shape")

    def __init__(self, shape: Shape, dtype: str) -> None:
        self._shape, self._dtype = shape, dtype
        self._array = np.empty(shape, _WIRE[dtype])
        # A new array's pages are slow to fill. A helper does it while the next chunk comes in.
        # Reads run at 1.30 GB/s with it, and 1.16 without.
        self._helper = ThreadPoolExecutor(1) if self._array.nbytes > _HELPED_BYTES else None
        self._copying: Future[None] | None = None

    def __call__(self, reply: Reply, tail: memoryview | None = None) -> NDArray[Any] | None:
        chunk, array = reply.read_chunk, self._array
        data, start, last = tail or chunk.data, chunk.offset_bytes, chunk.last
        if last and not start:
            array[...] = np.ndarray(self._shape, array.dtype, data)
            return self._finish()
        source = np.frombuffer(data, np.uint8)
        place = array.reshape(-1).view(np.uint8)[start : start + len(data)]
        if self._copying is not None:
            self._copying.result()
        if self._helper is not None and not last:
            self._copying = self._helper.submit(np.copyto, place, source)
            return None
        place[:] = source
        return self._finish() if last else None

    def _finish(self) -> NDArray[Any]:
        self._helper = None  # Which ends its thread.
        if self._dtype != "bfloat16":
            return self._array.astype(self._dtype, copy=False)
        bits = self._array.astype(np.uint32)
        bits <<= np.uint32(16)
        return bits.view(np.float32)


def numeric(name: str, value: Any) -> NDArray[Any]:
    """Read an array-like of real numbers."""
    try:
        if type(value) in _PLAIN:
            array = np.asarray(value)
        else:
            array = as_array(name, list(value) if isinstance(value, Iterator) else value)
    except SeqwireError:  # It is on a device, or a tensor within it met an earlier failure.
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise invalid(name, f"no array ({error})", "a rectangular array of numbers") from error
    if array.dtype.kind in "biuf" or array.dtype.name == "bfloat16":
        return array
    if array.dtype == object and not array.ndim and hasattr(value, "shape"):
        expected = "a dense array. Session.tensor makes one of what Session.sparse and its kin give"
        raise invalid(name, f"a {type(value).__name__}", expected)
    raise invalid(f"{name}.dtype", array.dtype, "real numbers")


@functools.lru_cache(64)  # NumPy takes microseconds to spell a type's name.
def _nearest_dtype(dtype: np.dtype[Any]) -> str:
    if dtype.name in NUMBERS:
        return dtype.name
    if dtype.kind == "f":
        return "float64"
    return "int32" if dtype.itemsize < 4 else "int64"


def _convert(name: str, array: NDArray[Any], dtype: str) -> NDArray[Any]:
    if array.dtype == _WIRE[dtype] and dtype != "bfloat16":
        return np.asarray(array, order="C")
    with np.errstate(all="ignore"):
        if dtype == "bfloat16":
            return _round_to_bfloat16(np.ascontiguousarray(array, np.float32))
        converted = array.astype(_WIRE[dtype], order="C")
    if dtype not in FLOATS and (changed := converted != array).any():
        place = np.unravel_index(changed.argmax(), changed.shape)
        where = "".join(f"[{index}]" for index in place)
        raise invalid(name + where, array[place], f"a whole number that fits {dtype}")
    return converted


def _round_to_bfloat16(array: NDArray[np.float32]) -> NDArray[Any]:
    bits = array.view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(array), 0x7FC0, nearest_even).astype(_WIRE["bfloat16"])
