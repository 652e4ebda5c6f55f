"""A refused call names its argument and changes nothing, and the session carries on."""

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.draws import Elements, Structured, is_floating
from helpers.layouts import Placed, assert_unchanged
from helpers.members import MEMBERS, PRECISIONS, labels, square
from helpers.staging import Stage, case, check

ROWS, COLS = SHAPE = 6, 9
CONVERTING = ["copy_from_mat", "copy_from_general_mat", "assign"]

# A member, its argument, a position in that, and the nearest values that are out of range there.
INDEX_FAULTS = [
    *(
        (label, "indexes", (3,), [-2, 11])
        for label in ["copy_rows", "add_rows", "mul_rows", "copy_cols", "add_cols"]
    ),
    ("add_to_rows", "indexes", (3,), [-2, ROWS + 2]),
    ("add_to_elements", "elements", (3,), [-2, COLS]),
    ("diff_xent", "tgt", (3,), [-1, COLS]),
    *(
        (label, "indexes", position, bad)
        for label in ["add_row_ranges", "sum_column_ranges"]
        for position, bad in [((3, 0), [-2]), ((3, 1), [12])]
    ),
    *(
        (label, name, (3, axis), [-1, size])
        for label, name in [
            ("lookup", "indexes"),
            ("add_elements pairs", "indexes"),
            ("add_elements", "elements"),
            ("comp_objf_and_deriv", "elements"),
        ]
        for axis, size in enumerate(SHAPE)
    ),
]


def with_value(indexes, position, value):
    if isinstance(indexes, Elements):
        cells = with_value(np.column_stack(indexes[:2]), position, value)
        return Elements(*cells.T, indexes.weights)
    indexes = indexes.copy()
    indexes[position] = value
    return indexes


def operands(values):
    """The names of the arguments that are arrays, dense or not."""
    return [name for name in list(values)[1:] if isinstance(values[name], np.ndarray | Structured)]


@pytest.mark.parametrize(("label", "name", "position", "bad"), INDEX_FAULTS)
def test_an_index_out_of_range(gpu, rng, label, name, position, bad):
    member = MEMBERS[label]
    values = member.draw(rng, SHAPE, "float32")
    trials = [(form, value) for form in ["list", "int32", "int64"] for value in bad]
    trials += [("list", 2**32 + 1), ("int64", 2**32 + 1)]  # Cut to 32 bits, it would be valid.
    for form, value in trials:
        wrong = values | {name: with_value(values[name], position, value)}
        stage = Stage(gpu, wrong, "float32", index_dtype="int32" if form == "int32" else "int64")
        if form == "list" and isinstance(wrong[name], np.ndarray):
            stage.arguments[name] = wrong[name].tolist()
        with case(form, value):
            with refused(name + "".join(f"[{index}]" for index in position)) as caught:
                member.call(stage.target, stage.arguments)
                gpu.sync()
            assert (caught.value.operation, caught.value.got) == (member.name, str(value))
            assert_unchanged(*stage.written.values())
    check(gpu, member, values, "float32", ["inner"])


@pytest.mark.parametrize("label", ["add_row_ranges", "sum_column_ranges"])
@pytest.mark.parametrize("pair", [(5, 4), (-1, 3), (3, -1)])
@pytest.mark.parametrize("layout", ["host", "inner"])
def test_a_range_that_is_neither_ascending_nor_empty(gpu, rng, label, pair, layout):
    values = MEMBERS[label].draw(rng, SHAPE, "float32")
    values["indexes"][3] = pair
    stage = Stage(gpu, values, "float32", ["inner", "inner", layout])
    with pytest.raises(seqwire.InvalidArgumentError, match=r"indexes\[3\]"):
        MEMBERS[label].call(stage.target, stage.arguments).numpy()
    assert_unchanged(*stage.written.values())


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("how", ["assignment", "copy_from", "arithmetic", "another view"])
def test_indexes_rewritten_after_a_valid_use(gpu, dtype, how):
    src = np.arange(8.0).reshape(4, 2)
    m, storage = gpu.zeros((4, 2)), gpu.tensor([0, 3, 2, 1, 3], dtype)
    indexes = storage[1:]
    np.testing.assert_array_equal(m.copy_rows(src, indexes), src[[3, 2, 1, 3]])
    match how:
        case "assignment":
            indexes[3] = 4
        case "copy_from":
            indexes.copy_from([0, 0, 0, 4])
        case "arithmetic":
            indexes += gpu.tensor([0, 0, 0, 1], dtype)
        case "another view":
            storage[4:] = 4
    with refused("indexes[3]"):
        m.copy_rows(-src, indexes).numpy()
    np.testing.assert_array_equal(m, src[[3, 2, 1, 3]])
    indexes.copy_from([0, 1, 2, -1])
    np.testing.assert_array_equal(m.copy_rows(src, indexes), [*src[:3], [0, 0]])


def test_indexes_that_suited_a_larger_source(gpu):
    m, indexes = gpu.zeros((2, 3)), gpu.tensor([0, 4], "int32")
    m.copy_rows(np.ones((5, 3)), indexes)
    with refused("indexes[1]"):
        m.copy_rows(np.zeros((4, 3)), indexes).numpy()
    np.testing.assert_array_equal(m, np.ones((2, 3)))


def test_indexes_that_suited_a_member_which_skips(gpu):
    m, indexes = gpu.zeros((2, 3)), gpu.tensor([0, -1], "int32")
    m.add_to_elements(indexes)
    with refused("tgt[1]"):
        m.diff_xent(indexes).numpy()
    np.testing.assert_array_equal(m, [[1, 0, 0], [0, 0, 0]])


