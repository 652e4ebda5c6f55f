"""The primitives that a backend provides, in which definitions are written once for all backends.

Arrays may be any views. An input shares no memory with the output, unless each element of the
output is computed from the same place of that input.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.operations.parameters import Array

# A function of arrays that is defined once, at the top of a module, since a GPU keeps a kernel for
# each. It may use what the GPU's tracing.py knows of NumPy, and no branch on its arguments.
Formula: TypeAlias = Callable[..., Any]
Reduction: TypeAlias = Literal["sum", "max", "min"]


class Picked(NamedTuple):
    """array[rows[i], cols[j]], where None stands for i or j itself."""

    array: Array
    rows: "Array | None" = None
    cols: "Array | None" = None


class Folded(NamedTuple):
    """The sum of the array's tiles, each of the output's shape."""

    array: Array


class Noise(NamedTuple):
    """The numbers that `randomness` defines for that key, in row-major order."""

    law: Literal["uniform", "normal"]
    key: int


Input: TypeAlias = "Array | float | Picked | Folded | Noise"


class Selection(NamedTuple):
    """Entry n is for the row targets[n], and no two entries have one row. Its mixture is the sum,
    in order, of weights[k] * source[sources[k]] for k from starts[n] to stops[n].

    Without `starts` and `stops`, k is n alone, and the source -1 is zeros. Without `targets` or
    `sources` the row is n or k itself, and without `weights` they are 1.

    Attributes:
        terms: the number of rows in all mixtures together.
    """

    entries: int
    terms: int
    starts: "Array | None" = None
    stops: "Array | None" = None
    sources: "Array | None" = None
    targets: "Array | None" = None
    weights: "Array | None" = None


class Primitives(ABC):
    """
    Attributes:
        xp: numpy or cupy, for what both spell alike.
        from_host: dense values on the device. Neither they nor the result may be written to.
        to_host: waits for an array's values.
    """

    xp: Any
    from_host: Callable[[NDArray[Any]], Array]
    to_host: Callable[[Array], NDArray[Any]]

    def restride(self, array: Array, shape: Shape, strides: Shape) -> Array:
        """Another view from the array's first element on. These strides count bytes."""
        return self.xp.lib.stride_tricks.as_strided(array, shape, strides)

    def diagonal(self, array: Array) -> Array:
        """A writable view, as one row."""
        return self.restride(array, (1, min(array.shape)), (0, sum(array.strides)))

    def repeatable(
        self, call: Callable[[], object], arrays: list[Array]
    ) -> list[Callable[[], None]] | None:
        """Make a call of primitives. If it touched those arrays alone, the engine may return steps
        that do the same again with no planning. They do not keep the arrays alive."""
        call()
        return None

    def launch(
        self, file: str, kernel: str, like: Array, blocks: int, threads: int, *arguments: object
    ) -> None:
        """On a GPU, launch a kernel from a file in `kernels`. Its `Store` is `like`'s type."""
        raise NotImplementedError

    @abstractmethod
    def elementwise(self, formula: Formula, out: Array, *inputs: "Array | float") -> None:
        """out = formula(*inputs). Arrays have any types and axes, and broadcast to `out`."""

    @abstractmethod
    def map(
        self, formula: Formula, out: Array, *inputs: Input, above_diagonal: bool = False
    ) -> None:
        """The same for float32 and float64 matrices, in the type of `out`, with more inputs."""

    @abstractmethod
    def total(self, reduction: Reduction, formula: Formula, *inputs: "Array | float") -> Array:
        """Partly reduce formula(*inputs), in float64: to one short row, for `lines` to finish."""

    @abstractmethod
    def lines(self, formula: Formula, out: Array, *inputs: "Array | float") -> None:
        """out = formula(*inputs), where the formula may reduce the last axis and keep it as 1.

        Arrays broadcast to the first input, which is not empty. Its type is the least in which to
        compute.
        """

    @abstractmethod
    def mix(
        self,
        formula: Formula,
        target: Array,
        source: Array,
        selection: Selection,
        *scalars: float,
    ) -> None:
        """For each entry of the selection: its row of the target = formula(that row, its mixture
        of the source's rows, *scalars)."""

    @abstractmethod
    def multiply(self, c: Array, a: Array, b: Array, alpha: float, beta: float, fast: bool) -> None:
        """c = beta * c + alpha * a @ b. No axis is empty, and with beta 0, c is not read."""

    @abstractmethod
    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float, fast: bool) -> None:
        """The same with a.T for b, on and below the diagonal only."""

    @abstractmethod
    def cholesky(self, a: Array) -> Array:
        """A new factor from the lower triangle. Without one: LinAlgError, or a bad pivot."""

    @abstractmethod
    def invert_lower(self, lower: Array, out: Array) -> None:
        """Write the inverse of a dense, lower triangular matrix to another."""
