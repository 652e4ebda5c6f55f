"""Launches kernels/optimizers.cu."""

import math
import struct
from collections.abc import Sequence
from functools import partial

import cupy
import numpy as np

from seqwire._shared.settings.optimizers import AdamSettings, Group, Settings
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.interface import Array, Backend, Slot
from seqwire_server.backends.interface.work import Work

PIECE_SIZE = 8192
THREADS = 256

_SETTINGS = struct.Struct("7d")


class CudaUpdater:
    def __init__(
        self, backend: Backend, slots: Sequence[Slot], steps: Array, skipped: Array
    ) -> None:
        self._slots = slots  # The table points into their memory.
        self._counts = steps, skipped
        self._stand_ins: list[tuple[Array, Array]] = []  # Views with gaps, and their dense twins.
        pieces: list[list[int]] = []
        self._starts = []  # Each slot's first piece, and then the number of pieces.
        for index, slot in enumerate(slots):
            self._starts.append(len(pieces))
            arrays = [self._dense(slot.value), self._dense(slot.gradient), *slot.moments]
            size, item = slot.value.size, slot.value.itemsize
            for start in range(0, size, PIECE_SIZE):
                pointers = [array.data.ptr + start * item for array in arrays]
                pointers += [0] * (4 - len(pointers))
                pieces.append([*pointers, min(PIECE_SIZE, size - start), item == 8, index])
        self._pieces = backend.from_host(np.array(pieces or [[0] * 7], np.uint64))
        self._starts.append(len(self._pieces))
        self._sums = cupy.empty(len(self._pieces), cupy.float64)
        self._finished = cupy.zeros(1, cupy.uint32)

    def step(self, groups: Sequence[Group], written: Sequence[bool]) -> Work:
        """The table has a flag for each slot, and then each group's settings."""
        rules = b"".join([_SETTINGS.pack(*_rule(settings)) for _, settings in groups])
        table = np.frombuffer(struct.pack(f"{len(written)}q", *written) + rules, np.int64)
        sizes = tuple([size for size, _ in groups])
        return Work(partial(self._launch, sizes), table, sizes)

    def _launch(self, sizes: Sequence[int], table: Array) -> tuple[Array]:
        count = len(self._slots)
        norm, shape = cupy.empty((), cupy.float64), ((len(self._pieces),), (THREADS,))
        for view, dense in self._stand_ins:
            cupy.copyto(dense, view)
        measure, update = (kernel("optimizers.cu", name) for name in ("gradient_norm", "update"))
        measure(
            *shape, (self._pieces, table, count, self._sums, self._finished, norm, *self._counts)
        )
        slot = 0
        for group, size in enumerate(sizes):
            # A block reads no piece but its own, which names its slot.
            pieces = self._pieces[self._starts[slot] : self._starts[slot + size]]
            if len(pieces):
                settings = table[count + group * _SETTINGS.size // 8 :]
                update((len(pieces),), (THREADS,), (pieces, table, norm, *self._counts, settings))
            slot += size
        for view, dense in self._stand_ins:
            cupy.copyto(view, dense)
        return (norm,)

    def _dense(self, array: Array) -> Array:
        if array.flags.c_contiguous:
            return array
        self._stand_ins.append((array, cupy.empty(array.shape, array.dtype)))
        return self._stand_ins[-1][1]


def _rule(settings: Settings) -> tuple[float, ...]:
    """The kernel's `Settings`."""
    limit = math.inf if settings.max_grad_norm is None else settings.max_grad_norm
    common = settings.lr, settings.weight_decay, settings.decoupled, limit
    if isinstance(settings, AdamSettings):
        return *common, settings.beta1, settings.beta2, settings.eps
    return *common, settings.momentum, 0.0, 0.0
