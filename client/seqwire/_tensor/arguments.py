"""From what a caller passes to an operation, to what its rule checks and the wire carries."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from seqwire._link import Link
from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, MAX_PARTS, invalid
from seqwire._shared.operations import Operation
from seqwire._shared.operations.parameters import (
    ATTRIBUTES,
    STRUCTURES,
    Elements,
    Parameter,
    References,
    check_referred,
)
from seqwire._shared.operations.table import Arguments
from seqwire._tensor.host import numeric
from seqwire._tensor.references import Resident, StructuredMatrix
from seqwire._tensor.uploads import argument, integers, resident
from seqwire.v1 import call_pb2 as pb


def prepare(link: Link, operation: Operation, given: Arguments) -> Arguments:
    """Keep the result until the command is sent: it holds whatever was uploaded for it.

    Array-likes take the type of the first tensor among the operands, or else of the first of them.
    """
    parameters, dtype = operation.parameters, None
    for name, value in given.items():
        if not parameters[name].own_type:
            parts = value if parameters[name].kind == "tensors" else (value,)
            if dtype := next((each._dtype for each in parts if isinstance(each, Resident)), None):
                break
    arguments: Arguments = {}
    for name, value in given.items():
        parameter = parameters[name]
        if value is None and parameter.default is None:
            continue
        if parameter.kind in ATTRIBUTES:
            arguments[name] = parameter.attribute(name, value)
        elif parameter.kind == "tensor" and name == operation.writes:
            arguments[name] = _on_server(link, name, value)
        else:
            value = arguments[name] = _operand(link, name, parameter, value, dtype, given)
            if dtype is None and parameter.kind == "tensor" and not parameter.own_type:
                dtype = value.dtype
    operation.complete(arguments)
    return arguments


def encode(parameter: Parameter, value: Any, message: pb.Argument) -> None:
    """Write a prepared value into its message."""
    match parameter.kind:
        case "real" | "integer" | "flag" | "text" as kind:
            setattr(message, kind, value)
        case "integers":
            message.integers.values[:] = value
            message.integers.SetInParent()
        case "object":
            message.object = value._id
        case "tensors":
            message.tensors.operands.extend(each._operand() for each in value)
        case "elements":
            message.element_tensors.cells.CopyFrom(value.cells._operand())
            message.element_tensors.weights.CopyFrom(value.weights._operand())
        case "references":
            message.references.matrices.extend(matrix._operand() for matrix in value.matrices)
            message.references.places.CopyFrom(value.places._operand())
        case _ if isinstance(value, StructuredMatrix):
            message.structured.handle = value._handle.id
            message.structured.transposed = value._transposed
        case _:
            message.tensor.CopyFrom(value._operand())


def _operand(
    link: Link, name: str, parameter: Parameter, value: Any, dtype: str | None, given: Arguments
) -> Any:
    kind, dtypes = parameter.kind, parameter.dtypes
    if kind == "general":
        kind = "sparse" if isinstance(value, StructuredMatrix) else "tensor"
    match kind:
        case "tensor" | "operand":
            if len(dtypes) == 1 or (dtype is None and dtypes == FLOATS):
                dtype = dtypes[0] if len(dtypes) == 1 else "float"
            return argument(link, name, value, dtype)
        case "tensors":
            parts = []
            for index, part in enumerate(value):
                parts.append(resident(link, f"{name}[{index}]", part, dtype))
                dtype = dtype or parts[0].dtype
            return parts
        case "counts":
            return argument(link, name, value, "int64")
        case "object":
            return value
        case "indexes" | "ranges":
            return integers(link, name, value, *map(int, (parameter.axes or "")[1:]))
        case "elements":
            return _elements(given["self"], name, value)
        case "references":
            return _references(given["self"], name, value)
    return _structured(link, name, kind, value)


def _on_server(link: Link, name: str, value: object) -> Any:
    if not isinstance(value, Resident):
        raise invalid(name, f"a {type(value).__name__}", "a tensor on the server")
    return resident(link, name, value, None)


def _structured(link: Link, name: str, kind: str, value: object) -> StructuredMatrix:
    if not isinstance(value, StructuredMatrix):
        raise invalid(name, f"a {type(value).__name__}", STRUCTURES[kind])
    if value.kind != kind:
        raise invalid(name, f"a {value.kind} matrix", STRUCTURES[kind])
    if value._handle.link is not link:
        raise invalid(name, "a matrix of another session", "one of this session", "NOT_FOUND")
    return value


def _elements(target: Resident, name: str, value: object) -> Elements:
    link = target._link
    match value:
        case (Resident() as cells, Resident() as weights):
            return Elements(resident(link, name, cells, None), resident(link, name, weights, None))
        case Resident():
            raise invalid(name, "one tensor", "a pair of them: the cells [N, 2] and weights [N]")
    table = numeric(name, value)
    if table.shape == (0,):
        table = table.reshape(0, 3)
    if table.shape[1:] != (3,):
        raise invalid(f"{name}.shape", table.shape, "(any, 3): a row, a column and a weight each")
    return Elements(
        integers(link, name, table[:, :2]), argument(link, name, table[:, 2], target.dtype)
    )


def _references(target: Resident, name: str, value: object) -> References:
    if isinstance(value, Resident) or not isinstance(value, Iterable):
        raise invalid(name, f"a {type(value).__name__}", "a list of (matrix, row), or indexes too")
    matrices: list[Resident] = []
    positions: dict[object, int] = {}  # Equal views count once.
    places = []
    for index, reference in enumerate(value):
        where = f"{name}[{index}]"
        match reference:
            case None:
                places.append((-1, -1))
            case (Resident() as matrix, row):
                key = matrix._held(where), matrix._layout
                if key not in positions:
                    check_referred(
                        where,
                        _on_server(target._link, where, matrix),
                        target.dtype,
                        target.shape[-1],
                    )
                    positions[key] = len(matrices)
                    matrices.append(matrix)
                row = checks.integer(f"{where}[1]", row, 0, matrix.shape[0] - 1)
                places.append((positions[key], row))
            case _:
                raise invalid(where, repr(reference), "a matrix on the server and a row, or None")
    if len(matrices) > MAX_PARTS:
        raise invalid(name, f"rows of {len(matrices)} matrices", f"at most {MAX_PARTS}")
    return References(matrices, integers(target._link, name, np.array(places, np.int32), 2))
