"""Launches kernels/optimizers.cu."""

import math
from collections.abc import Sequence

import cupy
import numpy as np

from seqwire._shared.settings.optimizers import AdamSettings, SgdSettings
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
        pieces = []
        for index, slot in enumerate(slots):
            arrays = [self._dense(slot.value), self._dense(slot.gradient), *slot.moments]
            size, item = slot.value.size, slot.value.itemsize
            for start in range(0, size, PIECE_SIZE):
                pointers = [array.data.ptr + start * item for array in arrays]
                pointers += [0] * (4 - len(pointers))
                pieces.append([*pointers, min(PIECE_SIZE, size - start), item == 8, index])
        self._pieces = backend.from_host(np.array(pieces or [[0] * 7], np.uint64))
        self._sums = cupy.empty(len(self._pieces), cupy.float64)
        self._finished = cupy.zeros(1, cupy.uint32)

    def step(self, settings: AdamSettings | SgdSettings, written: Sequence[bool]) -> Array:
        flags = None if all(written) else self._backend.from_host(np.array(written, np.uint8))
        norm, shape = cupy.empty((), cupy.float64), ((len(self._pieces),), (THREADS,))
        limit = math.inf if settings.max_grad_norm is None else settings.max_grad_norm
        common = settings.lr, settings.weight_decay, int(settings.decoupled), limit
        if isinstance(settings, AdamSettings):
            own = settings.beta1, settings.beta2, settings.eps
        else:
            own = settings.momentum, 0.0, 0.0

        for view, dense in self._stand_ins:
            cupy.copyto(dense, view)
        measure, update = (kernel("optimizers.cu", name) for name in ("gradient_norm", "update"))
        measure(
            *shape,
            (self._pieces, flags, len(written), self._sums, self._finished, norm, *self._counts),
        )
        update(*shape, (self._pieces, flags, norm, *self._counts, *common, *own))
        for view, dense in self._stand_ins:
            cupy.copyto(view, dense)
        return norm

    def _dense(self, array: Array) -> Array:
        if array.flags.c_contiguous:
            return array
        self._stand_ins.append((array, cupy.empty(array.shape, array.dtype)))
        return self._stand_ins[-1][1]
