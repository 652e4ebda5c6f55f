"""Linear, embedding and dropout layers. Half-precision activations are summed in float32."""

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


class Linear(_Layer[LinearSettings]):
    def __init__(self, backend: Backend, settings: LinearSettings) -> None:
        super().__init__(backend, settings)
        self._fast, self._wide = settings.precision == "fast", parameter_dtype(settings)
        self._factors = settings.dtype if self._fast and backend.half_products else self._wide
        self._weight: Array = None  # As a factor: the parameter itself, or a rounded copy.
        self._version: int | None = None

    def forward(self, x: Array, version: int) -> tuple[Array, Saved]:
        """`version` moves whenever the weight may have changed."""
        backend = self.backend
        if version != self._version:
            self._weight = backend.convert(self.parameters["weight"], self._factors)
            self._version = version
        y = backend.multiply(self._factor(x), self._weight, transpose=True, fast=self._fast)
        if self.settings.bias:
            y = backend.convert(y, self._wide)
            y += self.parameters["bias"]
        return y.reshape(*x.shape[:-1], self.settings.out_features), Saved(x)

    def backward(self, tape: Saved, dy: Array) -> Array:
        backend, fast = self.backend, self._fast
        x, upstream = self._factor(tape.value), self._factor(dy)
        dx = backend.multiply(upstream, self._weight, transpose=False, fast=fast)
        backend.add_outer_products(self.gradients["weight"], upstream, x, fast=fast)
        if self.settings.bias:
            backend.add_column_sums((self.gradients["bias"], backend.convert(upstream, self._wide)))
        return dx.reshape(tape.value.shape)

    def _factor(self, array: Array) -> Array:
        return self.backend.dense(array, self._factors).reshape(-1, array.shape[-1])


class Embedding(_Layer[EmbeddingSettings]):
    def forward(self, indexes: NDArray[np.int64]) -> tuple[Array, Saved]:
        flat = indexes.reshape(-1)
        rows = self.parameters["weight"].take(self.backend.from_host(flat), axis=0)
        return rows.reshape(*indexes.shape, self.settings.embedding_dim), Saved(flat)

    def backward(self, tape: Saved, dy: Array) -> None:
        indexes, padding = tape.value, self.settings.padding_idx
        if padding is not None:
            indexes = np.where(indexes == padding, -1, indexes)
        rows = self.backend.dense(dy, wide_dtype(dy)).reshape(-1, dy.shape[-1])
        self.backend.add_to_rows(self.gradients["weight"], indexes, rows)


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
