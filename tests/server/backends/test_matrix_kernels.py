"""NVRTC compiles each member's formula, and each way through memory. This needs no GPU.

Members run in this process, on a CPU engine that also plans the launch that a GPU would make.
"""

import numpy as np
import pytest

from helpers.draws import Elements, Structured
from helpers.members import MEMBERS
from helpers.nvrtc import compile_log
from seqwire._shared.rules import signatures
from seqwire._shared.rules.matrices import SIGNATURES
from seqwire_server.backends import matrix
from seqwire_server.backends.cpu.backend import CpuBackend
from seqwire_server.backends.cpu.matrices import CpuMatrices
from seqwire_server.backends.cuda.matrix import lines, mixes, tiles
from seqwire_server.backends.matrix import activations, members, reductions, selection, structures
from seqwire_server.backends.randomness import RandomSequence


class Planner(CpuMatrices):
    def __init__(self):
        super().__init__(CpuBackend())
        self.launches = []

    def map(self, formula, out, *inputs, above_diagonal=False):
        self.launches.append(tiles.plan_map(formula, out, inputs, above_diagonal))

    def total(self, reduction, formula, *inputs):
        parts = np.ones((1, tiles.MAX_PARTS))
        self.launches.append(tiles.plan_total(reduction, formula, parts, inputs))
        return parts

    def lines(self, formula, out, *inputs):
        self.launches.append(lines.plan_lines(formula, out, inputs))

    def mix(self, formula, target, source, chosen, *scalars):
        plan = mixes.plan_mix(formula, target, source, chosen, scalars, 227 << 10)
        self.launches.append(plan)


compiled = set()


def assert_compile(engine, architecture):
    """Cleanly, and to a kernel whose struct has the size of the fields that were planned."""
    for launch in engine.launches:
        if launch.variant not in compiled:
            size = f"static_assert(sizeof(Arguments) == {len(launch.packed(lambda _: 0))});"
            assert "warning" not in compile_log(launch.variant.source() + size, architecture)
            compiled.add(launch.variant)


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
            return signatures.Elements(cells, weights.astype(dtype))
        case np.ndarray():
            return value.astype(dtype) if value.dtype.kind == "f" else selection.Indexes(value)
        case bool():
            return value
    return value if isinstance(value, int) and dtype is None else float(value)


def test_every_signature_has_its_arithmetic():
    assert matrix.MEMBERS.keys() == SIGNATURES.keys()


@pytest.mark.parametrize("label", [label for label in MEMBERS if not label.startswith("apply_")])
def test_a_members_kernels_compile(rng, label):
    """Members take the two precisions in turn."""
    member, engine = MEMBERS[label], Planner()
    dtype = ["float32", "float64"][list(MEMBERS).index(label) % 2]
    values = member.draw(rng, (17, 33), dtype)
    key = next(
        key
        for key, signature in SIGNATURES.items()
        if key[0] == member.name and {*signature.parameters, *signature.scalars, "t"} == set(values)
    )
    kinds = {name: each.kind for name, each in SIGNATURES[key].parameters.items()}
    call = {
        name: as_the_server_has_it(engine, value, None if kinds.get(name) == "integer" else dtype)
        for name, value in values.items()
    }
    sizes = dict(zip("RC", values["t"].shape, strict=True)) | {"2": 2}
    if "indexes" in values:
        sizes["N"] = len(values["indexes"])
    if result := SIGNATURES[key].result:
        call["result"] = np.zeros([sizes[axis] for axis in result.axes], result.dtype or dtype)
    matrix.MEMBERS[key](call | {"engine": engine, "fast": False})
    assert_compile(engine, 90)


@pytest.mark.parametrize(("dtype", "architecture"), [("float32", 75), ("float64", 90)])
def test_every_way_through_memory_compiles(dtype, architecture):
    engine, square = Planner(), np.zeros((64, 64), dtype)
    for name in ["set_randn", "set_rand_uniform"]:
        matrix.MEMBERS[name, 0]({"engine": engine, "t": square, "random": RandomSequence(0)})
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
    assert_compile(engine, architecture)
