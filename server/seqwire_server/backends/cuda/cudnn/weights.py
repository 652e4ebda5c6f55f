"""Some consecutive layers as cuDNN sees them: their descriptors and their weight space."""

import ctypes
from collections.abc import Iterator

import numpy as np

from seqwire._shared.checks import ITEM_BYTES
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.cuda.compiler import kernel
from seqwire_server.backends.cuda.cudnn.library import DATA_TYPES, Descriptor, cudnn
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.rnn import Parameters

STANDARD, PERSISTENT = 0, 1  # cuDNN's algorithms.

_CELLS = {"relu": 0, "tanh": 1, "lstm": 2, "gru": 3}
_BIASES = {"none": 0, "single": 1, "double": 2}
_DEFAULT_MATH, _TENSOR_MATH, _IEEE_MATH = 0, 1, 3  # The default allows TF32.


class Stack:
    def __init__(
        self,
        backend: Backend,
        settings: RnnSettings,
        dtype: str,
        parameters: Parameters,
        layers: range,
    ) -> None:
        self.settings, self.dtype, self.layers = settings, dtype, layers
        self.input_size = settings.layer_shapes(layers.start)["weight_ih"][1]
        self._parameters = parameters
        self._descriptors: dict[tuple[int, bool], Descriptor] = {}
        # Dropout happens between stacks, from the model's own state, so cuDNN's needs none.
        self._dropout = Descriptor("Dropout")
        cudnn()("SetDropoutDescriptor", self._dropout, cudnn().handle, 0.0, None, 0, 0)

        size = ctypes.c_size_t()
        cudnn()("GetRNNWeightSpaceSize", cudnn().handle, self.descriptor(), ctypes.byref(size))
        self.weights, self.gradients = (
            backend.zeros((size.value // ITEM_BYTES[dtype],), dtype) for _ in range(2)
        )
        self._pieces = backend.from_host(np.array(list(self._locate()), np.uint64))

    def descriptor(self, algorithm: int = STANDARD, padded: bool = False) -> Descriptor:
        if (algorithm, padded) not in self._descriptors:
            settings, descriptor = self.settings, Descriptor("RNN")
            math = _TENSOR_MATH if ITEM_BYTES[self.dtype] == 2 else _DEFAULT_MATH
            cudnn()(
                "SetRNNDescriptor_v8", descriptor,
                algorithm, _CELLS[settings.cell], _BIASES[settings.bias],
                settings.bidirectional, 0,
                DATA_TYPES[self.dtype], self.dtype == "float64",
                _IEEE_MATH if settings.precision == "exact" else math,
                self.input_size, settings.hidden_size, settings.output_size, len(self.layers),
                self._dropout, padded,
            )  # fmt: skip
            self._descriptors[algorithm, padded] = descriptor
        return self._descriptors[algorithm, padded]

    def repack(self) -> None:
        self._launch("pack_weights", self.weights)

    def move_gradients(self) -> None:
        """Add cuDNN's gradients to the model's, and zero them."""
        self._launch("move_gradients", self.gradients)

    def _launch(self, name: str, space: Array) -> None:
        launch = kernel("weight_space.cu", name, space.dtype)
        launch((len(self._pieces), 64), (256,), (self._pieces, space))

    def _locate(self) -> Iterator[tuple[int, int, int, int]]:
        """Ask cuDNN where each gate's matrices and biases go. Its gate order is PyTorch's."""
        settings, gates = self.settings, self.settings.gates
        parts = [(kind, gate, gates) for kind in ("ih", "hh") for gate in range(gates)]
        parts += [("hr", 0, 1)] if settings.proj_size else []
        shapes, places = (
            [Descriptor("Tensor") for _ in range(2)],
            [ctypes.c_void_p() for _ in range(2)],
        )
        for index in range(len(self.layers) * settings.directions):
            layer, direction = (
                self.layers[index // settings.directions],
                index % settings.directions,
            )
            both = self._parameters.values[layer], self._parameters.gradients[layer]
            for number, (kind, gate, count) in enumerate(parts):
                cudnn()(
                    "GetRNNWeightParams", cudnn().handle, self.descriptor(), index,
                    self.weights.nbytes, self.weights, number,
                    shapes[0], ctypes.byref(places[0]), shapes[1], ctypes.byref(places[1]),
                )  # fmt: skip
                for name, place in zip((f"weight_{kind}", f"bias_{kind}"), places, strict=True):
                    if getattr(both[0], name, None) is not None:
                        value, gradient = (
                            getattr(each, name)[direction].reshape(count, -1)[gate] for each in both
                        )
                        offset = (place.value - self.weights.data.ptr) // self.weights.itemsize
                        yield value.data.ptr, gradient.data.ptr, offset, value.size
