"""A valid call of any operation that takes no object, worked out from its entry in the table."""

import numpy as np

from fuzz.examples import EXAMPLES
from fuzz.script import MAX_DRAWN
from seqwire._shared.checks import sized
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.parameters import ATTRIBUTES, REQUIRED

NAMES = [name for name, each in TABLE.items() if not each.takes_objects]

# Members whose axis K is a multiple of C, and those where it is a divisor.
WIDER = ("group_max", "group_pnorm", "add_mat_blocks")
NARROWER = ("mul_rows_group_mat", "group_max_deriv", "diff_group_pnorm")
FACTORISING = ("cholesky", "sym_invert_pos_def")
MAX_LISTED = 40  # Pairs or elements, as messages.


def table_call(s, name=None):
    operation = TABLE[name or s.pick(*NAMES)]
    parameters, sizes = operation.parameters, _sizes(s, operation.label)
    dtypes = (
        each.dtypes for each in parameters.values() if each.kind != "text" and not each.own_type
    )
    dtype = s.variant(*sorted(next(filter(None, dtypes), ["float32"]), key="float32".__ne__))
    scalars, arguments, is_typed = _scalars(s, sizes) | {"dtype": dtype}, [], False
    example = EXAMPLES[operation.name](s, dtype) if operation.name in EXAMPLES else {}
    for argument, parameter in parameters.items():
        if argument in example:
            if (value := example[argument]) is None:
                continue
            kind = "tensor" if parameter.kind == "counts" else parameter.kind
            value = {kind: {"values": value} if kind == "integers" else value}
        elif parameter.default is not REQUIRED and s.flag():
            continue
        elif parameter.kind in ATTRIBUTES:
            value = {parameter.kind: scalars.get(argument, _attribute(s, parameter))}
        elif operation.label in FACTORISING and sizes["R"] ** 2 <= MAX_DRAWN:
            value = {"tensor": s.constant(1 + np.eye(sizes["R"]), dtype, written=True)}
        elif parameter.numbers and is_typed and s.flag():
            value = {"real": 0.5} if "float" in dtype else {"integer": 1}
        else:
            own = (argument == "out" and operation.results["result"].dtype) or dtype
            value = _operand(s, parameter, sizes, own, argument in (operation.writes, "self"))
            is_typed |= parameter.numbers
        arguments.append({"name": argument, **value})
    results = [s.handle() for _ in operation.results]
    for _ in range(1 if results else s.pick(1, 1, 3)):  # A repeat skips the checks.
        s.run(call={"operation": operation.name, "arguments": arguments, "results": results})
    made = results and scalars.get(next(iter(operation.results.values())).only_if, True)
    if arguments[-1]["name"] == "out":
        s.read(arguments[-1]["tensor"]["handle"])
    else:
        s.read(results[0] if made else arguments[0]["tensor"]["handle"])


def _attribute(s, parameter):
    match parameter.kind:
        case "text":
            return s.variant(*parameter.dtypes)
        case "flag":
            return s.flag()
        case "integer":
            return s.pick(0, -1)
        case "integers":
            return {"values": [0]}
    return s.pick(0.5, 1, 2, 3)


def _sizes(s, name):
    sizes = {axis: s.size() for axis in "RCNK"} | {"2": 2}
    sizes["*"] = s.pick(*((*lead, sizes["K"], sizes["K"]) for lead in [(), (sizes["R"], 2)]))
    if name in WIDER:
        sizes |= {"N": 2 * sizes["R"], "K": 3 * sizes["C"]}
    elif name in NARROWER:
        sizes["C"] = 3 * sizes["K"]
    elif name in ("copy_rows_from_vec", "copy_cols_from_vec"):
        sizes["N"] = s.pick(sizes["C" if "rows" in name else "R"], sizes["R"] * sizes["C"])
    return sizes


def _scalars(s, sizes):
    return {
        "col": sizes["C"] - 1,
        "start_range": -1,
        "end_range": sizes["R"] - 1,
        "clamp_low": 0,
        "clamp_high": sizes["K"] - 1,
        "lower_limit": -1,
        "alpha": s.pick(0, 1, -0.5),
        "beta": s.pick(0, 1, -0.5),
        "include_sign": s.flag(),
        "inverse": s.flag(),
        "check_square": sizes["R"] == sizes["C"],
    }


def _operand(s, parameter, sizes, dtype, written):
    shape, kind = (
        list(sized("*" if parameter.axes is None else parameter.axes, sizes)),
        parameter.kind,
    )
    last = min((sizes[axis] for axis in parameter.below), default=0) - 1
    listed = shape[1:] == [2] and shape[0] <= MAX_LISTED and last < 2**31 - 1 and s.flag()
    match s.pick("tensor", "sparse") if kind == "general" else kind:
        case "tensor":
            own = dtype if dtype in parameter.dtypes else parameter.dtypes[0]
            return {"tensor": s.reals(shape, own, written)}
        case "tensors":
            return {"tensors": {"operands": [s.reals(shape, dtype) for _ in range(2)]}}
        case "indexes" | "ranges" if listed:
            return {"pairs": {"pairs": [{"first": 0, "second": last}] * shape[0]}}
        case "indexes":
            return {"tensor": s.integers(shape, -parameter.skips, last)}
        case "ranges":
            return {"tensor": s.operand(shape, "int64", lambda n: np.resize([0, last + 1], n))}
        case "elements" if listed:
            return {"elements": {"elements": [{"row": last, "weight": 0.5}] * shape[0]}}
        case "elements":
            parts = {"cells": s.integers(shape, 0, last), "weights": s.reals(shape[:1], dtype)}
            return {"element_tensors": parts}
        case "references":
            matrices = [s.reals([sizes["R"], sizes["C"]], dtype, written) for _ in range(2)]
            places = s.operand(shape, "int32", _places)
            return {"references": {"matrices": matrices, "places": places}}
        case structure:
            transposed = s.flag()
            handle = _structured(s, structure, shape[::-1] if transposed else shape, dtype)
            return {"structured": {"handle": handle, "transposed": transposed}}


def _places(count):
    """No row, then a row of each matrix, in turn."""
    rows = np.arange(count)
    return np.column_stack([rows % 3 - 1, rows]).ravel()[:count]


def _structured(s, kind, shape, dtype):
    rows, cols = shape
    if kind == "sparse":
        count = [s.size() if rows and cols else 0]
        parts = {"rows": s.integers(count, 0, rows - 1), "cols": s.integers(count, 0, cols - 1)}
        parts |= {"values": s.reals(count, dtype), "shape": shape}
    elif kind == "block_diagonal":
        blocks = (rows // 2, cols // 2), (rows - rows // 2, cols - cols // 2)
        parts = {"blocks": [s.reals(block, dtype) for block in blocks]}
    else:
        parts = s.reals(shape, dtype)
    s.add(create_structured_matrix={"result": (handle := s.handle()), kind: parts})
    return handle
