"""What an operation takes and gives. Its definition's annotations say so, with the types here.

Shapes are written with a letter for each axis. A letter stands for one size throughout a call, 2
for a pair, and a leading `*` for any number of axes, again the same throughout.
"""

import inspect
import numbers
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import (
    FLOATS,
    INTEGERS,
    MAX_PARTS,
    MAX_SIZE,
    Sizes,
    fit,
    has_dtype,
    invalid,
)

Array: TypeAlias = Any  # NumPy's or CuPy's.

REQUIRED: Any = inspect.Parameter.empty
ATTRIBUTES = ("real", "integer", "flag", "text", "integers")
STRUCTURES = {
    "sparse": "a sparse matrix, from Session.sparse",
    "block_diagonal": "a block-diagonal matrix, from Session.block_diagonal",
    "symmetric": "a symmetric matrix, from Session.symmetric",
    "triangular": "a triangular matrix, from Session.triangular",
}


class Parameter(NamedTuple):
    """
    Attributes:
        kind: what the caller gives, and in brackets what the definition gets if that differs:
            "tensor" (an array), or "tensors" (a list of them);
            "counts": an integer tensor (an int64 array on the host);
            "operand": a tensor (the server's `Value`, for an object's method to look into);
            "indexes" or "ranges" (`Indexes`), "elements", "references";
            one of `STRUCTURES`, or "general" for dense or sparse;
            "texts": a list of strings;
            "object": something else that the server holds; or one of `ATTRIBUTES`.
        axes: None for any shape.
        dtypes: those that an operand may have, or the texts that an attribute may be, if not any.
        numbers: whether a `Number` may stand for the tensor (a float or an int).
        as_value: whether the definition gets the server's `Value` for a tensor, in the place of
            its array. It may then share memory with what the call writes.
        own_type: whether its type may differ. All other operands of a call have one type.
        below: for indexes, the letter that bounds them, or one letter for each of a pair.
        skips: whether an index may be -1.
        distinct: whether references must name each row at most once.
        noun: for an object, what it must be.
        default: None if it may be left out.
    """

    kind: str
    axes: str | None = None
    dtypes: tuple[str, ...] = ()
    own_type: bool = False
    below: str = ""
    skips: bool = False
    distinct: bool = False
    noun: str = ""
    numbers: bool = False
    as_value: bool = False
    default: Any = REQUIRED

    @property
    def is_operand(self) -> bool:
        return self.kind not in (*ATTRIBUTES, "object", "texts")

    def attribute(self, name: str, value: Any) -> Any:
        """Check a value of one of `ATTRIBUTES`, and return it as a plain one."""
        match self.kind:
            case "real":
                if not isinstance(value, (float, numbers.Real)):
                    raise invalid(name, repr(value), "a real number")
                return float(value)
            case "integer":
                return checks.integer(name, value, -MAX_SIZE)
            case "flag":
                return checks.flag(name, value)
            case "integers":
                return checks.as_sizes(name, value)
        if not self.dtypes and isinstance(value, str):
            return value
        if name == "dtype":
            return checks.dtype_name(value, self.dtypes)
        return checks.choice(name, value, self.dtypes or ["any text"])

    def check(self, name: str, value: Any, dtype: str, sizes: Sizes) -> str:
        """Check an operand against the call's type and sizes so far, and return that type."""
        match self.kind:
            case "tensor":
                if type(value) is Number:
                    return dtype
            case "tensors":
                checks.integer(f"len({name})", len(value), 1, MAX_PARTS)
                each = self._replace(kind="tensor")
                for index, part in enumerate(value):
                    dtype = each.check(f"{name}[{index}]", part, dtype, sizes)
                return dtype
            case "elements":
                checks.has_dtype(f"{name}.weights", value.weights, dtype)
                fit(f"{name}.weights", value.weights.shape, "N", sizes)
                value = value.cells
            case "references":
                for index, matrix in enumerate(value.matrices):
                    check_referred(f"{name}.matrices[{index}]", matrix, dtype, sizes["C"])
                value = value.places
        if self.own_type or not dtype:
            if value.dtype not in self.dtypes:
                has_dtype(name, value, *self.dtypes)
            dtype = dtype if self.own_type else value.dtype
        elif value.dtype != dtype:
            has_dtype(name, value, dtype)
        if self.axes is not None:
            fit(name, value.shape, self.axes, sizes)
        return dtype

    def __str__(self) -> str:
        axes = self.axes[0] if self.axes and self.kind in ("elements", "references") else self.axes
        if not self.is_operand:
            return self.noun or " | ".join(map(repr, self.dtypes)) or self.kind
        prefix = {"general": "dense or sparse", "indexes": "int", "ranges": "int", "counts": "int"}
        if self.kind in ("tensor", "tensors", "operand"):
            named = {FLOATS: "float", INTEGERS: "int", checks.NUMBERS: "number", ("bool",): "bool"}
            prefix[self.kind] = "list of " * (self.kind == "tensors") + named.get(self.dtypes, "")
        return prefix.get(self.kind, self.kind) + spelled(axes)


