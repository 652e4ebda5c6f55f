"""From what a caller passes to an operation, to what its rule checks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqwire._link import Link
from seqwire._shared.checks import FLOATS, invalid
from seqwire._shared.operations import Operation
from seqwire._shared.operations.parameters import (
    ATTRIBUTES,
    STRUCTURES,
    Elements,
    Parameter,
)
from seqwire._shared.operations.table import Arguments
from seqwire._tensor.host import HostArray, numeric
from seqwire._tensor.references import Resident, StructuredMatrix
from seqwire._tensor.row_references import row_references
from seqwire._tensor.texts import SentTexts
from seqwire._tensor.uploads import argument, integers, resident


def prepare(
    link: Link, operation: Operation, positional: tuple[object, ...], options: Arguments
) -> Arguments:
    """The arguments that were given, by name and in their order.

    Keep the result until the command is sent: it holds whatever was uploaded for it.
    """
    parameters, takes_objects = operation.parameters, operation.takes_objects
    given: Arguments = dict(zip(parameters, positional), **options)  # noqa: B905
    # An object's own method has given its operands their types.
    dtype = None if takes_objects else _common_type(operation, given)
    for name, value in given.items():
        parameter = parameters[name]
        if value is parameter.default or (kind := parameter.kind) == "object":
            continue
        if kind in ATTRIBUTES:
            given[name] = parameter.attribute(name, value)
        elif takes_objects and type(value) is HostArray:
            continue
        elif kind == "tensor" and isinstance(value, Resident):
            resident(link, name, value, None)
        elif kind == "tensor" and name == operation.writes:
            raise invalid(name, f"a {type(value).__name__}", "a tensor on the server")
        else:
            given[name] = _operand(link, name, parameter, value, dtype, given)
    return given


def _common_type(operation: Operation, given: Arguments) -> str | None:
    """That of the first tensor, else of the first array, else of Python's floats or integers."""
    hosted = []
    for name, parameter in operation.operands:
        if isinstance(value := given.get(name), (Resident, HostArray)) and not parameter.own_type:
            return value.dtype
        if parameter.kind == "tensor" and not parameter.own_type and value is not None:
            hosted.append(name)
    if not hosted:
        return None
    given |= {name: list(given[name]) for name in hosted if isinstance(given[name], Iterator)}
    name = max(
        hosted,
        key=lambda n: 2 if hasattr(given[n], "shape") else numeric(n, given[n]).dtype.kind == "f",
    )
    floating = operation.parameters[name].dtypes == FLOATS
    first = given[name] = HostArray(name, given[name], "float" if floating else None)
    return first.dtype


def _operand(
    link: Link, name: str, parameter: Parameter, value: Any, dtype: str | None, given: Arguments
) -> Any:
    kind, dtypes = parameter.kind, parameter.dtypes
    if kind == "general":
        kind = "sparse" if isinstance(value, StructuredMatrix) else "tensor"
    match kind:
        case "tensor" | "operand":
            dtype = None if parameter.own_type else dtype
            return argument(link, name, value, dtypes[0] if len(dtypes) == 1 else dtype)
        case "tensors":
            if not np.iterable(value):
                raise invalid(name, repr(value), "a list of tensors")
            parts = list(value)
            dtype = next((each._dtype for each in parts if isinstance(each, Resident)), None)
            for index, part in enumerate(parts):
                parts[index] = resident(link, f"{name}[{index}]", part, dtype)
                dtype = dtype or parts[0].dtype
            return parts
        case "texts":
            return SentTexts(link, name, value)
        case "counts":
            return argument(link, name, value, "int64")
        case "indexes" | "ranges":
            return integers(link, name, value, *map(int, (parameter.axes or "")[1:]))
        case "elements":
            return _elements(given["self"], name, value)
        case "references":
            return row_references(given["self"], name, value)
    return _structured(link, name, kind, value)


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
