"""Computing constants on the host, by the CPU backend's definitions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from seqwire._shared.checks import Described
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.primitives import Formula
from seqwire_server.backends import NUMPY_DTYPES
from seqwire_server.backends.cpu import CpuBackend
from seqwire_server.objects.tensors import Literal

VIEWS = frozenset(["reshape", "permute", "slice", "expand", "windows"])
ELEMENTWISE = frozenset([name for name, each in TABLE.items() if each.formula] + ["cast"])
_OF_THE_TABLE = "arange", "take", "gather", "sum", "prod", "max", "min", "scan"
# Each takes time in proportion to its operands and its result.
FOLDED = VIEWS | ELEMENTWISE | {"concatenate", "total", "average", *_OF_THE_TABLE}

_HOST = CpuBackend()


def formula_of(op: str, attributes: dict[str, Any]) -> Formula:
    hook = TABLE[op].formula
    return hook(attributes)[0] if hook else identity


def named_arguments(op: str, attributes: dict[str, Any], operands: Sequence[Any]) -> dict[str, Any]:
    """Those of a call of the table. The attribute "operands" has the parameter of each operand."""
    operation = TABLE[op]
    arguments = operation.defaults | attributes
    for name, operand in zip(arguments.pop("operands"), operands, strict=True):
        is_list = operation.parameters[name].kind == "tensors"
        arguments[name] = [*(arguments.get(name) or ()), operand] if is_list else operand
    return arguments


def compute(
    op: str, attributes: dict[str, Any], arrays: Sequence[NDArray[Any]], made: Described
) -> NDArray[Any]:
    """For one of `FOLDED`."""
    if op in VIEWS:
        return _view(op, attributes, arrays[0], made)
    result = np.empty(made.shape, NUMPY_DTYPES[made.dtype])
    if op == "cast":
        np.copyto(result, arrays[0], "unsafe")
    elif op in ELEMENTWISE:
        _HOST.primitives.elementwise(formula_of(op, attributes), result, *arrays)
    elif op == "concatenate":
        np.concatenate(arrays, attributes["axis"], out=result, casting="unsafe")
    elif op in ("total", "average"):
        sums = arrays[0].sum(attributes["axes"], np.float64, keepdims=True)
        result[...] = sums if op == "total" else sums * sums.size / arrays[0].size
    else:
        parameters = (TABLE[op].parameters[name] for name in attributes["operands"])
        operands = [
            Literal(_HOST, array, array.dtype.name) if each.as_value else array
            for each, array in zip(parameters, arrays, strict=True)
        ]
        given = {"device": _HOST.primitives, "result": result}
        TABLE[op].definition(named_arguments(op, attributes, operands) | given)
    return result


def _view(op: str, attributes: dict[str, Any], x: NDArray[Any], made: Described) -> NDArray[Any]:
    match op:
        case "reshape":
            return x.reshape(made.shape)
        case "permute":
            return x.transpose(attributes["axes"])
        case "expand":
            return np.broadcast_to(x, made.shape)
        case "slice":
            return x[as_index(attributes["axis"], attributes["picked"])]
    axis = attributes["axis"]
    windows = sliding_window_view(x, made.shape[axis + 1], axis)
    return np.moveaxis(windows, -1, axis + 1)[
        as_index(axis, range(0, windows.shape[axis], attributes["step"]))
    ]


def as_index(axis: int, picked: range) -> tuple[slice, ...]:
    stop = None if picked.stop < 0 else picked.stop
    return *[slice(None)] * axis, slice(picked.start, stop, picked.step) if picked else slice(0)
