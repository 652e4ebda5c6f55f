"""Reading a call's arguments from the wire."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from seqwire._shared.checks import MAX_PARTS, MAX_RANK, integer, invalid, unsupported
from seqwire._shared.operations import TABLE, Operation
from seqwire._shared.operations.parameters import (
    STRUCTURES,
    Elements,
    Number,
    Parameter,
    References,
)
from seqwire._shared.operations.table import Arguments
from seqwire.v1 import call_pb2 as pb
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.structures import Structure
from seqwire_server.objects.tensors import Literal, Resource
from seqwire_server.objects.texts import read_texts

_TENSOR_KINDS = frozenset(["tensor", "counts", "operand", "general", "indexes", "ranges"])
_PLAIN_KINDS = frozenset(["real", "flag", "integer"])
_DATA = ("literal", "view", "pairs", "elements", "integers")  # Long, and without handles.


def operation_of(call: pb.Call) -> Operation:
    if (operation := TABLE.get(call.operation)) is None:
        raise unsupported("operation", repr(call.operation), "one of those that GetInfo lists")
    return operation


def decode(scope: Scope, operation: Operation, call: pb.Call) -> Arguments:
    """Each parameter's value: a `Value`, an object or an attribute, or a list or pair of those."""
    arguments: Arguments = {}
    listed: list[pb.Argument] = []  # Elements, whose weights take the matrix's type.
    parameters = operation.parameters
    for message in call.arguments[: len(parameters) + 1]:  # So many cannot all be right.
        parameter = parameters.get(name := message.name)
        if parameter is None or name in arguments:
            expected = f"each of {', '.join(operation.parameters)} at most once"
            raise invalid(name[:100], "given", expected)
        kind, form = parameter.kind, message.WhichOneof("value")
        if form == "tensor" and kind in _TENSOR_KINDS:
            operand = message.tensor
            if name == operation.writes:
                arguments[name] = scope.target(name, operand)
            # A member works on a resident matrix, even if it only reads it.
            elif operand.handle or name == "self":
                arguments[name] = scope.resident(name, operand)
            else:
                arguments[name] = scope.operand(name, operand)
        elif form == kind and kind in _PLAIN_KINDS:
            arguments[name] = getattr(message, kind)
        elif form == kind == "object":
            arguments[name] = scope.handles.get(name, message.object, Resource, parameter.noun)
        elif parameter.numbers and form in ("real", "integer"):
            arguments[name] = Number(getattr(message, form))
        elif form == kind == "text":
            arguments[name] = parameter.attribute(name, message.text)
        elif form == kind == "elements":
            arguments[name] = None
            listed.append(message)
        else:
            arguments[name] = _other(scope, parameter, message, name == operation.writes)
    arguments = operation.complete(arguments)
    for message in listed:
        arguments[message.name] = _elements(scope, message, arguments["self"].dtype)
    return arguments


def named_handles(message: Any) -> Iterator[int]:
    """The handles in an argument: every uint64 is one."""
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_UINT64:
            yield value
        elif field.type == FieldDescriptor.TYPE_MESSAGE and field.name not in _DATA:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from named_handles(each)


def _other(scope: Scope, parameter: Parameter, message: pb.Argument, written: bool) -> Any:
    name, operand = message.name, scope.target if written else scope.operand
    match parameter.kind, form := message.WhichOneof("value"):
        case "integers", "integers":
            if len(values := message.integers.values) > MAX_RANK:
                raise invalid(
                    name, f"{len(values)} integers", f"at most {MAX_RANK}, one for each axis"
                )
            return tuple(values)
        case "texts", "texts":
            return read_texts(scope, name, message.texts)
        case "tensors", "tensors":
            return _several(operand, name, message.tensors.operands)
        case "indexes" | "ranges", "pairs":
            return _pairs(scope, [(pair.first, pair.second) for pair in message.pairs.pairs])
        case "elements", "element_tensors":
            tensors = message.element_tensors
            return Elements(operand(name, tensors.cells), operand(name, tensors.weights))
        case "references", "references":
            matrices = _several(operand, f"{name}.matrices", message.references.matrices)
            return References(matrices, scope.operand(name, message.references.places))
        case kind, "structured" if kind in STRUCTURES or kind == "general":
            wanted = "sparse" if kind == "general" else kind
            structure = scope.handles.get(name, message.structured.handle, Structure)
            if structure.kind != wanted:
                raise invalid(name, f"a {structure.kind} matrix", STRUCTURES[wanted])
            return structure.transposed() if message.structured.transposed else structure
    raise invalid(name, f"given as {form}" if form else "missing", str(parameter))


def _several(operand: Any, name: str, messages: Any) -> list[Any]:
    integer(f"len({name})", len(messages), 0, MAX_PARTS)
    return [operand(f"{name}[{index}]", each) for index, each in enumerate(messages)]


def _pairs(scope: Scope, pairs: list[tuple[int, int]]) -> Literal:
    return Literal(scope.backend, np.array(pairs, np.int32).reshape(-1, 2), "int32")


def _elements(scope: Scope, message: pb.Argument, dtype: str) -> Elements:
    elements, dtype = message.elements.elements, "float64" if dtype == "float64" else "float32"
    weights = np.array([element.weight for element in elements], dtype)
    cells = _pairs(scope, [(element.row, element.column) for element in elements])
    return Elements(cells, Literal(scope.backend, weights, dtype))
