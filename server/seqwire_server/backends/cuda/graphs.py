"""Capturing work as a CUDA graph."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cupy

from seqwire_server.backends.cuda.arena import Arena
from seqwire_server.backends.interface import Array, Replay


class Graphs:
    """Work is captured on a stream of its own, while uploads go on as ever on the main one.

    A graph holds addresses. So `capture` allocates from a pool that only that graph uses, and
    whose memory, like its constants, is kept for as long as the graph.
    """

    def __init__(self, stream: Any) -> None:
        self.is_capturing = False
        self._stream = stream
        self._capturing = cupy.cuda.Stream(non_blocking=True)
        self._kept: list[object] | None = None
        self._kept_bytes = 0
        self._malloc = cupy.cuda.get_allocator()

    def capture(self, work: Callable[[], None]) -> Replay:
        kept = self._kept = []
        self._kept_bytes = 0
        self._malloc = cupy.cuda.get_allocator()  # It may count against a quota.
        pool = cupy.cuda.MemoryPool(self.allocate)
        try:
            return Replay(self._graph(work, pool.malloc), self._kept_bytes, kept)
        except BaseException as error:
            # Their arrays would hold the pool's blocks.
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            self._kept = None
            pool.free_all_blocks()  # Or CuPy would hold them for good, even after the pool goes.

    def capture_in(
        self, memory: Array, parts: Sequence[Callable[[], None]]
    ) -> tuple[list[Callable[[], None]], int]:
        """See `Arrays.capture_in`."""
        arena, malloc, device = Arena(), cupy.cuda.get_allocator(), memory.device.id

        def place(size_bytes: int) -> Any:
            if (block := arena.allocate(size_bytes)).end <= memory.nbytes:
                pointer = memory.data + block.start
            else:  # The graph will not run, but CUDA checks its addresses.
                with self._stream:
                    pointer = malloc(size_bytes)
            owned = cupy.cuda.UnownedMemory(pointer.ptr, size_bytes, (pointer, block), device)
            return cupy.cuda.MemoryPointer(owned, 0)

        return [self._graph(part, place) for part in parts], arena.size_bytes

    def allocate(self, size_bytes: int) -> Any:
        """Memory for use on the main stream, now. During a capture, the graph keeps it too."""
        if self._kept is None:
            return cupy.cuda.alloc(size_bytes)
        with self._stream:
            memory = self._malloc(size_bytes)
        self._kept.append(memory)
        self._kept_bytes += size_bytes
        return memory

    def keep(self, holder: object) -> None:
        """Keep memory that a kernel under capture reads, and that its owner may let go of."""
        if self._kept is not None:
            self._kept.append(holder)

    def _graph(self, work: Callable[[], None], malloc: Callable[[int], Any]) -> Callable[[], None]:
        with self._capturing, cupy.cuda.using_allocator(malloc):
            self._capturing.begin_capture()
            self.is_capturing = True
            try:
                work()
            finally:
                self.is_capturing = False
                graph = self._capturing.end_capture()
        return partial(graph.launch, self._stream)