def test_the_first_of_many_faults_is_named_and_later_commands_are_skipped(gpu):
    indexes = np.zeros(70000, np.int32)
    indexes[40001:] = 1
    m, other = gpu.zeros((70000, 2)), gpu.zeros((1, 2))
    with refused("indexes[40001]"):
        m.copy_rows(np.ones((1, 2)), gpu.tensor(indexes)).add(1)
        other.add(1)
        gpu.sync()
    assert not m.numpy().any()
    assert not other.numpy().any()


@pytest.mark.parametrize("label", [label for label in MEMBERS if label != "assign"])
def test_a_wrong_shape_raises_at_the_call(gpu, rng, label):
    member = MEMBERS[label]
    values, larger = (member.draw(rng, shape, "float32") for shape in [SHAPE, (8, 15)])
    stage = Stage(gpu, values, "float32")
    for name in operands(values):
        if isinstance(value := values[name], Structured):
            wrongs = [Stage(gpu, larger, "float32").arguments[name]]
        else:
            larger_array = np.pad(value, (0, 1))
            wrongs = [
                gpu.tensor(larger_array, "float32") if name == "dst" else larger_array,
                stage.arguments[name][None],
            ]
        for wrong in wrongs:
            with case(name, wrong.shape), refused(f"{name}.shape") as caught:
                member.call(stage.target, stage.arguments | {name: wrong})
            assert caught.value.operation == member.name
    if member.fit is square:
        with refused("self.shape"):
            member.call(stage.target[:-1], stage.arguments)
    assert_unchanged(*stage.written.values())


@pytest.mark.parametrize("label", MEMBERS)
def test_a_wrong_type_raises_at_the_call(gpu, rng, label):
    member = MEMBERS[label]
    values = member.draw(rng, SHAPE, "float32")
    stage = Stage(gpu, values, "float32")
    is_sparse = any(isinstance(value, Structured) for value in values.values())
    doubles = Stage(gpu, values, "float64", index_dtype="int32" if is_sparse else "float32")
    with refused("self.dtype"):
        member.call(stage.target.astype("float16"), stage.arguments)
    for name in [] if member.name in CONVERTING else operands(values):
        with case(name), refused(f"{name}.dtype"):
            member.call(stage.target, stage.arguments | {name: doubles.arguments[name]})
    assert_unchanged(*stage.written.values())


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("b.shape", lambda m: m.add_mat_mat(np.ones((6, 4)), np.ones((5, 9)))),
        ("src.shape", lambda m: m.group_max(np.ones((6, 19)))),
        ("src.shape", lambda m: m.mul_rows_group_mat(np.ones((6, 2)))),
        ("a.shape", lambda m: m.add_mat_blocks(np.ones((12, 3)))),
        ("self.shape", lambda m: m.trace()),
        ("self.shape", lambda m: m[:0].max()),
        ("self.shape", lambda m: m[:, :0].min()),
        ("indexes[0]", lambda m: m.copy_rows(m, [0.5] * 6)),
        ("col", lambda m: m.copy_col_from_vec(np.ones(6), 9)),
        ("power", lambda m: m.group_pnorm(np.ones((6, 18)), -1)),
        ("alpha", lambda m: m.add_mat(m, alpha="2")),
        ("precision", lambda m: m.add_mat_mat(np.ones((6, 1)), np.ones((1, 9)), precision="low")),
    ],
)
def test_other_mistakes_raise_at_the_call(gpu, rng, argument, call):
    target = Placed(gpu, rng.standard_normal(SHAPE), "float32")
    with refused(argument):
        call(target.tensor)
    assert_unchanged(target)


@pytest.mark.parametrize("label", labels("product"))
def test_a_product_that_overlaps_its_output(gpu, rng, label):
    member = MEMBERS[label]
    values = member.draw(rng, (70, 70), "float32")
    storage = Placed(gpu, rng.standard_normal((139, 139)), "float32")
    target, arguments = storage.tensor[:70, :70], Stage(gpu, values, "float32").arguments
    for name in filter(lambda name: is_floating(values[name]), arguments):
        for operand in [target, target.T, storage.tensor[69:, 69:]]:  # The last shares one cell.
            with case(name), refused(name):
                member.call(target, arguments | {name: operand})
                gpu.sync()
    assert_unchanged(storage)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("label", ["cholesky", "cholesky inverse", "sym_invert_pos_def"])
@pytest.mark.parametrize(
    "block",
    [[[-1]], [[0]], [[np.nan]], [[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0], [np.nan, 1]]],
    ids=str,
)
def test_a_matrix_that_is_not_positive_definite(gpu, rng, label, block, dtype):
    member, n = MEMBERS[label], len(block)
    for size, start in [(n, 0), (150, 0), (150, 150 - n)]:
        values = member.draw(rng, (size, size), dtype)
        t, part = values["t"], slice(start, start + n)
        t[part], t[:, part] = 0, 0
        t[part, part] = block
        stage = Stage(gpu, values, dtype)
        with case(size, start):
            with refused("self") as caught:
                member.call(stage.target, stage.arguments)
                gpu.sync()
            assert "positive definite" in str(caught.value)
            assert_unchanged(*stage.written.values())
    check(gpu, member, member.draw(rng, (5, 5), dtype), dtype, ["inner"])
