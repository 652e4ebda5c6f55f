"""A checkpoint's recurrent and linear layers, one after another, on whole utterances."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import ITEM_BYTES
from seqwire._shared.settings.layers import LinearSettings
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.feedforward import Linear
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.rnn.model import Rnn


class SavedLayer(NamedTuple):
    """A checked layer on the host, in float32 or float64 and without dropout."""

    settings: RnnSettings | LinearSettings
    weights: Mapping[str, NDArray[Any]]

    @property
    def inputs(self) -> int:
        own = self.settings
        return own.input_size if isinstance(own, RnnSettings) else own.in_features

    @property
    def outputs(self) -> int:
        own = self.settings
        return (
            own.directions * own.output_size if isinstance(own, RnnSettings) else own.out_features
        )

    @property
    def size_bytes(self) -> int:
        """On the device, where a layer comes with room for gradients."""
        return 2 * sum(each.nbytes for each in self.weights.values())


class Stack:
    def __init__(self, backend: Backend, layers: Sequence[SavedLayer]) -> None:
        self._backend = backend
        self._layers = [
            (_load(backend, each), each.settings.dtype, each.outputs) for each in layers
        ]

    def scratch_bytes(self, frames: int) -> int:
        """About what a batch needs that has so many frames, with its padding."""
        return max(
            2 * frames * outputs * ITEM_BYTES[dtype]
            + (layer.scratch_bytes(frames, training=False) if isinstance(layer, Rnn) else 0)
            for layer, dtype, outputs in self._layers
        )

    def forward(self, x: Array, lengths: NDArray[np.int64]) -> Array:
        """From [batch, frames, features] to float32 [batch, frames, classes]."""
        backend, (batch, frames, _) = self._backend, x.shape
        for layer, dtype, outputs in self._layers:
            x = backend.convert(x, dtype)
            if isinstance(layer, Rnn):
                work, _ = layer.forward(frames, lengths, packed=False, version=0, random=None)
                y = work.run(backend, x, None, None)[0]
            else:
                y = layer.apply(x, version=0)
            x = backend.first(y, (batch, frames, outputs))
        return backend.convert(x, "float32")


def _load(backend: Backend, saved: SavedLayer) -> Rnn | Linear:
    layer: Rnn | Linear
    if isinstance(saved.settings, RnnSettings):
        # cuDNN prepares for each set of lengths, and here no two batches have the same.
        engine = "fused" if backend.name == "cuda" else "auto"
        layer = Rnn(backend, replace(saved.settings, engine=engine, batch_first=True))
    else:
        layer = Linear(backend, saved.settings)
    for name, parameter in layer.parameters.items():
        backend.xp.copyto(parameter, backend.from_host(saved.weights[name]))
    return layer
