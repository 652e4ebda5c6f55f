"""Linear, embedding and dropout layers. Half-precision activations are summed in float32."""

from functools import partial
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Typed
from seqwire._shared.settings.layers import (
    DropoutSettings,
    EmbeddingSettings,
    FeedforwardSettings,
    LinearSettings,
    parameter_dtype,
)
from seqwire_server.backends.interface import Array, Backend, RowGroups, as_rows
from seqwire_server.backends.interface.work import Work, signed

_Settings = TypeVar("_Settings", bound=FeedforwardSettings)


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
        self._fast = settings.precision == "fast"
        rounds = self._fast and backend.half_products
        self._factors = settings.dtype if rounds else parameter_dtype(settings)
        self._weight: Array = None  # As a factor: the parameter itself, or a rounded copy.
        self._version: int | None = None

    def apply(self, x: Array, version: int) -> Array:
        """The rows of y. `version` moves whenever the weight may have changed."""
        rows = self.backend.dense(x, self._factors).reshape(as_rows(x.shape))
        y = self.backend.multiply(rows, self._factor(version), transpose=True, fast=self._fast)
        if self.settings.bias:
            self.backend.add_bias(y, self.parameters["bias"])
        return y

    def forward(self, x: Typed, version: int, training: bool) -> Work:
        """The work takes x and gives y."""
        if not training:
            return Work(lambda _, x: (self.apply(x, version),))
        rows = as_rows(x.shape)[0]
        capacity = self.backend.bucket(rows)

        def launch(count: Array, x: Array) -> tuple[Array]:
            return (self.apply(self._padded(x, count, capacity), version),)

        return Work(launch, np.array([rows]), capacity)

    def backward(self, dy: Typed, version: int) -> Work:
        """The work takes dy and x, adds to the gradients, and gives dx."""
        rows = as_rows(dy.shape)[0]
        capacity = self.backend.bucket(rows)
        return Work(partial(self._backward, capacity, version), np.array([rows]), capacity)

    def _backward(
        self, capacity: int, version: int, count: Array, dy: Array, x: Array
    ) -> tuple[Array]:
        backend, fast = self.backend, self._fast
        dy, x = self._padded(dy, count, capacity), self._padded(x, count, capacity)
        dx = backend.multiply(dy, self._factor(version), transpose=False, fast=fast)
        backend.add_outer_products(self.gradients["weight"], dy, x, fast=fast)
        if self.settings.bias:
            backend.add_column_sums((self.gradients["bias"], dy))
        return (dx,)

    def _padded(self, array: Array, count: Array, capacity: int) -> Array:
        backend, shape = self.backend, as_rows(array.shape)
        dense = backend.dense(array, self.settings.dtype)
        if shape[0] == capacity and not backend.is_capturing and backend.is_aligned(dense):
            return backend.convert(dense, self._factors).reshape(shape)
        return backend.pad(dense, count, capacity, self._factors)

    def _factor(self, version: int) -> Array:
        if self.backend.is_capturing:  # A graph makes its own copy each time.
            return self.backend.convert(self.parameters["weight"], self._factors)
        if version != self._version:
            self._weight = self.backend.convert(self.parameters["weight"], self._factors)
            self._version = version
        return self._weight


class Embedding(_Layer[EmbeddingSettings]):
    def forward(self, indexes: NDArray[np.int64], training: bool) -> Work:
        """The indexes are flat. The work gives y."""
        table = np.zeros(self.backend.bucket(len(indexes)) if training else len(indexes), np.int64)
        table[: len(indexes)] = indexes
        weight, key = self.parameters["weight"], len(table) if training else None
        return Work(lambda rows: (weight.take(rows, axis=0),), table, key)

    def backward(self, indexes: NDArray[np.int64]) -> Work:
        """The work takes dy, and adds to the gradient."""
        backend, settings = self.backend, self.settings
        # NumPy's stable sort is a radix sort for narrow integers.
        order = indexes.astype(np.min_scalar_type(settings.num_embeddings)).argsort(kind="stable")
        if settings.padding_idx is not None:
            order = order[indexes[order] != settings.padding_idx]
        ordered = indexes[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=-1))
        capacity = backend.bucket(len(indexes))
        groups = min(capacity, settings.num_embeddings)
        unused = np.full(groups - len(starts) + 1, len(order))

        def launch(table: Array, dy: Array) -> tuple[None]:
            grouped = RowGroups(
                table[:groups], table[groups : 2 * groups + 1], table[2 * groups + 1 :]
            )
            backend.add_to_rows(
                self.gradients["weight"], grouped, backend.dense(dy, settings.dtype)
            )
            return (None,)

        table = np.concatenate([ordered[starts], unused[1:], starts, unused, order])
        return Work(launch, table, capacity, 2 * groups + 1 + capacity)


class Dropout(_Layer[DropoutSettings]):
    def apply(self, x: Typed, key: int | None) -> Work:
        """The work takes x and gives y, or dy and dx, since the layer is its own transpose.
        Without a key this is inference."""
        backend, dtype, (rows, width) = self.backend, x.dtype, as_rows(x.shape)
        if key is None:
            return Work(lambda _, x: (backend.dense(x, dtype, copy=True),))
        capacity = backend.bucket(rows)

        def launch(table: Array, x: Array) -> tuple[Array]:
            dense = backend.dense(x, dtype)
            return (backend.dropout(dense, table, capacity, self.settings.p, table[1:]),)

        return Work(launch, np.array([rows, signed(key)]), (capacity, width, dtype))
