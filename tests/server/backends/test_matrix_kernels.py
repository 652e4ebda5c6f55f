"""NVRTC compiles each member's formula, and each access pattern. This needs no GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

from helpers.draws import Elements, Structured
from helpers.members import MEMBERS
from helpers.planner import Planner
from seqwire._shared.operations import TABLE, parameters
from seqwire._shared.operations.matrix import (
    activations,
    members,
    reductions,
    selection,
    structures,
)
from seqwire_server.backends.randomness import RandomSequence


def as_the_server_has_it(engine, value, dtype):
    match value:
        case Structured("sparse", (rows, cols, values, shape)):
            return structures.Sparse.build(engine, shape, rows, cols, values.astype(dtype))
        case Structured("block_diagonal", (blocks,)):
            return structures.Blocks([block.astype(dtype) for block in blocks])
        case Structured():
            return value.dense.astype(dtype)
        case Elements(rows, cols, weights):
            cells = selection.Indexes(np.column_stack([rows, cols]))
            return parameters.Elements(cells, weights.astype(dtype))
        case np.ndarray():
            return value.astype(dtype) if value.dtype.kind == "f" else selection.Indexes(value)
        case bool():
            return value
    return value if isinstance(value, int) and dtype is None else float(value)


@pytest.mark.parametrize("label", [label for label in MEMBERS if not label.startswith("apply_")])
def test_a_members_kernels_compile(rng, label):
    """Members take the two precisions in turn."""
    member, engine = MEMBERS[label], Planner()
    dtype = ["float32", "float64"][list(MEMBERS).index(label) % 2]
    values = member.draw(rng, (17, 33), dtype)
    values["self"] = values.pop("t")
    operation = next(
        each
        for each in TABLE.values()
        if each.label == member.name and {*each.parameters} - {"precision"} == set(values)
    )
    call = {
        name: as_the_server_has_it(
            engine, value, None if operation.parameters[name].kind == "integer" else dtype
        )
        for name, value in values.items()
    }
    sizes = dict(zip("RC", values["self"].shape, strict=True)) | {"2": 2}
    if "indexes" in values:
        sizes["N"] = len(values["indexes"])
    for result in operation.results.values():
        call["result"] = np.zeros([sizes[axis] for axis in result.axes], result.dtype or dtype)
    operation.definition(call | {"device": engine, "precision": "exact"})
    engine.assert_all_compile(90)


@pytest.mark.parametrize(("dtype", "architecture"), [("float32", 75), ("float64", 90)])
def test_every_access_pattern_compiles(dtype, architecture):
    engine, square = Planner(), np.zeros((64, 64), dtype)
    for name in ["set_randn", "set_rand_uniform"]:
        scope = SimpleNamespace(random=RandomSequence(0))
        for x in [square, square[:, 1:]]:
            TABLE[f"matrix.{name}"].definition({"device": engine, "self": x, "scope": scope})
    engine.map(members.blended, square, square.T, square.T, 1.0, 1.0)
    engine.total("sum", members.times, square, square.T)
    for width in [1, 10, 1000, 8192, 70000]:
        rows = np.zeros((2, width), dtype)
        for x in [rows, np.asfortranarray(rows)]:
            engine.lines(activations.diff_softmax_per_row, x, x, x)
            reductions.add_col_sum_mat(engine, x[:, 0], x, 1.0, 1.0)
            for starts, stops in [([0], [1]), ([0], [width])]:
                ranges = selection.summing(engine, np.column_stack([starts, stops]))
                engine.mix(members.taken, x.T, x.T, ranges)
    far = selection.gathering(engine, np.array([2**31]))
    engine.mix(members.taken, square, square, far)
    engine.elementwise(members.identity, np.broadcast_to(square, (2**20, 64, 64)), square)
    engine.assert_all_compile(architecture)


def test_an_empty_range_reaches_the_kernels_within_the_matrix():
    chosen = selection.summing(Planner(), np.array([[1, 3], [-1, -1]]))
    assert (chosen.starts.tolist(), chosen.stops.tolist(), chosen.terms) == ([1, 0], [3, 0], 2)
