"""Capturing work as a CUDA graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy

from seqwire_server.backends.interface import Replay


class Graphs:
    """Work is captured on a stream of its own, while uploads go on as ever on the main one.

    A graph holds addresses. So what it allocates comes from a pool that only it uses, and that
    pool's memory, like its constants, is kept for as long as the graph.
    """

    def __init__(self, stream: Any) -> None:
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
            with self._capturing, cupy.cuda.using_allocator(pool.malloc):
                self._capturing.begin_capture()
                try:
                    work()
                finally:
                    graph = self._capturing.end_capture()
        finally:
            self._kept = None
        return Replay(partial(graph.launch, self._stream), self._kept_bytes, kept)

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
