"""The language in which matrices.py says what a member takes, and the check of a call.

Shapes are written with a letter for each axis. A letter stands for one size throughout a call,
and a digit for itself.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from seqwire._shared.rules.checks import INTEGERS, MAX_SIZE, Shape, Typed, has_dtype, invalid

PRECISIONS = ("float32", "float64")

Sizes: TypeAlias = dict[str, int]
Arguments: TypeAlias = Mapping[str, Any]


class Parameter(NamedTuple):
    """
    Attributes:
        kind: "dense", "indexes", "ranges", "elements", "references", one of `STRUCTURES`,
            "general" (dense or sparse), "real", "integer" or "flag".
        below: for indexes, the size that bounds them, or one size for each of a pair.
        skips: whether an index may be -1.
        converts: whether the operand may have the other precision.
    """

    kind: str
    axes: str = ""
    below: str = ""
    skips: bool = False
    converts: bool = False


STRUCTURES = {
    "sparse": "a sparse matrix, from Session.sparse",
    "block_diagonal": "a block-diagonal matrix, from Session.block_diagonal",
    "symmetric": "a symmetric matrix, from Session.symmetric",
    "triangular": "a triangular matrix, from Session.triangular",
}


class Result(NamedTuple):
    """A new tensor. It has the matrix's type unless it names one, and may depend on a flag."""

    axes: str
    dtype: str | None = None
    only_if: str | None = None


@dataclass(frozen=True)
class Signature:
    """
    Attributes:
        parameters: in Kaldi's order.
        axes: those of the matrix that the member is called on.
        scalars: which of alpha and beta it takes.
        writes: "self", the name of another parameter, or nothing.
        product: whether it takes a precision, and refuses operands that overlap the matrix.
        condition: what letters cannot say. It raises if the call is wrong.
    """

    parameters: dict[str, Parameter] = field(default_factory=dict)
    axes: str = "RC"
    scalars: tuple[str, ...] = ()
    writes: str | None = "self"
    product: bool = False
    result: Result | None = None
    condition: Callable[[Sizes, Arguments], None] | None = None

    def check_target(self, target: Typed) -> Sizes:
        has_dtype("self", target, *PRECISIONS)
        sizes: Sizes = {}
        fit("self", target.shape, self.axes, sizes)
        return sizes

    def check(self, target: Typed, arguments: Arguments) -> tuple[Sizes, tuple[Shape, str] | None]:
        """Return what each letter stands for, and the shape and type of the result."""
        sizes = self.check_target(target)
        for name, parameter in self.parameters.items():
            if parameter.axes:
                _check_operand(name, arguments[name], parameter, target.dtype, sizes)
        if self.condition:
            self.condition(sizes, arguments)
        result = self.result
        if result is None or (result.only_if and not arguments[result.only_if]):
            return sizes, None
        shape = tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in result.axes)
        return sizes, (shape, result.dtype or target.dtype)


class Elements(NamedTuple):
    """Rows and columns, [count, 2], and a weight for each."""

    cells: Any
    weights: Any


class References(NamedTuple):
    """Matrices, and for each row of the target a pair: which of them, and which of its rows.
    The first of a pair is -1 where there is no row."""

    matrices: list[Any]
    places: Any


def fit(name: str, shape: Shape, axes: str, sizes: Sizes) -> None:
    """Check a shape against its letters, and note the sizes of those that are new."""
    if len(shape) == len(axes):
        for axis, size in zip(axes, shape, strict=True):
            if size != (int(axis) if axis.isdigit() else sizes.setdefault(axis, size)):
                break
            if size > MAX_SIZE:
                raise invalid(f"{name}.shape", shape, f"at most {MAX_SIZE} on each axis")
        else:
            return
    wanted = [axis if axis.isdigit() else str(sizes.get(axis, "any")) for axis in axes]
    raise invalid(f"{name}.shape", shape, f"({', '.join(wanted)}{',' * (len(axes) == 1)})")


def _check_operand(name: str, value: Any, parameter: Parameter, dtype: str, sizes: Sizes) -> None:
    if parameter.kind == "elements":
        has_dtype(f"{name}.weights", value.weights, dtype)
        fit(f"{name}.weights", value.weights.shape, parameter.axes[0], sizes)
        value = value.cells
    elif parameter.kind == "references":
        value = value.places
    if parameter.kind in ("indexes", "ranges", "elements", "references"):
        has_dtype(name, value, *INTEGERS)
    elif value.dtype != dtype:
        has_dtype(name, value, *(PRECISIONS if parameter.converts else (dtype,)))
    fit(name, value.shape, parameter.axes, sizes)


def check_referred(name: str, matrix: Typed, target: Typed) -> None:
    """Check a matrix that row references point into."""
    has_dtype(name, matrix, target.dtype)
    fit(name, matrix.shape, "NC", {"C": target.shape[-1]})