class Number(NamedTuple):
    """An operand of an elementwise operation that is not rounded to the others' type."""

    array: float
    shape: tuple[()] = ()


class Result(NamedTuple):
    """A new tensor, or a new object if it has a `noun`.

    Attributes:
        axes: None if the operation's rule gives the shape.
        dtype: by default that of the operands.
        only_if: a flag without which there is no such result.
    """

    axes: str | None = None
    dtype: str | None = None
    only_if: str = ""
    noun: str = ""


class Elements(NamedTuple):
    """Rows and columns, [count, 2], and a weight for each."""

    cells: Any
    weights: Any


class References(NamedTuple):
    """Matrices, and for each row of the target a pair: which of them, and which of its rows.
    The first of a pair is -1 where there is no row."""

    matrices: list[Any]
    places: Any


def floats(axes: str | None = None) -> Parameter:
    return Parameter("tensor", axes, FLOATS)


def choice(*options: str) -> Parameter:
    return Parameter("text", dtypes=options)


Tensor: TypeAlias = Annotated[Array, Parameter("tensor", None, checks.DTYPES)]
Numbers: TypeAlias = Annotated[Array, Parameter("tensor", None, checks.NUMBERS)]
Integers: TypeAlias = Annotated[Array, Parameter("tensor", None, INTEGERS)]
Bits: TypeAlias = Annotated[Array, Parameter("tensor", None, (*INTEGERS, "bool"))]
Floats: TypeAlias = Annotated[Array, floats()]
SameShape: TypeAlias = Annotated[Array, floats("*")]
Rows: TypeAlias = Annotated[Array, floats("*N")]
Row: TypeAlias = Annotated[Array, floats("N")]
Mask: TypeAlias = Annotated[Array, Parameter("tensor", None, ("bool",), own_type=True)]
OUT = Parameter("tensor", None, checks.DTYPES, own_type=True, default=None)
COUNTS = Parameter("counts", None, INTEGERS, own_type=True)
Counts: TypeAlias = Annotated[NDArray[np.int64], COUNTS]
OptionalCounts: TypeAlias = Annotated[NDArray[np.int64] | None, COUNTS]
Real: TypeAlias = Annotated[Any, Parameter("real")]
Integer: TypeAlias = Annotated[Any, Parameter("integer")]
Flag: TypeAlias = Annotated[Any, Parameter("flag")]
Precision: TypeAlias = Annotated[str, choice("exact", "fast")]  # "fast" allows TF32.
Texts: TypeAlias = Annotated[Any, Parameter("texts")]
Scope: TypeAlias = Any  # The caller's session on the server, which its objects' methods take.


def spelled(axes: str | None) -> str:
    return "[...]" if axes is None else f"[{', '.join(axes)}]"


def check_referred(name: str, matrix: checks.Typed, dtype: str, width: int) -> None:
    """Check a matrix that row references point into."""
    has_dtype(name, matrix, dtype)
    fit(name, matrix.shape, "NC", {"C": width})
