"""A valid call of any matrix member, worked out from its signature."""

import numpy as np

from fuzz.script import MAX_DRAWN
from seqwire._shared.rules.matrices import SIGNATURES
from seqwire._shared.wire import MEMBERS

# Members whose axis K is a multiple of C, and those where it is a divisor.
WIDER = ("group_max", "group_pnorm", "add_mat_blocks")
NARROWER = ("mul_rows_group_mat", "group_max_deriv", "diff_group_pnorm")
FACTORISING = ("cholesky", "sym_invert_pos_def")
MAX_LISTED = 40  # Pairs or elements, as messages.


def matrix_call(s, key=None):
    name, _ = key = key or s.pick(*SIGNATURES)
    signature, dtype, sizes = SIGNATURES[key], s.variant("float32", "float64"), _sizes(s, name)
    shape = [sizes[axis] for axis in signature.axes]
    if name in FACTORISING and shape[0] ** 2 <= MAX_DRAWN:
        target = s.constant(1 + np.eye(shape[0]), dtype, written=True)
    else:
        target = s.reals(shape, dtype, written=True)
    scalars = _scalars(s, sizes)
    call = {"member": MEMBERS.number(name), "target": target, "arguments": []}
    for argument, parameter in signature.parameters.items():
        if parameter.kind in ("real", "integer", "flag"):
            call["arguments"].append({parameter.kind: scalars.get(argument, s.pick(0.5, 1, 2, 3))})
        else:
            written = argument == signature.writes
            call["arguments"].append(_operand(s, parameter, sizes, dtype, written))
    call |= {scalar: s.pick(0, 1, -0.5) for scalar in signature.scalars if s.flag()}
    call["allow_tf32"] = signature.product and s.flag()
    if signature.result and scalars.get(signature.result.only_if, True):
        call["result"] = s.handle()
    for _ in range(1 if "result" in call else s.pick(1, 1, 3)):  # A repeat skips the checks.
        s.run(matrix_call=call)
    s.read(call.get("result", target["handle"]))


def _sizes(s, name):
    sizes = {axis: s.size() for axis in "RCNK"} | {"2": 2}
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
        "clamp_high": sizes["N"] - 1,
        "lower_limit": -1,
        "include_sign": s.flag(),
        "inverse": s.flag(),
        "check_square": sizes["R"] == sizes["C"],
    }


def _operand(s, parameter, sizes, dtype, written):
    shape, kind = [sizes[axis] for axis in parameter.axes], parameter.kind
    last = min((sizes[axis] for axis in parameter.below), default=0) - 1
    listed = shape[1:] == [2] and shape[0] <= MAX_LISTED and last < 2**31 - 1 and s.flag()
    match s.pick("dense", "sparse") if kind == "general" else kind:
        case "dense":
            return {"tensor": s.reals(shape, dtype, written)}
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
