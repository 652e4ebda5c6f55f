"""Copies between host and device, through pinned memory, that do not wait for the device."""

import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire_server.backends.interface import Array

DIRECT_BYTES = 64 << 10  # The driver queues this much with the work, from any memory, at once.
STAGE_BYTES = 1 << 20
STAGES = 32  # Uploads wait once they are this far ahead of the device.

# In a long upload, gRPC's own copies keep the server's thread busy, so a helper fills the stages.
# Uploads run at 1.51 GB/s with it, and 1.28 without.
UNHELPED_BYTES = 4 << 20  # The end of an upload, and so all of a short one.
MAX_FILLING = 4  # Stages, beyond those of one message.


class _Stage:
    """A buffer on each side of the bus, and the place of its bytes in their array."""

    def __init__(self) -> None:
        self.pinned = cupy.cuda.alloc_pinned_memory(STAGE_BYTES)
        self.bytes = np.frombuffer(self.pinned, np.uint8, STAGE_BYTES)
        self.landing = cupy.cuda.MemoryPointer(cupy.cuda.Memory(STAGE_BYTES), 0)
        self.landed = cupy.cuda.Event(disable_timing=True)
        self.emptied = cupy.cuda.Event(disable_timing=True)
        self.offset_bytes = self.size_bytes = 0

    def fill(self, offset_bytes: int, piece: NDArray[np.uint8]) -> None:
        self.offset_bytes, self.size_bytes = offset_bytes, len(piece)
        self.bytes[: len(piece)] = piece


class _Filling(NamedTuple):
    """A stage that the helper fills. It does not keep an abandoned upload alive."""

    stage: _Stage
    array: Callable[[], Array]
    filled: Future[None]


class Uploads:
    """Bytes cross the bus on a stream of their own, while earlier work computes.

    They land in a stage, since that work may still be using the memory that the pool has just
    given to their target. The computing stream moves them on when it gets there.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._bus = cupy.cuda.Stream(non_blocking=True)
        self._idle = [_Stage() for _ in range(STAGES)]
        self._filling: deque[_Filling] = deque()
        self._busy: deque[_Stage] = deque()
        self._helper = ThreadPoolExecutor(1, "seqwire-uploads")

    def start(self, array: Array, offset_bytes: int, data: NDArray[np.uint8]) -> None:
        """See `Backend.write`."""
        helped = array.nbytes - offset_bytes - len(data) > UNHELPED_BYTES
        if array.nbytes > UNHELPED_BYTES:  # Near its end, nothing of it may stay behind.
            self._catch_up(MAX_FILLING if helped else 0)
        if 0 < len(data) <= DIRECT_BYTES:
            target = array.data + offset_bytes
            target.copy_from_host_async(data.ctypes.data, len(data), self._stream)
            return
        for start in range(0, len(data), STAGE_BYTES):
            stage, piece = self._take_stage(), data[start : start + STAGE_BYTES]
            if helped:
                filled = self._helper.submit(stage.fill, offset_bytes + start, piece)
                self._filling.append(_Filling(stage, weakref.ref(array), filled))
            else:
                stage.fill(offset_bytes + start, piece)
                self._send(stage, array)

    def _catch_up(self, most: int) -> None:
        """Send what the helper has filled, and wait until it has at most so many stages left."""
        while self._filling and (len(self._filling) > most or self._filling[0].filled.done()):
            stage, reference, filled = self._filling.popleft()
            filled.result()
            if (array := reference()) is None:
                self._idle.append(stage)
            else:
                self._send(stage, array)

    def _send(self, stage: _Stage, array: Array) -> None:
        self._busy.append(stage)
        stage.landing.copy_from_host_async(stage.pinned.ptr, stage.size_bytes, self._bus)
        stage.landed.record(self._bus)
        self._stream.wait_event(stage.landed)
        target = array.data + stage.offset_bytes
        target.copy_from_device_async(stage.landing, stage.size_bytes, self._stream)
        stage.emptied.record(self._stream)

    def _take_stage(self) -> _Stage:
        """The one that was emptied last, which the processor's cache may still hold."""
        if not self._idle:
            self._busy[0].emptied.synchronize()
        while self._busy and self._busy[0].emptied.done:
            self._idle.append(self._busy.popleft())
        return self._idle.pop()


class Download:
    """Pinned bytes, and an event that follows the copy to them."""

    def __init__(self, device: Any, data: bytes | memoryview, event: Any) -> None:
        self._device = device
        self._data = data
        self._event = event

    def done(self) -> bool:
        self._device.use()  # Another thread would otherwise open a context on GPU 0.
        return bool(self._event.done)

    def result(self) -> bytes | memoryview:
        return self._data


class Downloads:
    def __init__(self, device: Any, stream: Any) -> None:
        self._device = device
        self._stream = stream
        # Only our stream writes to this pool, so a block that is dropped early is safe to reuse.
        self._pool = cupy.cuda.PinnedMemoryPool()

    def start(self, array: Array, offset_bytes: int, size_bytes: int) -> Download:
        if not size_bytes:
            return self.fence()
        pinned = self._pool.malloc(size_bytes)
        (array.data + offset_bytes).copy_to_host_async(pinned.ptr, size_bytes, self._stream)
        return self.fence(memoryview(pinned)[:size_bytes])

    def fence(self, data: bytes | memoryview = b"") -> Download:
        event = cupy.cuda.Event(disable_timing=True)
        event.record(self._stream)
        return Download(self._device, data, event)
