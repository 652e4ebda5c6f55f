"""What a backend computes, beyond the primitives."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape, Typed
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.operations.parameters import Array
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.settings.optimizers import Group
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.interface.arrays import Arrays
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Engine, Parameters
from seqwire_server.backends.interface.text import Found, Search
from seqwire_server.backends.interface.work import Work


@dataclass
class Slot:
    """A value to optimise. It and its gradient may be views; the moments are dense."""

    value: Array
    gradient: Array
    moments: Sequence[Array]


class RowGroups(NamedTuple):
    """On the device: group g is the rows order[bounds[g] : bounds[g + 1]], and may be empty. The
    others' indexes all differ."""

    indexes: Array
    bounds: Array
    order: Array


class Updater(Protocol):
    def step(self, groups: Sequence[Group], written: Sequence[bool]) -> Work:
        """Clip, update unless the gradients' norm is not finite, and zero. It gives the norm.

        The groups cover the slots in order, and are clipped together. A slot whose gradient was not
        `written` is left as it is, and counted as skipped.
        """


class Backend(Arrays):
    """A device with the arithmetic of layers, CTC and optimisers."""

    half_products = False  # Whether `multiply` and `add_outer_products` take 16-bit factors.

    # Building blocks. Arrays are dense unless stated, and floating ones are float32 or float64,
    # or whatever else the backend's own engines use. A `count` or a `key` is the first number of an
    # int64 array on the device. A row is a vector along the last axis.

    @abstractmethod
    def pad(self, x: Array, count: Array, capacity: int, dtype: str) -> Array:
        """A new matrix of `capacity` rows: the first `count` of x, and then zeros."""

    @abstractmethod
    def multiply(self, rows: Array, matrix: Array, *, transpose: bool, fast: bool = False) -> Array:
        """rows @ matrix, or rows @ matrix.T. `fast` allows TF32."""

    @abstractmethod
    def add_outer_products(
        self, target: Array, a: Array, b: Array, *, parts: int = 1, fast: bool = False
    ) -> None:
        """target += a.T @ b. With `parts`, the target and the columns of a and of b are each cut
        into that many, and part meets part. Only the size of the target counts, not its shape."""

    @abstractmethod
    def add_column_sums(self, *pairs: tuple[Array, Array]) -> None:
        """For one or two (target, rows) of equal sizes, add the sum of the rows to the target."""

    @abstractmethod
    def add_bias(self, rows: Array, bias: Array) -> None:
        """Add it to each row."""

    @abstractmethod
    def add_to_rows(self, target: Array, groups: RowGroups, rows: Array) -> None:
        """Add each group's rows, in a fixed order, to the target's row with its index."""

    @abstractmethod
    def dropout(self, x: Array, count: Array, capacity: int, p: float, key: Array) -> Array:
        """As `pad`, under the mask that `randomness` defines for `key`, and divided by 1 - p."""

    @abstractmethod
    def pack(self, packing: Packing, padded: Array, dtype: str) -> Array:
        """The rows of a padded batch of that type."""

    @abstractmethod
    def unpack(self, packing: Packing, rows: Array) -> Array:
        """An array that begins with the padded batch of some rows, with zeros in the padding."""

    # Families of operations

    @abstractmethod
    def check_engine(self, engine: str) -> None:
        """Raise UnsupportedError unless the backend has that engine."""

    def disable_cudnn(self, why: str) -> None:
        """From now on that engine is refused, and "auto" does without it."""

    @abstractmethod
    def ctc_loss(
        self,
        settings: CtcSettings,
        x: Typed,
        targets: Targets,
        weights: NDArray[np.float64],
        grad: bool,
    ) -> Work:
        """It takes x, and gives each sequence's loss times its weight, and their derivative or
        None. Both are in the type in which x is summed."""

    @abstractmethod
    def ctc_workspace_bytes(
        self, settings: CtcSettings, shape: Shape, dtype: str, targets: Targets, grad: bool
    ) -> int:
        """A bound on what `ctc_loss` allocates for an x of that shape and type."""

    @abstractmethod
    def ctc_align(
        self, settings: CtcSettings, x: Array, targets: Targets
    ) -> tuple[Array, Array, Array]:
        """The three results of `CtcAlign` in the protocol. `x` is [frames, batch, classes],
        with dense classes."""

    @abstractmethod
    def ctc_search(
        self, settings: CtcSettings, x: Array, lengths: NDArray[np.int64], beam: int, nbest: int
    ) -> tuple[Array, Array, Array]:
        """The three results of `CtcDecode`, by prefix beam search. `x` is as in `ctc_align`."""

    @abstractmethod
    def text_search(self, search: Search, x: Array, lengths: NDArray[np.int64]) -> Found:
        """Beam search for words. `x` is dense float32 log-probabilities, [rows, classes], with the
        sequences end to end. All are finite, and no sequence is empty."""

    @abstractmethod
    def rnn_engines(
        self, settings: RnnSettings, parameters: Parameters
    ) -> Callable[[Packing], Engine]:
        """Return what picks the engine for a batch, from its shape alone."""

    @abstractmethod
    def updater(self, slots: Sequence[Slot], steps: Array, skipped: Array) -> Updater:
        """The int64 `steps` counts the updates made, and `skipped` those that each slot missed."""
