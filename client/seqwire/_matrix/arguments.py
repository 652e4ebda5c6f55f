"""From what a caller passes to a member, to what its rule checks and the wire carries."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from seqwire._host import numeric
from seqwire._matrix import structured
from seqwire._matrix.structured import StructuredMatrix, integers
from seqwire._program import unrecorded
from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import MAX_SIZE, invalid
from seqwire._shared.rules.signatures import (
    STRUCTURES,
    Elements,
    Parameter,
    References,
    check_referred,
)
from seqwire._shared.rules.tensors import MAX_PARTS
from seqwire._tensor import Tensor, TensorLike, argument, resident
from seqwire.v1 import matrix_pb2 as pb

Pairs: TypeAlias = TensorLike | Sequence[tuple[int, int]]
WeightedCells: TypeAlias = Sequence[tuple[int, int, float]] | tuple[Tensor, Tensor]
RowReferences: TypeAlias = Sequence[tuple[Tensor, int] | None]
Sparse: TypeAlias = StructuredMatrix | Any  # Or one of SciPy's, which we do not import.


class Int32Pair(NamedTuple):
    """A row and a column, or the start and the end of a range that excludes its end."""

    first: int
    second: int


class MatrixElement(NamedTuple):
    """A weight for one cell of a matrix."""

    row: int
    column: int
    weight: float


def real(name: str, value: object) -> float:
    if not isinstance(value, float | numbers.Real):
        raise invalid(name, repr(value), "a real number")
    return float(value)


def prepare(target: Tensor, name: str, parameter: Parameter, value: Any, written: bool) -> Any:
    """Keep the result until the command is sent: it holds whatever was uploaded for it."""
    link, kind = target._link, parameter.kind
    if kind == "general":
        is_sparse = isinstance(value, StructuredMatrix) or structured.is_scipy(value)
        kind = "sparse" if is_sparse else "dense"
    match kind:
        case "dense" if written:
            return _on_server(target, name, value)
        case "dense":
            return argument(link, name, value, target.dtype)
        case "real":
            return real(name, value)
        case "integer":
            return checks.integer(name, value, -MAX_SIZE)
        case "flag":
            return checks.flag(name, value)
        case "indexes" | "ranges":
            return integers(link, name, value, *map(int, parameter.axes[1:]))
        case "elements":
            return _elements(target, name, value)
        case "references":
            return _references(target, name, value)
    return _structured(target, name, kind, value)


def encode(value: Any, message: pb.MatrixArgument) -> None:
    """Write a prepared value into its message."""
    match value:
        case bool():
            message.flag = value
        case int():
            message.integer = value
        case float():
            message.real = value
        case StructuredMatrix():
            message.structured.handle = value._handle.id
            message.structured.transposed = value._transposed
        case Elements(cells, weights):
            message.element_tensors.cells.CopyFrom(cells._operand())
            message.element_tensors.weights.CopyFrom(weights._operand())
        case References(matrices, places):
            message.references.matrices.extend(matrix._operand() for matrix in matrices)
            message.references.places.CopyFrom(places._operand())
        case _:
            message.tensor.CopyFrom(value._operand())


def _on_server(target: Tensor, name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise invalid(name, f"a {type(value).__name__}", "a matrix on the server")
    return resident(target._link, name, value, None)


def _structured(target: Tensor, name: str, kind: str, value: object) -> StructuredMatrix:
    if kind == "sparse" and structured.is_scipy(value):
        with unrecorded(target._link):  # It is a host value, and so a program's constant.
            return structured.sparse(target._link, value, None, None, None, target.dtype)
    if not isinstance(value, StructuredMatrix):
        raise invalid(name, f"a {type(value).__name__}", STRUCTURES[kind])
    if value.kind != kind:
        raise invalid(name, f"a {value.kind} matrix", STRUCTURES[kind])
    if value._handle.link is not target._link:
        raise invalid(name, "a matrix of another session", "one of this session", "NOT_FOUND")
    return value


def _elements(target: Tensor, name: str, value: object) -> Elements:
    link = target._link
    match value:
        case (Tensor() as cells, Tensor() as weights):
            return Elements(resident(link, name, cells, None), resident(link, name, weights, None))
        case Tensor():
            raise invalid(name, "one tensor", "a pair of them: the cells [N, 2] and weights [N]")
    table = numeric(name, value)
    if table.shape == (0,):
        table = table.reshape(0, 3)
    if table.shape[1:] != (3,):
        raise invalid(f"{name}.shape", table.shape, "(any, 3): a row, a column and a weight each")
    return Elements(
        integers(link, name, table[:, :2]), argument(link, name, table[:, 2], target.dtype)
    )


def _references(target: Tensor, name: str, value: object) -> References:
    if isinstance(value, Tensor) or not isinstance(value, Iterable):
        raise invalid(name, f"a {type(value).__name__}", "a list of (matrix, row), or indexes too")
    matrices: list[Tensor] = []
    positions: dict[object, int] = {}  # Equal views count once.
    places = []
    for index, reference in enumerate(value):
        where = f"{name}[{index}]"
        match reference:
            case None:
                places.append((-1, -1))
            case (Tensor() as matrix, row):
                key = matrix._held(where), matrix._layout
                if key not in positions:
                    check_referred(where, _on_server(target, where, matrix), target)
                    positions[key] = len(matrices)
                    matrices.append(matrix)
                row = checks.integer(f"{where}[1]", row, 0, len(matrix) - 1)
                places.append((positions[key], row))
            case _:
                raise invalid(where, repr(reference), "a matrix on the server and a row, or None")
    if len(matrices) > MAX_PARTS:
        raise invalid(name, f"rows of {len(matrices)} matrices", f"at most {MAX_PARTS}")
    return References(matrices, integers(target._link, name, np.array(places, np.int32), 2))
