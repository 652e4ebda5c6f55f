"""What a backend provides."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.rules.checks import ITEM_BYTES, Shape
from seqwire._shared.rules.ctc import CtcSettings
from seqwire._shared.rules.layout import Layout
from seqwire._shared.rules.optimizers import AdamSettings, SgdSettings
from seqwire._shared.rules.rnn import RnnSettings

if TYPE_CHECKING:
    from seqwire_server.backends.ctc import Targets
    from seqwire_server.backends.matrix.engine import MatrixEngine
    from seqwire_server.backends.rnn.engine import Engine, Parameters
    from seqwire_server.backends.rnn.packing import Packing

Array: TypeAlias = Any  # NumPy's or CuPy's.

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ITEM_BYTES
}


def wide_dtype(array: Array) -> str:
    """The type in which a floating array is summed."""
    return "float64" if array.itemsize == 8 else "float32"


class Pending(Protocol):
    """Bytes on their way from the device. Any thread may take them, once they are done."""

    def done(self) -> bool: ...
    def result(self) -> bytes | memoryview: ...


@dataclass
class Slot:
    """A value to optimise. It and its gradient may be views; the moments are dense."""

    value: Array
    gradient: Array
    moments: Sequence[Array]


class Replay(NamedTuple):
    """Captured work, with the memory that it needs and what keeps that."""

    run: Callable[[], None]
    size_bytes: int = 0
    kept: object = None


class Updater(Protocol):
    def step(self, settings: AdamSettings | SgdSettings, written: Sequence[bool]) -> Array:
        """Clip, update unless the gradients' norm is not finite, and zero. Return the norm.

        A slot whose gradient was not `written` is left as it is, and counted as skipped.
        """


class Backend(ABC):
    """One device. Calls come from one thread and take effect in order, maybe after they return."""

    name: str
    device: str
    memory_bytes: int
    xp: Any  # numpy or cupy, for arithmetic that both spell alike.
    matrices: "MatrixEngine"

    # Arrays

    def empty(self, shape: Shape, dtype: str) -> Array:
        """The memory may hold another session's data: write all of it before a client can read."""
        return self.xp.empty(shape, NUMPY_DTYPES[dtype])

    def zeros(self, shape: Shape, dtype: str) -> Array:
        return self.xp.zeros(shape, NUMPY_DTYPES[dtype])

    def convert(self, array: Array, dtype: str) -> Array:
        """The array as `dtype`: itself, if it is."""
        return array if array.dtype == NUMPY_DTYPES[dtype] else array.astype(NUMPY_DTYPES[dtype])

    def dense(self, array: Array, dtype: str, *, copy: bool = False) -> Array:
        """The array as `dtype` and in row-major order: itself, if it is and `copy` allows."""
        if not copy and array.dtype == NUMPY_DTYPES[dtype] and array.flags.c_contiguous:
            return array
        return array.astype(NUMPY_DTYPES[dtype], order="C")

    @abstractmethod
    def view(self, array: Array, layout: Layout) -> Array:
        """A view of a dense array, whose bounds the layout stays within."""

    @abstractmethod
    def release_cache(self) -> None:
        """Give memory that no array uses back to the system."""

    @abstractmethod
    def meter(self, pay: Callable[[int], object]) -> None:
        """From now on, call `pay` with the size of each allocation that can be seen, before it is
        made. That may raise; what it returns is kept for as long as the memory."""

    @abstractmethod
    def check(self) -> None:
        """Raise SessionLostError if the device has failed for good. This does not wait for it."""

    # Transfers

    @abstractmethod
    def from_host(self, values: NDArray[Any]) -> Array:
        """Dense values on the device. Neither they nor the result may be written to afterwards."""

    @abstractmethod
    def write(self, array: Array, offset_bytes: int, data: bytes | memoryview) -> None:
        """Fill in the next bytes of a new, dense array. None need be there before the last."""

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]:
        """Wait for the values, and copy them."""

    @abstractmethod
    def download(self, array: Array, offset_bytes: int, size_bytes: int) -> Pending:
        """Start to copy some of a dense array's present bytes."""

    @abstractmethod
    def fence(self) -> Pending:
        """No bytes, which arrive when all earlier work is done."""

    # Replaying and timing

    def capture(self, work: Callable[[], None]) -> Replay:
        """Change no array yet, but return what does that work each time it runs.

        `work` may be called just once, now. So it waits for no value, does the same every time,
        and uses only `xp`'s elementwise functions, `matrices` and constants from the host.
        """
        return Replay(work)

    def mark(self) -> Any:
        """The moment at which the device has done all earlier work."""
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        """Wait for two marks."""
        return float(end - start)

    # Building blocks. Arrays are dense unless stated, and floating ones are float32 or float64,
    # or whatever else the backend's own engines use.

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
    def add_to_rows(self, target: Array, indexes: NDArray[np.int64], rows: Array) -> None:
        """target[indexes[i]] += rows[i], in a fixed order. A negative index skips its row."""

    @abstractmethod
    def dropout(self, x: Array, p: float, key: int) -> Array:
        """A copy of x under the mask that `randomness` defines for `key`, divided by 1 - p."""

    @abstractmethod
    def pack(self, packing: "Packing", padded: Array) -> Array:
        """The rows of a padded batch, of any type."""

    @abstractmethod
    def unpack(self, packing: "Packing", rows: Array) -> Array:
        """The padded batch of some rows, with zeros in the padding."""

    # Families of operations

    @abstractmethod
    def check_engine(self, engine: str) -> None:
        """Raise UnsupportedError unless the backend has that engine."""

    @abstractmethod
    def ctc_loss(
        self,
        settings: CtcSettings,
        x: Array,
        targets: "Targets",
        weights: NDArray[np.float64],
        grad: Array | None,
    ) -> Array:
        """Return each sequence's loss times its weight, and fill `grad` with their derivative.

        `x` and `grad` are [frames, batch, classes], with equal strides and dense classes.
        """

    @abstractmethod
    def ctc_workspace_bytes(
        self, settings: CtcSettings, shape: Shape, dtype: str, targets: "Targets", grad: bool
    ) -> int:
        """A bound on what `ctc_loss` allocates for an x of that shape and type."""

    @abstractmethod
    def ctc_align(
        self, settings: CtcSettings, x: Array, targets: "Targets"
    ) -> tuple[Array, Array, Array]:
        """The three results of `CtcAlign` in the protocol. `x` is as in `ctc_loss`."""

    @abstractmethod
    def ctc_search(
        self, settings: CtcSettings, x: Array, lengths: NDArray[np.int64], beam: int, nbest: int
    ) -> tuple[Array, Array, Array]:
        """The three results of `CtcDecode`, by prefix beam search. `x` is as in `ctc_loss`."""

    @abstractmethod
    def rnn_engines(
        self, settings: RnnSettings, parameters: "Parameters"
    ) -> Callable[["Packing"], "Engine"]:
        """Return what picks the engine for a batch, from its shape alone."""

    @abstractmethod
    def updater(self, slots: Sequence[Slot], steps: Array, skipped: Array) -> Updater:
        """The int64 `steps` counts the updates made, and `skipped` those that each slot missed."""
