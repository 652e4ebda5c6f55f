"""cuDNN's state for one batch shape, and the buffers of one pass through it."""

import ctypes
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire_server.backends.cuda.cudnn.library import DATA_TYPES, Descriptor, cudnn, tensor
from seqwire_server.backends.cuda.cudnn.weights import Stack
from seqwire_server.backends.interface import NUMPY_DTYPES, Array
from seqwire_server.backends.interface.rnn import States

_PADDED, _PACKED = 0, 1


class Slot:
    """Descriptors and sizes for sequences of those lengths, which descend and are not 0."""

    def __init__(
        self,
        stack: Stack,
        lengths: NDArray[np.int64],
        training: bool,
        algorithm: int,
        padded: bool = False,
    ) -> None:
        settings, kind = stack.settings, DATA_TYPES[stack.dtype]
        self.stack, self.training, self.algorithm = stack, training, algorithm
        self.rnn = stack.descriptor(algorithm, padded)
        self.frames, self.batch = int(lengths[0]), len(lengths)
        self._lengths = lengths.astype(np.int32)
        rows = self.frames * self.batch if padded else int(lengths.sum())
        states = len(stack.layers) * settings.directions, self.batch
        self.shapes: dict[str, Shape] = {
            "x": (rows, stack.input_size),
            "y": (rows, settings.directions * settings.output_size),
            "h": (*states, settings.output_size),
            "c": (*states, settings.hidden_size),
        }

        self.x, self.y = Descriptor("RNNData"), Descriptor("RNNData")
        for name, descriptor in (("x", self.x), ("y", self.y)):
            cudnn()(
                "SetRNNDataDescriptor", descriptor, kind, _PADDED if padded else _PACKED,
                self.frames, self.batch, self.shapes[name][1], self._lengths.ctypes.data, None,
            )  # fmt: skip
        self.h, self.c = (tensor(stack.dtype, self.shapes[name]) for name in ("h", "c"))

        work, reserve = ctypes.c_size_t(), ctypes.c_size_t()
        sizes = ctypes.byref(work), ctypes.byref(reserve)
        cudnn()("GetRNNTempSpaceSizes", cudnn().handle, self.rnn, training, self.x, *sizes)
        self.work_bytes, self.reserve_bytes = work.value, reserve.value


class Pass:
    """Buffers for a forward pass and its backward pass. They stay put, so a graph can replay."""

    def __init__(self, slot: Slot) -> None:
        def new(name: str) -> Array:
            if name == "c" and slot.stack.settings.cell != "lstm":
                return None
            return cupy.zeros(slot.shapes[name], NUMPY_DTYPES[slot.stack.dtype])

        self.slot = slot
        self.x, self.y = new("x"), new("y")
        self.first, self.last = States(new("h"), new("c")), States(new("h"), new("c"))
        self.work = cupy.empty(slot.work_bytes, cupy.uint8)
        self.reserve = cupy.empty(slot.reserve_bytes, cupy.uint8)
        arrays = [self.x, self.y, *self.first, *self.last]
        if slot.training:
            self.dx, self.dy = new("x"), new("y")
            self.d_first, self.d_last = States(new("h"), new("c")), States(new("h"), new("c"))
            arrays *= 2
        self.nbytes: int = sum(
            a.nbytes for a in (*arrays, self.work, self.reserve) if a is not None
        )
        self._graphs: dict[str, Any] = {}

    def forward(self) -> None:
        slot, weights = self.slot, self.slot.stack.weights
        cudnn()(
            "RNNForward", cudnn().handle, slot.rnn, slot.training, None,
            slot.x, self.x, slot.y, self.y,
            slot.h, self.first.h, self.last.h, slot.c, self.first.c, self.last.c,
            weights.nbytes, weights, *self._spaces(),
        )  # fmt: skip

    def backward(self) -> None:
        """It adds to the stack's gradients, and overwrites `reserve`."""
        slot, stack = self.slot, self.slot.stack
        cudnn()(
            "RNNBackwardData_v8", cudnn().handle, slot.rnn, None,
            slot.y, self.y, self.dy, slot.x, self.dx,
            slot.h, self.first.h, self.d_last.h, self.d_first.h,
            slot.c, self.first.c, self.d_last.c, self.d_first.c,
            stack.weights.nbytes, stack.weights, *self._spaces(),
        )  # fmt: skip
        cudnn()(
            "RNNBackwardWeights_v8", cudnn().handle, slot.rnn, 0, None,
            slot.x, self.x, slot.h, self.first.h, slot.y, self.y,
            stack.gradients.nbytes, stack.gradients, *self._spaces(),
        )  # fmt: skip

    def replay(self, work: Callable[[], None]) -> None:
        """Run `forward` or `backward` as a graph. cuDNN must have run it for this slot before."""
        if work.__name__ not in self._graphs:
            stream = cupy.cuda.get_current_stream()
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()
            self._graphs[work.__name__] = graph
        self._graphs[work.__name__].launch()

    def _spaces(self) -> tuple[Any, ...]:
        return self.work.nbytes, self.work, self.reserve.nbytes, self.reserve
