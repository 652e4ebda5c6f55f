"""Arrays and building blocks in NumPy."""

import platform
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape, Typed, unsupported
from seqwire._shared.layout import Layout
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.operations.random import kept_scale
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends import host, randomness
from seqwire_server.backends.cpu import alignment, ctc, search, text_search
from seqwire_server.backends.cpu.optimizers import CpuUpdater
from seqwire_server.backends.cpu.primitives import CpuPrimitives
from seqwire_server.backends.cpu.recurrence import NumpyRecurrence
from seqwire_server.backends.ctc import filling
from seqwire_server.backends.interface import (
    Array,
    Backend,
    Pending,
    RowGroups,
    Slot,
    Updater,
    as_rows,
    wide_dtype,
)
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Engine, Parameters
from seqwire_server.backends.interface.text import Found, Search
from seqwire_server.backends.interface.work import Work
from seqwire_server.backends.rnn.products import ProductEngine


class _Arrived(NamedTuple):
    data: bytes

    def done(self) -> bool:
        return True

    def result(self) -> bytes:
        return self.data


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    segment_bytes = 64 << 20
    default_share = 0.75  # Scratch is only estimated, and the heap has gaps.

    def __init__(self) -> None:
        self.device = f"{platform.machine()} CPU"
        self.memory_bytes = host.available_bytes()
        self.primitives = CpuPrimitives()

    def view(self, array: Array, layout: Layout) -> Array:
        size = array.itemsize
        strides = [stride * size for stride in layout.strides]
        return np.ndarray(layout.shape, array.dtype, _bytes(array), layout.offset * size, strides)

    def release_cache(self) -> None:
        """NumPy keeps none."""

    def meter(self, pay: Callable[[int], object]) -> None:
        """NumPy lets Python see none, which leaves quotas to estimates."""

    def when_full(self, reclaim: Callable[[], bool]) -> None:
        """Only graphs could give way, and it has none."""

    def compile_beside(self, other_work: Callable[[Future[Any]], None]) -> None:
        """NumPy compiles nothing."""

    def check(self) -> None:
        """A processor that fails takes the server with it."""

    def from_host(self, values: NDArray[Any]) -> Array:
        return values

    def write(self, array: Array, offset_bytes: int, data: bytes | memoryview) -> None:
        _bytes(array)[offset_bytes : offset_bytes + len(data)] = np.frombuffer(data, np.uint8)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.array(array, order="C")

    def download(self, array: Array, offset_bytes: int, size_bytes: int) -> Pending:
        if size_bytes == array.nbytes:
            return _Arrived(array.tobytes())
        return _Arrived(_bytes(array)[offset_bytes : offset_bytes + size_bytes].tobytes())

    def fence(self) -> Pending:
        return _Arrived(b"")

    def multiply(self, rows: Array, matrix: Array, *, transpose: bool, fast: bool = False) -> Array:
        return self._product(rows, matrix.T if transpose else matrix)

    def _product(self, a: Array, b: Array) -> Array:
        product = np.empty((len(a), b.shape[1]), np.result_type(a, b))
        self.primitives.multiply(product, a, b, 1.0, 0.0, False)
        return product

    def add_outer_products(
        self, target: Array, a: Array, b: Array, *, parts: int = 1, fast: bool = False
    ) -> None:
        lefts, rights = (x.reshape(len(x), parts, x.shape[1] // parts) for x in (a, b))
        for part, piece in enumerate(target.reshape(parts, -1)):
            piece += self._product(lefts[:, part].T, rights[:, part]).reshape(-1)

    def pad(self, x: Array, count: Array, capacity: int, dtype: str) -> Array:
        rows, width = int(count[0]), as_rows(x.shape)[1]
        padded = self.empty_rows(rows, capacity, width, dtype)
        padded[:rows] = self.first(x, (rows, width))
        return padded

    def add_column_sums(self, *pairs: tuple[Array, Array]) -> None:
        for target, rows in pairs:
            target += (np.ones(len(rows), target.dtype) @ rows).reshape(target.shape)

    def add_bias(self, rows: Array, bias: Array) -> None:
        np.add(rows, bias, out=rows, casting="unsafe")

    def add_to_rows(self, target: Array, groups: RowGroups, rows: Array) -> None:
        taken = rows.reshape(as_rows(rows.shape))[groups.order].astype(target.dtype, copy=False)
        np.add.at(target, groups.indexes.repeat(np.diff(groups.bounds)), taken)

    def dropout(self, x: Array, count: Array, capacity: int, p: float, key: Array) -> Array:
        x = self.pad(x, count, capacity, wide_dtype(x))
        bits = randomness.numbers(int(key[0]) % 2**64, x.size).reshape(x.shape)
        return np.where(bits >> 32 >= randomness.threshold(p), x * kept_scale(p), 0)

    def pack(self, packing: Packing, padded: Array, dtype: str) -> Array:
        rows = self.empty_rows(packing.rows, packing.capacity, padded.shape[2], dtype)
        rows[: packing.rows] = padded[packing.places()]
        return rows

    def unpack(self, packing: Packing, rows: Array) -> Array:
        padded = np.zeros((*packing.axes, rows.shape[1]), rows.dtype)
        padded[packing.places()] = rows[: packing.rows]
        return padded

    def check_engine(self, engine: str) -> None:
        if engine != "auto":
            raise unsupported("engine", repr(engine), "'auto', since this server runs on the CPU")

    def ctc_loss(
        self,
        settings: CtcSettings,
        x: Typed,
        targets: Targets,
        weights: NDArray[np.float64],
        grad: bool,
    ) -> Work:
        return filling(
            self, settings, grad, lambda x, out: ctc.loss(settings, x, targets, weights, out)
        )

    def ctc_workspace_bytes(
        self, settings: CtcSettings, shape: Shape, dtype: str, targets: Targets, grad: bool
    ) -> int:
        return ctc.workspace_bytes(shape, targets, grad)

    def ctc_align(
        self, settings: CtcSettings, x: Array, targets: Targets
    ) -> tuple[Array, Array, Array]:
        return alignment.align(settings, x, targets)

    def ctc_search(
        self, settings: CtcSettings, x: Array, lengths: NDArray[np.int64], beam: int, nbest: int
    ) -> tuple[Array, Array, Array]:
        self.primitives.require(search.size_bytes(x.shape, lengths, beam, nbest))
        return search.search(settings, x, lengths, beam, nbest)

    def text_search(self, search: Search, x: Array, lengths: NDArray[np.int64]) -> Found:
        self.primitives.require(text_search.size_bytes(search, x.shape, lengths))
        return text_search.search(search, x, lengths)

    def rnn_engines(
        self, settings: RnnSettings, parameters: Parameters
    ) -> Callable[[Packing], Engine]:
        self.check_engine(settings.engine)
        engine = ProductEngine(self, settings, parameters, NumpyRecurrence(settings))
        return lambda _: engine

    def updater(self, slots: Sequence[Slot], steps: Array, skipped: Array) -> Updater:
        return CpuUpdater(slots, steps, skipped)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
