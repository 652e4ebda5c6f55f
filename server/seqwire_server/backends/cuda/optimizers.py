"""Launches kernels/optimizers.cu."""

import math
from collections.abc import Sequence

import cupy
import numpy as np

from seqwire._shared.settings.optimizers import AdamSettings, Group, Settings
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.interface import Array, Backend, Slot

PIECE_SIZE = 8192
THREADS = 256


class CudaUpdater:
    def __init__(
        self, backend: Backend, slots: Sequence[Slot], steps: Array, skipped: Array
    ) -> None:
        self._backend = backend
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

    def step(self, groups: Sequence[Group], written: Sequence[bool]) -> Array:
        flags = None if all(written) else self._backend.from_host(np.array(written, np.uint8))
        norm, shape = cupy.empty((), cupy.float64), ((len(self._pieces),), (THREADS,))
        for view, dense in self._stand_ins:
            cupy.copyto(dense, view)
        measure, update = (kernel("optimizers.cu", name) for name in ("gradient_norm", "update"))
        measure(
            *shape,
            (self._pieces, flags, len(written), self._sums, self._finished, norm, *self._counts),
        )
        slot = 0
        for size, settings in groups:  # A block reads no piece but its own, which names its slot.
            pieces = self._pieces[self._starts[slot] : self._starts[slot + size]]
            if len(pieces):
                arguments = pieces, flags, norm, *self._counts, *_rule(settings)
                update((len(pieces),), (THREADS,), arguments)
            slot += size
        for view, dense in self._stand_ins:
            cupy.copyto(view, dense)
        return norm

    def _dense(self, array: Array) -> Array:
        if array.flags.c_contiguous:
            return array
        self._stand_ins.append((array, cupy.empty(array.shape, array.dtype)))
        return self._stand_ins[-1][1]


def _rule(settings: Settings) -> tuple[float, ...]:
    """The last arguments of `update`."""
    limit = math.inf if settings.max_grad_norm is None else settings.max_grad_norm
    common = settings.lr, settings.weight_decay, int(settings.decoupled), limit
    if isinstance(settings, AdamSettings):
        return *common, settings.beta1, settings.beta2, settings.eps
    return *common, settings.momentum, 0.0, 0.0
