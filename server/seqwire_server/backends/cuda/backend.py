"""Arrays and building blocks on a GPU. All computing goes to one stream, in order."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.layout import Layout
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.settings.rnn import RnnSettings
from seqwire.errors import SessionLostError
from seqwire_server.backends import randomness
from seqwire_server.backends.cuda import text_search
from seqwire_server.backends.cuda.blas import Blas
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.cuda.ctc import loss as fused_ctc
from seqwire_server.backends.cuda.ctc import paths
from seqwire_server.backends.cuda.cudnn import ctc as cudnn_ctc
from seqwire_server.backends.cuda.graphs import Graphs
from seqwire_server.backends.cuda.optimizers import CudaUpdater
from seqwire_server.backends.cuda.primitives.device import CudaPrimitives
from seqwire_server.backends.cuda.rnn import choice
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.cuda.transfers import Downloads, Uploads
from seqwire_server.backends.interface import Array, Backend, Pending, Replay, Slot, Updater
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Engine, Parameters
from seqwire_server.backends.interface.text import Found, Search

_NOT_READY = 600  # cudaErrorNotReady.


class CudaBackend(Backend):
    name = "cuda"
    xp = cupy
    segment_bytes = 8 << 30

    def __init__(self, index: int) -> None:
        self._device = cupy.cuda.Device(index)
        self._device.use()
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.device = properties["name"].decode()
        self.memory_bytes = properties["totalGlobalMem"]
        self.half_products = properties["major"] >= 8
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # Entered for good. After `use()`, any `with stream:` inside CuPy would end on the null one.
        self._stream.__enter__()
        self._uploads = Uploads(self._stream)
        self._downloads = Downloads(self._device, self._stream)
        self._blas = Blas(self._stream)
        self._graphs = Graphs(self._stream)
        self.primitives = CudaPrimitives(self, self._graphs, properties["sharedMemPerBlockOptin"])
        # Without a compiler the GPU cannot be used, and "auto" needs that error here.
        self.to_host(self.dropout(self.zeros((1,), "float32"), 0.5, 0) + 1)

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

    def mark(self) -> Any:
        event = cupy.cuda.Event()
        event.record(self._stream)
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def multiply(self, rows: Array, matrix: Array, *, transpose: bool, fast: bool = False) -> Array:
        return self._blas.multiply(rows, matrix, transpose, fast)

    def add_outer_products(
        self, target: Array, a: Array, b: Array, *, parts: int = 1, fast: bool = False
    ) -> None:
        self._blas.add_outer_products(target, a, b, parts, fast)

    def add_column_sums(self, *pairs: tuple[Array, Array]) -> None:
        rows = pairs[0][1]
        kernel("rows.cu", "add_column_sums", rows.dtype)(
            (blocks(rows.shape[1], 32), len(pairs)), (32, 32), (*rows.shape, *pairs[0], *pairs[-1])
        )

    def add_to_rows(self, target: Array, indexes: NDArray[np.int64], rows: Array) -> None:
        # NumPy's stable sort is a radix sort for narrow integers.
        order = indexes.astype(np.min_scalar_type(-len(target))).argsort(kind="stable")
        ordered = indexes[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=-1))  # Passes over the skipped rows.
        if count := len(starts):
            table = self.from_host(np.concatenate([ordered[starts], starts, [len(order)], order]))
            width = target.shape[1]
            kernel("rows.cu", "add_to_rows", target.dtype)(
                (count, min(blocks(width, 32), 1024)),
                (32, 8),
                (target, rows, width, table, table[count:], table[2 * count + 1 :]),
            )

    def dropout(self, x: Array, p: float, key: int) -> Array:
        y = cupy.empty(x.shape, x.dtype)
        if x.size:
            mask = np.uint64(key), randomness.threshold(p), randomness.kept_scale(p)
            launch = kernel("rows.cu", "dropout", x.dtype)
            launch((blocks(x.size, 1024),), (256,), (x, y, x.size, *mask))
        return y

    def pack(self, packing: Packing, padded: Array) -> Array:
        rows = cupy.empty((packing.rows, padded.shape[2]), padded.dtype)
        _move_rows(packing, cupy.ascontiguousarray(padded), rows, unpack=False)
        return rows

    def unpack(self, packing: Packing, rows: Array) -> Array:
        padded = cupy.empty((*packing.axes, rows.shape[1]), rows.dtype)
        _move_rows(packing, padded, rows, unpack=True)
        return padded

    def check_engine(self, engine: str) -> None:
        """This backend has them all."""

    def ctc_loss(
        self,
        settings: CtcSettings,
        x: Array,
        targets: Targets,
        weights: NDArray[np.float64],
        grad: Array | None,
    ) -> Array:
        loss = cudnn_ctc.loss if settings.engine == "cudnn" else fused_ctc.loss
        return loss(self, settings, x, targets, weights, grad)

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
        return choice.engines(self, settings, parameters)

    def updater(self, slots: Sequence[Slot], steps: Array, skipped: Array) -> Updater:
        return CudaUpdater(self, slots, steps, skipped)


def _move_rows(packing: Packing, padded: Array, rows: Array, unpack: bool) -> None:
    if cells := packing.frames * packing.batch:
        row_bytes = rows.shape[1] * rows.itemsize
        shape = packing.batch, packing.frames, int(packing.batch_first), row_bytes
        launch = kernel("packing.cu", "move_rows")
        launch((blocks(cells, 8),), (256,), (packing.table, *shape, padded, rows, int(unpack)))
