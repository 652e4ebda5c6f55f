"""Arrays and building blocks on a GPU. All computing goes to one stream, in order."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import FLOATS, Shape, Typed
from seqwire._shared.layout import Layout
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.settings.rnn import RnnSettings
from seqwire.errors import SessionLostError
from seqwire_server.backends.ctc import filling
from seqwire_server.backends.cuda import capability, text_search
from seqwire_server.backends.cuda import rows as row_kernels
from seqwire_server.backends.cuda.arena import ALIGNMENT
from seqwire_server.backends.cuda.blas import Blas
from seqwire_server.backends.cuda.compiler import compile_on_helpers
from seqwire_server.backends.cuda.ctc import loss as fused_ctc
from seqwire_server.backends.cuda.ctc import paths
from seqwire_server.backends.cuda.cudnn import ctc as cudnn_ctc
from seqwire_server.backends.cuda.cudnn.library import Cudnn
from seqwire_server.backends.cuda.graphs import Graphs
from seqwire_server.backends.cuda.optimizers import CudaUpdater
from seqwire_server.backends.cuda.primitives.device import CudaPrimitives
from seqwire_server.backends.cuda.rnn import choice
from seqwire_server.backends.cuda.transfers import Downloads, Uploads
from seqwire_server.backends.interface import (
    NUMPY_DTYPES,
    Array,
    Backend,
    Pending,
    Replay,
    Slot,
    Updater,
    as_rows,
)
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Engine, Parameters
from seqwire_server.backends.interface.text import Found, Search
from seqwire_server.backends.interface.work import Work

_NOT_READY = 600  # cudaErrorNotReady.
_FLOATS = frozenset(NUMPY_DTYPES[name] for name in FLOATS)


class CudaBackend(Backend):
    name = "cuda"
    xp = cupy
    segment_bytes = 8 << 30
    has_graphs = True

    bucket = staticmethod(row_kernels.bucket)
    pad = staticmethod(row_kernels.pad)
    add_column_sums = staticmethod(row_kernels.add_column_sums)
    add_bias = staticmethod(row_kernels.add_bias)
    add_to_rows = staticmethod(row_kernels.add_to_rows)
    dropout = staticmethod(row_kernels.dropout)

    def __init__(self, index: int) -> None:
        self._device = cupy.cuda.Device(index)
        self._device.use()
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.device = properties["name"].decode()
        self.memory_bytes = properties["totalGlobalMem"]
        self.capability = capability.in_effect(10 * properties["major"] + properties["minor"])
        self.half_products = self.capability >= 80
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # Entered for good. After `use()`, any `with stream:` inside CuPy would end on the null one.
        self._stream.__enter__()
        self._uploads = Uploads(self._stream)
        self._downloads = Downloads(self._device, self._stream)
        self._blas = Blas()
        self._graphs = Graphs(self._stream)
        shared_limit = capability.shared_limit(properties["sharedMemPerBlockOptin"])
        self.primitives = self._primitives = CudaPrimitives(self, self._graphs, shared_limit)
        self.primitives.has_tensor_cores = self.half_products
        # Without a compiler the GPU cannot be used, and "auto" needs that error here.
        self.to_host(self.convert(self.zeros((1,), "float16"), "float32") + 1)

    @property
    def is_capturing(self) -> bool:
        return self._graphs.is_capturing

    def empty(self, shape: Shape, dtype: str) -> Array:
        return cupy.ndarray(shape, NUMPY_DTYPES[dtype])

    def convert(self, array: Array, dtype: str) -> Array:
        """CuPy's own cast runs at a third of the bandwidth."""
        if (target := NUMPY_DTYPES[dtype]) == array.dtype:
            return array
        if array.flags.c_contiguous and {array.dtype, target} <= _FLOATS:
            return self.pad(array, None, as_rows(array.shape)[0], dtype).reshape(array.shape)
        return array.astype(target)

    def first(self, array: Array, shape: Shape) -> Array:
        return cupy.ndarray(shape, array.dtype, array.data)

    def copy_to_first(self, array: Array, source: Array) -> None:
        if source.flags.c_contiguous:
            array.data.copy_from_device_async(source.data, source.nbytes, self._stream)
        else:
            super().copy_to_first(array, source)

    def is_aligned(self, array: Array) -> bool:
        return not array.data.ptr % ALIGNMENT

    def empty_rows(self, rows: int, capacity: int, width: int, dtype: str) -> Array:
        array = cupy.ndarray((capacity, width), NUMPY_DTYPES[dtype])
        if self.is_capturing:
            rows = row_kernels.fewest_rows(capacity)
        if rows < capacity:
            row_bytes = width * array.itemsize
            (array.data + rows * row_bytes).memset_async(0, (capacity - rows) * row_bytes)
        return array

    def view(self, array: Array, layout: Layout) -> Array:
        size = array.itemsize
        strides = tuple(stride * size for stride in layout.strides)
        return cupy.ndarray(layout.shape, array.dtype, array.data + layout.offset * size, strides)

    def release_cache(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def meter(self, pay: Callable[[int], object]) -> None:
        malloc, index = cupy.cuda.get_allocator(), self._device.id

        def allocate(size_bytes: int) -> Any:
            payment, memory = pay(size_bytes), malloc(size_bytes)
            paid = cupy.cuda.UnownedMemory(memory.ptr, size_bytes, (memory, payment), index)
            return cupy.cuda.MemoryPointer(paid, 0)

        cupy.cuda.set_allocator(allocate)

    def when_full(self, reclaim: Callable[[], bool]) -> None:
        malloc = cupy.cuda.get_allocator()

        def allocate(size_bytes: int) -> Any:
            while True:
                try:
                    return malloc(size_bytes)
                except MemoryError:
                    if not reclaim():
                        raise

        cupy.cuda.set_allocator(allocate)

    def compile_beside(self, other_work: Callable[[Future[Any]], None]) -> None:
        def wait(compiled: Future[Any]) -> None:
            if not cupy.cuda.get_current_stream().is_capturing():
                other_work(compiled)

        compile_on_helpers(wait)

    def set_aside(self) -> AbstractContextManager[None]:
        return self._primitives.unrecorded()

    def check(self) -> None:
        # A sticky CUDA error is the answer to every later call.
        if (status := cupy.cuda.runtime.streamQuery(self._stream.ptr)) not in (0, _NOT_READY):
            error = cupy.cuda.runtime.CUDARuntimeError(status)
            raise SessionLostError(f"the GPU has failed, and the server must restart: {error}")

    def from_host(self, values: NDArray[Any]) -> Array:
        array = cupy.ndarray(values.shape, values.dtype, self._graphs.allocate(values.nbytes))
        self._uploads.start(array, 0, values.reshape(-1).view(np.uint8))
        return array

    def write(self, array: Array, offset_bytes: int, data: bytes | memoryview) -> None:
        self._uploads.start(array, offset_bytes, np.frombuffer(data, np.uint8))

    def to_host(self, array: Array) -> NDArray[Any]:
        values: NDArray[Any] = array.get()
        return values

    def download(self, array: Array, offset_bytes: int, size_bytes: int) -> Pending:
        return self._downloads.start(array, offset_bytes, size_bytes)

    def fence(self) -> Pending:
        return self._downloads.fence()

    def capture(self, work: Callable[[], None]) -> Replay:
        return self._graphs.capture(work)

    def capture_in(
        self, memory: Array, parts: Sequence[Callable[[], None]]
    ) -> tuple[list[Callable[[], None]], int]:
        return self._graphs.capture_in(memory, parts)

    def mark(self, spent: Any = None) -> Any:
        event = spent or cupy.cuda.Event()
        event.record(self._stream)
        return event

    def has_reached(self, mark: Any) -> bool:
        self._device.use()  # Another thread would otherwise open a context on GPU 0.
        return bool(mark.done)

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def multiply(self, rows: Array, matrix: Array, *, transpose: bool, fast: bool = False) -> Array:
        return self._blas.multiply(rows, matrix, transpose, fast)

    def add_outer_products(
        self, target: Array, a: Array, b: Array, *, parts: int = 1, fast: bool = False
    ) -> None:
        self._blas.add_outer_products(target, a, b, parts, fast)

    def pack(self, packing: Packing, padded: Array, dtype: str) -> Array:
        rows = self.empty_rows(packing.rows, packing.capacity, padded.shape[2], dtype)
        row_kernels.move(packing, padded, rows, unpack=False)
        return rows

    def unpack(self, packing: Packing, rows: Array) -> Array:
        padded = cupy.empty((packing.padded_capacity, rows.shape[1]), rows.dtype)
        row_kernels.move(packing, padded, rows, unpack=True)
        return padded

    def check_engine(self, engine: str) -> None:
        """This backend has them all."""

    def disable_cudnn(self, why: str) -> None:
        Cudnn.fault = why

    def ctc_loss(
        self,
        settings: CtcSettings,
        x: Typed,
        targets: Targets,
        weights: NDArray[np.float64],
        grad: bool,
    ) -> Work:
        if settings.engine != "cudnn":
            return fused_ctc.loss(self, settings, x, targets, weights, grad)
        return filling(
            self,
            settings,
            grad,
            lambda x, out: cudnn_ctc.loss(self, settings, x, targets, weights, out),
        )

    def ctc_workspace_bytes(
        self, settings: CtcSettings, shape: Shape, dtype: str, targets: Targets, grad: bool
    ) -> int:
        if settings.engine == "cudnn":
            return cudnn_ctc.workspace_bytes(settings, shape, dtype, targets)
        return fused_ctc.workspace_bytes(shape, dtype, targets, grad)

    def ctc_align(
        self, settings: CtcSettings, x: Array, targets: Targets
    ) -> tuple[Array, Array, Array]:
        return paths.align(self, settings, x, targets)

    def ctc_search(
        self, settings: CtcSettings, x: Array, lengths: NDArray[np.int64], beam: int, nbest: int
    ) -> tuple[Array, Array, Array]:
        return paths.search(self, settings, x, lengths, beam, nbest)

    def text_search(self, search: Search, x: Array, lengths: NDArray[np.int64]) -> Found:
        return text_search.search(self, search, x, lengths)

    def rnn_engines(
        self, settings: RnnSettings, parameters: Parameters
    ) -> Callable[[Packing], Engine]:
        return choice.engines(self, self._blas, settings, parameters)

    def updater(self, slots: Sequence[Slot], steps: Array, skipped: Array) -> Updater:
        return CudaUpdater(self, slots, steps, skipped)
