"""A device's arrays, transfers and graphs."""

import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import ITEM_BYTES, Shape, nbytes
from seqwire._shared.layout import Layout
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Primitives

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ITEM_BYTES
}


def wide_dtype(array: Array) -> str:
    """The type in which a floating array is summed."""
    return "float64" if array.itemsize == 8 else "float32"


def as_rows(shape: Shape) -> tuple[int, int]:
    """The number of vectors along the last axis, and their length."""
    return (math.prod(shape[:-1]), shape[-1]) if shape else (1, 1)


class Pending(Protocol):
    """Bytes on their way from the device. Any thread may take them, once they are done."""

    def done(self) -> bool: ...
    def result(self) -> bytes | memoryview: ...


class Replay(NamedTuple):
    """Captured work, with the memory that it needs and what keeps that."""

    run: Callable[[], None]
    size_bytes: int = 0
    kept: object = None


class Arrays(ABC):
    """One device. Calls come from one thread and take effect in order, maybe after they return."""

    name: str
    device: str
    memory_bytes: int
    default_share = 1.0  # Of that, for sessions, unless the operator chooses.
    xp: Any  # numpy or cupy, for arithmetic that both spell alike.
    primitives: Primitives
    segment_bytes: int  # What it moves in a few milliseconds.
    has_graphs = False  # Whether it has `capture_in`.

    @property
    def is_capturing(self) -> bool:
        """Whether work goes into a graph, and does not run."""
        return False

    # Arrays

    def empty(self, shape: Shape, dtype: str) -> Array:
        """The memory may hold another session's data: write all of it before a client can read."""
        return self.xp.empty(shape, NUMPY_DTYPES[dtype])

    def zeros(self, shape: Shape, dtype: str) -> Array:
        return self.xp.zeros(shape, NUMPY_DTYPES[dtype])

    def convert(self, array: Array, dtype: str) -> Array:
        """The array as `dtype`: itself, if it is."""
        return array if array.dtype == NUMPY_DTYPES[dtype] else array.astype(NUMPY_DTYPES[dtype])

    def dense(self, array: Array, dtype: str, *, copy: bool = False) -> Array:
        """The array as `dtype` and in row-major order: itself, if it is and `copy` allows."""
        if not copy and array.dtype == NUMPY_DTYPES[dtype] and array.flags.c_contiguous:
            return array
        return array.astype(NUMPY_DTYPES[dtype], order="C")

    def reinterpret(self, buffer: Array, shape: Shape, dtype: str) -> Array:
        """A dense array on the first of some bytes."""
        return buffer[: nbytes(shape, dtype)].view(NUMPY_DTYPES[dtype]).reshape(shape)

    def first(self, array: Array, shape: Shape) -> Array:
        """The first elements of a dense array, in that shape."""
        return array.reshape(-1)[: math.prod(shape)].reshape(shape)

    def copy_to_first(self, array: Array, source: Array) -> None:
        """Copy to the first elements of a dense array of the same type."""
        self.xp.copyto(self.first(array, source.shape), source)

    def is_aligned(self, array: Array) -> bool:
        """Whether a product treats it as it would a new array."""
        return True

    def bucket(self, rows: int) -> int:
        """The rows that training computes with in place of so many, so that batches of nearly one
        size share a graph. A product's rounding depends on its shape, so this holds without a
        graph too."""
        return rows

    def empty_rows(self, rows: int, capacity: int, width: int, dtype: str) -> Array:
        """[capacity, width], with zeros after the first `rows`."""
        array = self.empty((capacity, width), dtype)
        array[rows:] = 0
        return array

    @abstractmethod
    def view(self, array: Array, layout: Layout) -> Array:
        """A view of a dense array, whose bounds the layout stays within."""

    @abstractmethod
    def release_cache(self) -> None:
        """Give memory that no array uses back to the system."""

    @abstractmethod
    def meter(self, pay: Callable[[int], object]) -> None:
        """From now on, call `pay` with the size of each allocation that can be seen, before it is
        made. That may raise; what it returns is kept for as long as the memory."""

    @abstractmethod
    def when_full(self, reclaim: Callable[[], bool]) -> None:
        """From now on, try an allocation that fails again for as long as `reclaim` frees memory."""

    @abstractmethod
    def compile_beside(self, other_work: Callable[[Future[Any]], None]) -> None:
        """From now on, call `other_work` in the midst of any call that waits for a compiler. It
        need not wait for the future."""

    def set_aside(self) -> contextlib.AbstractContextManager[None]:
        """Within this, other work may use the backend in the midst of a call."""
        return contextlib.nullcontext()

    @abstractmethod
    def check(self) -> None:
        """Raise SessionLostError if the device has failed for good. This does not wait for it."""

    # Transfers

    @abstractmethod
    def from_host(self, values: NDArray[Any]) -> Array:
        """Dense values on the device. Neither they nor the result may be written to afterwards."""

    @abstractmethod
    def write(self, array: Array, offset_bytes: int, data: bytes | memoryview) -> None:
        """Fill in the next bytes of a new, dense array. None need be there before the last."""

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]:
        """Wait for the values, and copy them."""

    @abstractmethod
    def download(self, array: Array, offset_bytes: int, size_bytes: int) -> Pending:
        """Start to copy some of a dense array's present bytes."""

    @abstractmethod
    def fence(self) -> Pending:
        """No bytes, which arrive when all earlier work is done."""

    # Replaying and timing

    def capture(self, work: Callable[[], None]) -> Replay:
        """Change no array yet, but return what does that work each time it runs.

        `work` may be called just once, now. So it waits for no value, does the same every time,
        and uses only `xp`'s elementwise functions, `primitives` and constants from the host.
        """
        return Replay(work)

    def capture_in(
        self, memory: Array, parts: Sequence[Callable[[], None]]
    ) -> tuple[list[Callable[[], None]], int]:
        """Capture each part as a graph, with all that they allocate placed in some bytes of memory.

        Return what runs each, and the bytes that they need. If `memory` has fewer, none may run.
        The parts are as in `capture`, but take no constants from the host.
        """
        raise NotImplementedError

    def mark(self, spent: Any = None) -> Any:
        """The moment at which the device has done all earlier work. It may reuse a `spent` one."""
        return time.thread_time()  # What other processes take of a CPU is nobody's work.

    def has_reached(self, mark: Any) -> bool:
        """Any thread may ask. This does not wait."""
        return True

    def seconds_between(self, start: Any, end: Any) -> float:
        """Wait for two marks."""
        return float(end - start)
