"""The primitives that a backend provides, in which definitions are written once for all backends.

Arrays may be any views. An input shares no memory with the output, unless each element of the
output is computed from the same place of that input.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.operations.parameters import Array

# A function of arrays that is defined once, at the top of a module, since a GPU keeps a kernel for
# each. It may use what the GPU's tracing.py knows of NumPy, and no branch on its arguments.
Formula: TypeAlias = Callable[..., Any]
Reduction: TypeAlias = Literal["sum", "max", "min"]
Repeat: TypeAlias = Callable[[Sequence[Array]], None]

NOISE_STEP = 0x9E3779B97F4A7C15  # A key that is so much larger skips one number of a `Noise`.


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
        has_tensor_cores: those of compute capability 8.0 or later.
        require: raises unless the present caller has room for so many bytes more. The CPU, whose
            allocations are not metered, asks before temporaries that `scratch` does not include.
    """

    xp: Any
    has_tensor_cores = False
    require: Callable[[int], None] = staticmethod(lambda _: None)
    from_host: Callable[[NDArray[Any]], Array]
    to_host: Callable[[Array], NDArray[Any]]

    def restride(self, array: Array, shape: Shape, strides: Shape) -> Array:
        """Another view from the array's first element on. These strides count bytes."""
        return self.xp.lib.stride_tricks.as_strided(array, shape, strides)

    def diagonal(self, array: Array) -> Array:
        """A writable view, as one row."""
        return self.restride(array, (1, min(array.shape)), (0, sum(array.strides)))

    def empty(self, shape: Shape, dtype: Any) -> Array:
        """Scratch, for the present call."""
        return self.xp.empty(shape, dtype)

    def dense(self, array: Array, dtype: Any = None) -> Array:
        """In row-major order, and of that type: the array itself, or a copy in scratch."""
        if array.flags.c_contiguous and (dtype is None or array.dtype == dtype):
            return array
        self.copy(copy := self.empty(array.shape, dtype or array.dtype), array)
        return copy

    def record(self, call: Callable[[], object], arrays: Sequence[Array]) -> Repeat | None:
        """Make a call that writes through primitives alone. If it touched only those dense arrays
        and scratch, a GPU returns what makes the same launches on others of their shapes and types.
        That keeps no array alive."""
        call()
        return None

    def launch(
        self,
        file: str,
        kernel: str,
        like: Array,
        blocks: int,
        threads: int,
        *arguments: object,
        **macros: object,
    ) -> None:
        """On a GPU, launch a kernel of a file in `kernels`. `Store` is `like`'s type, if any."""
        raise NotImplementedError

    def each(self, formula: Formula, outs: Sequence[Array], *columns: Sequence[Array]) -> None:
        """`elementwise` for each of `outs`, on the array at its place in each column."""
        for out, *inputs in zip(outs, *columns, strict=True):
            self.elementwise(formula, out, *inputs)

    @abstractmethod
    def copy(self, out: Array, source: "Array | float") -> None:
        """The source broadcasts, and is converted as in C."""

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
    def totals(
        self,
        reduction: Reduction,
        formula: Formula,
        out: Array,
        arrays: Sequence[Array],
        number: float,
    ) -> None:
        """out[n], in float64, reduces all of formula(arrays[n], number). It is 0 for no element."""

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
        """c = beta * c + alpha * a @ b. No axis is empty, and with beta 0, c is not read.

        The three may be stacks of matrices, with the same leading axes. 16-bit factors are summed
        in float32, which c may then be. `fast` allows TF32.
        """

    @abstractmethod
    def contract(self, c: Array, a: Array, b: Array, bias: Array, fast: bool) -> None:
        """c = a @ b + bias, for stacks whose rows, columns and terms each have up to four axes.

        c is [stack, *rows, *columns], a is [stack, *rows, *terms] and b [stack, *terms, *columns].
        They have one type and no empty axis, and b may be far larger than its memory, as a view
        of windows is. The bias is None, or broadcasts to [stack, *rows].
        """

    @abstractmethod
    def multiply_lower(self, c: Array, a: Array, alpha: float, beta: float, fast: bool) -> None:
        """The same with a.T for b, on and below the diagonal only."""

    @abstractmethod
    def cholesky(self, a: Array) -> Array:
        """A new factor from the lower triangle. Without one: LinAlgError, or a bad pivot."""

    @abstractmethod
    def invert_lower(self, lower: Array, out: Array) -> None:
        """Write the inverse of a dense, lower triangular matrix to another."""


def contracted(c: Array, a: Array, b: Array) -> tuple[Shape, Shape, Shape]:
    """The shapes of the rows, the columns and the terms in `contract`."""
    cut = (c.ndim + a.ndim - b.ndim + 1) // 2
    return c.shape[1:cut], c.shape[cut:], a.shape[cut:]


def merged_axes(shape: Shape, arrays: Sequence[tuple[int, Shape, Shape]]) -> list[list[int]]:
    """As few axes as walk `shape` in the first array's order: each a size, and every array's step.

    An array is its item's size, its own shape, which broadcasts, and its strides in bytes.
    """
    every = [
        [0] * (len(shape) - len(own))
        + [s // item * (n > 1) for n, s in zip(own, strides, strict=True)]
        for item, own, strides in arrays
    ]
    merged: list[list[int]] = []
    for size, *steps in sorted(zip(shape, *every, strict=True), key=lambda axis: -abs(axis[1])):
        if merged and merged[-1][1:] == [size * step for step in steps]:
            merged[-1] = [merged[-1][0] * size, *steps]
        elif size > 1:
            merged.append([size, *steps])
    return merged
