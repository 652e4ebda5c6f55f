"""Linear, embedding and dropout layers. Half-precision activations are computed in float32."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.settings.layers import (
    DropoutSettings,
    EmbeddingSettings,
    FeedforwardSettings,
    LinearSettings,
    parameter_dtype,
)
from seqwire_server.backends.interface import Array, Backend, wide_dtype
from seqwire_server.backends.randomness import RandomSequence

_Settings = TypeVar("_Settings", bound=FeedforwardSettings)


@dataclass
class Saved:
    """A tape of one thing, which the session holds already or which stays on the host."""

    value: Any
    nbytes: int = 0


class _Layer(Generic[_Settings]):
    def __init__(self, backend: Backend, settings: _Settings) -> None:
        self.backend = backend
        self.settings: _Settings = settings
        shapes, dtype = settings.parameter_shapes(), parameter_dtype(settings)
        self.parameters = {name: backend.zeros(shape, dtype) for name, shape in shapes.items()}
        self.gradients = {name: backend.zeros(shape, dtype) for name, shape in shapes.items()}

    def _rows(self, array: Array) -> Array:
        return self.backend.dense(array, wide_dtype(array)).reshape(-1, array.shape[-1])


class Linear(_Layer[LinearSettings]):
    def forward(self, x: Array) -> tuple[Array, Saved]:
        y = self.backend.multiply(self._rows(x), self.parameters["weight"], transpose=True)
        if self.settings.bias:
            y += self.parameters["bias"]
        return y.reshape(*x.shape[:-1], self.settings.out_features), Saved(x)

    def backward(self, tape: Saved, dy: Array) -> Array:
        x, upstream = self._rows(tape.value), self._rows(dy)
        dx = self.backend.multiply(upstream, self.parameters["weight"], transpose=False)
        self.backend.add_outer_products(self.gradients["weight"], upstream, x)
        if self.settings.bias:
            self.backend.add_column_sums((self.gradients["bias"], upstream))
        return dx.reshape(tape.value.shape)


class Embedding(_Layer[EmbeddingSettings]):
    def forward(self, indexes: NDArray[np.int64]) -> tuple[Array, Saved]:
        flat = indexes.reshape(-1)
        rows = self.parameters["weight"].take(self.backend.from_host(flat), axis=0)
        return rows.reshape(*indexes.shape, self.settings.embedding_dim), Saved(flat)

    def backward(self, tape: Saved, dy: Array) -> None:
        indexes, padding = tape.value, self.settings.padding_idx
        if padding is not None:
            indexes = np.where(indexes == padding, -1, indexes)
        self.backend.add_to_rows(self.gradients["weight"], indexes, self._rows(dy))


class Dropout(_Layer[DropoutSettings]):
    def forward(self, x: Array, random: RandomSequence | None) -> tuple[Array, Saved]:
        """Without `random` this is inference."""
        if random is None:
            return x.copy(), Saved(None)
        tape = Saved(random.draw())
        return self.backward(tape, x), tape  # The layer is its own transpose.

    def backward(self, tape: Saved, dy: Array) -> Array:
        wide = self.backend.dense(dy, wide_dtype(dy))
        return self.backend.dropout(wide, self.settings.p, tape.value)
