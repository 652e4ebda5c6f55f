"""Row references, sparse and structured operands, vectors, and random fills."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import seqwire
from helpers.compare import TOLERANCE, assert_close, refused, rounded
from helpers.draws import Draw, Structured, mirrored
from helpers.layouts import LAYOUTS, Placed, assert_unchanged
from helpers.members import MEMBERS, PRECISIONS
from helpers.staging import Stage, case

BY_REFERENCE = ["copy_rows", "add_rows", "copy_to_rows", "add_to_rows"]
FILLS = ["set_randn", "set_rand_uniform"]
KINDS = ["sparse", "block_diagonal", "symmetric", "triangular"]
A = np.arange(1.0, 10).reshape(3, 3)

both_precisions = pytest.mark.parametrize("dtype", PRECISIONS)
equal = np.testing.assert_array_equal

# Row references


def by_reference(name, before, places, alpha):
    """Each matrix afterwards. The first is `self`, and a place is a matrix's number and a row."""
    after = [each.copy() for each in before]
    for row, place in enumerate(places):
        match name, place:
            case "copy_rows", None:
                after[0][row] = 0
            case "copy_rows", (which, other):
                after[0][row] = before[which][other]
            case "add_rows", (which, other):
                after[0][row] += alpha * before[which][other]
            case "copy_to_rows", (which, other):
                after[which][other] = before[0][row]
            case "add_to_rows", (which, other):
                after[which][other] += alpha * before[0][row]
    return after


@both_precisions
@pytest.mark.parametrize("name", BY_REFERENCE)
@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (5000, 2), (2, 70000), (0, 0), (3, 0)])
@pytest.mark.parametrize("first", [0, 1], ids=["also self", "others"])
def test_row_references(gpu, rng, name, shape, first, dtype):
    layouts = ["inner", "pitched", "transposed", "reversed"]
    before = [rounded(rng.standard_normal(shape), dtype) for _ in layouts]
    placed = [Placed(gpu, each, dtype, how) for each, how in zip(before, layouts, strict=True)]
    rows = [(which, row) for which in range(first, 4) for row in range(shape[0])]
    drawn = rng.choice(len(rows), shape[0], replace=name != "copy_to_rows")
    places = [None if row % 5 == 2 else rows[index] for row, index in enumerate(drawn)]
    refs = [place and (placed[place[0]].tensor, place[1]) for place in places]
    m, scalars = placed[0].tensor, {"alpha": -0.75} if name.startswith("add") else {}
    assert getattr(m, name)(refs, **scalars) is m
    for each, expected in zip(placed, by_reference(name, before, places, -0.75), strict=True):
        assert_close(each.read(), expected, TOLERANCE[dtype] if scalars else 0)


@pytest.mark.parametrize("name", BY_REFERENCE)
def test_references_to_nothing(gpu, name):
    m = gpu.tensor(A, "float32")
    equal(getattr(m, name)([None] * 3), 0 * A if name == "copy_rows" else A)


def test_one_row_under_several_names_adds_up(gpu):
    m, dst = gpu.tensor(A, "float32"), gpu.matrix(4, 3)
    m.add_to_rows([(dst, 2), (dst.row_range(1, 2), 1), (dst[::-1], 1)])
    equal(dst, np.outer([0, 0, 1, 0], A.sum(axis=0)))


def test_a_row_and_a_column_that_cross_add_up(gpu):
    m, dst = gpu.tensor(A, "float32"), gpu.matrix(3, 3)
    m.add_to_rows([(dst, 0), (dst.T, 1), None])
    equal(dst, [[1, 2 + 4, 3], [0, 5, 0], [0, 6, 0]])


@pytest.mark.parametrize("alias", [lambda dst: (dst, 2), lambda dst: (dst[1:], 1)])
def test_one_row_is_not_copied_to_twice(gpu, alias):
    m, dst = gpu.tensor(A, "float32"), gpu.matrix(4, 3)
    with refused("dst[2]"):
        m.copy_to_rows([(dst, 2), (dst, 0), alias(dst)]).numpy()
    assert not dst.numpy().any()


@pytest.mark.parametrize("name", BY_REFERENCE)
def test_a_bad_reference_changes_nothing(gpu, name):
    m, other = Placed(gpu, A, "float32"), Placed(gpu, -A, "float32")
    good = [(other.tensor, 0), (other.tensor, 1)]
    for rest in [
        [(other.tensor, 3)],
        [(other.tensor, -1)],
        [(other.tensor, 0.5)],
        [(gpu.matrix(3, 4), 0)],
        [(gpu.matrix(3, 3, "float64"), 0)],
        [other.tensor],
    ]:
        with case(rest), pytest.raises(seqwire.InvalidArgumentError, match=r"\[2\]"):
            getattr(m.tensor, name)(good + rest).numpy()
    for refs in [good, [*good, None, None]]:
        with pytest.raises(seqwire.InvalidArgumentError, match=r"expected.* \(?3"):
            getattr(m.tensor, name)(refs)
    assert_unchanged(m, other)


def test_the_first_bad_reference_is_named(gpu):
    m, freed = gpu.matrix(3, 3), gpu.matrix(3, 3)
    freed.free()
    for bad, message in [
        ((m, 2**70), r"src\[1\]\[1\] is 1180591620717411303424; expected an integer from 0 to 2"),
        ((m, "1"), r"src\[1\]\[1\] is '1'; expected an integer"),
        ((freed, 0), r"src\[1\] is freed"),
        ((m[0], 0), r"src\[1\].shape is \(3,\)"),
        ((m[:0], 0), r"src\[1\]\[1\] is 0"),
        *[
            (other, r"src\[1\] is .*; expected a matrix on the server and a row, or None")
            for other in [(m,), (m, 0, 0), (0, m), ([], 0), {m: 0, 1: 0}, "ab", 7]
        ],
    ]:
        for last in (m, 0), (m, 9):
            with case(bad), pytest.raises(seqwire.InvalidArgumentError, match=message):
                m.copy_rows([None, bad, last])


def test_references_may_be_any_pairs_from_any_iterable(gpu):
    m, src = gpu.matrix(3, 3), gpu.tensor(A, "float32")
    m.copy_rows(iter([[src, np.int64(2)], (src[:], True), (src, np.uint8(0))]))
    equal(m, A[::-1])


# Sparse and structured operands


@both_precisions
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (0, 0)])
def test_an_operand_is_a_snapshot_and_can_be_made_dense(gpu, rng, kind, shape, dtype):
    shape = shape if kind in KINDS[:2] else (shape[0],) * 2
    value = Draw(rng, shape, dtype).structured(kind, *shape)
    stage = Stage(gpu, {"t": None, "operand": value}, dtype)
    for part in stage.operands:
        part.tensor[...] = 0
    operand = stage.arguments["operand"]
    for each, dense in [
        (operand, value.dense),
        (operand.T, value.dense.T),
        (operand.T.T, value.dense),
    ]:
        made = gpu.tensor(each)
        assert (each.shape, each.dtype) == (dense.shape, dtype)
        assert (type(made), made.dtype) == (seqwire.Matrix, dtype)
        assert_close(made, dense, TOLERANCE[dtype] if kind == "sparse" else 0)


def test_a_sparse_operand_takes_the_type_asked_for(gpu):
    for values, dtype, expected in [
        (np.float32([1, 2]), None, "float32"),
        (np.float64([1, 2]), None, "float64"),
        ([1, 2], "float32", "float32"),
    ]:
        operand = gpu.sparse([0, 1], [2, 0], values, (2, 3), dtype)
        equal(gpu.tensor(operand).numpy(), np.array([[0, 0, 1], [2, 0, 0]], expected), strict=True)


def test_a_sparse_operand_with_no_elements(gpu):
    nothing = gpu.sparse([], [], [], (3, 3), "float32")
    equal(gpu.tensor(A, "float32").add_smat(nothing).add_smat_mat(nothing, A, beta=2), 2 * A)


@pytest.mark.parametrize(
    "form", ["coo_array", "csr_matrix", "csc_array", "lil_matrix", "dia_array"]
)
def test_scipys_forms(gpu, form):
    dense = np.float32([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 4]])
    operand = gpu.sparse(getattr(scipy.sparse, form)(dense))
    equal(gpu.tensor(operand).numpy(), dense, strict=True)


def structured_arguments(*kinds):
    """Each member that takes one of those kinds, with the argument's name."""
    return [
        (label, name)
        for label, member in MEMBERS.items()
        for name, value in member.draw(np.random.default_rng(0), (2, 2), "float32").items()
        if isinstance(value, Structured) and value.kind in kinds
    ]


@pytest.mark.parametrize(("label", "name"), structured_arguments("sparse"))
def test_a_scipy_matrix_is_a_sparse_operand(gpu, rng, label, name):
    """It is float64 and has repeated cells, and is converted like any array on the host."""
    member = MEMBERS[label]
    values = member.draw(rng, (17, 33), "float32")
    rows, cols, weights, shape = values[name].parts
    stage = Stage(
        gpu, values | {name: scipy.sparse.coo_array((weights, (rows, cols)), shape)}, "float32"
    )
    member.call(stage.target, stage.arguments)
    assert_close(stage.written["t"].read(), member.expect(values).after, TOLERANCE["float32"])


@pytest.mark.parametrize(
    ("label", "name"), [pair for pair in structured_arguments(*KINDS) if "general" not in pair[0]]
)
def test_a_member_takes_only_its_kind_of_operand(gpu, rng, label, name):
    member = MEMBERS[label]
    values = member.draw(rng, (5, 5), "float32")
    stage, plain = Stage(gpu, values, "float32"), gpu.matrix(5, 5)
    other = gpu.triangular if values[name].kind == "symmetric" else gpu.symmetric
    for wrong in [plain, np.eye(5), other(plain)]:
        with refused(name):
            member.call(stage.target, stage.arguments | {name: wrong})
    assert_unchanged(*stage.written.values())


def test_a_snapshot_of_the_target_is_no_overlap(gpu):
    m = gpu.tensor(A, "float32")
    lower, symmetric = gpu.triangular(m), gpu.symmetric(m)
    m.add_tp_mat(lower.T, A).add_mat_sp(A, symmetric)
    equal(m, A + np.tril(A).T @ A + A @ mirrored(A))


@pytest.mark.parametrize(
    ("argument", "make"),
    [
        ("rows[1]", lambda gpu: gpu.sparse([0, 2], [0, 0], [1.0, 1.0], (2, 3))),
        ("cols[1]", lambda gpu: gpu.sparse([0, 0], gpu.tensor([0, -1]), [1.0, 1.0], (2, 3))),
        ("cols.shape", lambda gpu: gpu.sparse([0, 0], [0], [1.0, 1.0], (2, 3))),
        ("shape", lambda gpu: gpu.sparse([0], [0], [1.0], (2, 3, 4))),
        ("blocks[1].shape", lambda gpu: gpu.block_diagonal([A, A[0]])),
        ("blocks[1].dtype", lambda gpu: gpu.block_diagonal([gpu.tensor(A), gpu.matrix(1, 1)])),
        ("a.shape", lambda gpu: gpu.symmetric(A[:2])),
        ("a.shape", lambda gpu: gpu.triangular(A[:2])),
    ],
)
def test_a_bad_operand(gpu, argument, make):
    with refused(argument):
        make(gpu)
        gpu.sync()


def test_a_huge_sparse_operand_stays_sparse(gpu, rng):
    n = 100_000
    cells, x = rng.integers(0, n, (2, 3000)), np.float32(rng.standard_normal((n, 2)))
    theirs = scipy.sparse.coo_array((np.float32(rng.standard_normal(3000)), cells), (n, n))
    operand = gpu.sparse(theirs)
    for ours, expected in [(operand, theirs), (operand.T, theirs.T)]:
        expected = expected.astype(float)
        assert_close(gpu.matrix(n, 2).add_smat_mat(ours, x), expected @ x, TOLERANCE["float32"])
        assert_close(gpu.matrix(2, n).add_mat_smat(x.T, ours), x.T @ expected, TOLERANCE["float32"])
    assert 0 < gpu.info().session_bytes < 4 * 2**20


@both_precisions
@pytest.mark.parametrize("width", [3, 1100])
def test_products_with_many_terms_in_each_row(gpu, rng, width, dtype):
    theirs = scipy.sparse.random_array((90, 70), density=0.5, dtype=dtype, random_state=rng)
    operand, dense = gpu.sparse(theirs), theirs.toarray().astype(float)
    x, t = (rounded(rng.standard_normal((rows, width)), dtype) for rows in (70, 90))
    for turn in [False, True]:
        m = Placed(gpu, t.T if turn else t, dtype)
        if turn:
            m.tensor.add_mat_smat(x.T, operand.T, beta=0.5)
        else:
            m.tensor.add_smat_mat(operand, x, beta=0.5)
        assert_close(m.read().T if turn else m.read(), dense @ x + 0.5 * t, TOLERANCE[dtype])


def test_a_huge_block_operand_stays_in_blocks(gpu, rng):
    blocks, x = np.float32(rng.standard_normal((2000, 50, 50))), rng.integers(-3, 4, (2, 100_000))
    operand = gpu.block_diagonal(list(blocks))
    assert operand.shape == (100_000, 100_000)
    for ours, each in [(operand, "bij"), (operand.T, "bji")]:
        expected = np.einsum(f"rbi,{each}->rbj", x.reshape(2, 2000, 50), blocks).reshape(2, -1)
        assert_close(gpu.matrix(*x.shape).add_mat_block(x, ours), expected, TOLERANCE["float32"])
    assert blocks.nbytes <= gpu.info().session_bytes < 2 * blocks.nbytes


def test_blocks_may_be_empty_along_one_axis(gpu):
    blocks = [A[:2], np.ones((0, 2)), np.ones((2, 0)), A[:, :1]]
    operand, dense = gpu.block_diagonal(blocks), scipy.linalg.block_diag(*blocks)
    equal(gpu.tensor(operand), dense)
    m = gpu.matrix(1, 6, "float64").set(np.nan)
    equal(m.add_mat_block(np.ones((1, 7)), operand, beta=0), [dense.sum(axis=0)])


@pytest.mark.parametrize("kind", KINDS)
def test_a_dropped_operand_is_freed(gpu, rng, kind):
    operand = getattr(gpu, kind)(*Draw(rng, (9, 9), "float32").structured(kind, 9, 9).parts).T
    assert gpu.info().session_bytes > 0
    del operand
    assert gpu.info().session_bytes == 0


# Vectors


@both_precisions
@pytest.mark.parametrize(("name", "axis"), [("add_row_sum_mat", 0), ("add_col_sum_mat", 1)])
@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (300, 1030), (70000, 2), (2, 70000), (0, 5)])
def test_a_vector_takes_a_matrixs_sums(gpu, rng, name, axis, shape, dtype):
    values, start = rng.uniform(1, 2, shape), rng.uniform(1, 2, shape[1 - axis])
    for layouts in [("dense", "pitched"), ("stepped", "transposed"), ("reversed", "inner")]:
        v, m = Placed(gpu, start, dtype, layouts[0]), Placed(gpu, values, dtype, layouts[1])
        assert getattr(v.tensor, name)(m.tensor, alpha=0.75, beta=0.5) is v.tensor
        with case(layouts):
            expected = 0.75 * m.values.sum(axis, float) + 0.5 * v.values
            assert_close(v.read(), expected, TOLERANCE[dtype])
            assert_unchanged(m)


@both_precisions
@pytest.mark.parametrize("size", [0, 1, 33, 70001])
def test_vectors_add_and_scale(gpu, rng, size, dtype):
    for layouts in [("dense", "dense"), ("inner", "reversed"), ("stepped", "inner")]:
        v, w = (Placed(gpu, rng.uniform(1, 2, size), dtype, layout) for layout in layouts)
        assert v.tensor.add_vec(w.tensor, alpha=0.75, beta=0.5).scale(-3) is v.tensor
        with case(layouts):
            assert_close(v.read(), -3 * (0.75 * w.values + 0.5 * v.values), TOLERANCE[dtype])
            assert_unchanged(w)


@pytest.mark.parametrize(
    ("name", "argument", "key", "added"),
    [
        ("add_row_sum_mat", "m", np.s_[:], A.sum(axis=0)),
        ("add_col_sum_mat", "m", np.s_[:], A.sum(axis=1)),
        ("add_vec", "v", np.s_[::-1, 0], A[::-1, 0]),
    ],
)
class TestVectorSums:
    def test_defaults_and_beta_zero(self, gpu, name, argument, key, added):
        v = gpu.tensor([np.nan, np.inf, 1], "float32")
        equal(getattr(v, name)(A[key], beta=0), added)
        equal(getattr(v, name)(A[key]), 2 * added)

    def test_an_overlapping_operand_is_read_as_it_was(self, gpu, name, argument, key, added):
        m = gpu.tensor(A, "float32")
        getattr(m.row(0), name)(m[key])
        equal(m, [A[0] + added, *A[1:]])

    def test_mistakes_raise_at_the_call(self, gpu, name, argument, key, added):
        with refused(f"{argument}.shape"):
            getattr(gpu.zeros(4), name)(A[key])
        with refused(f"{argument}.dtype"):
            getattr(gpu.zeros(3), name)(gpu.tensor(A[key]))


# Random fills


@both_precisions
@pytest.mark.parametrize("name", FILLS)
def test_a_seed_repeats_its_draws(gpu, name, dtype):
    def draws(seed):
        gpu.seed(seed)
        return np.array([getattr(gpu.matrix(17, 33, dtype), name)().numpy() for _ in range(2)])

    first = draws(1)
    equal(draws(1), first)
    both = np.array([first, draws(2)])
    assert len(np.unique(both)) > 0.99 * both.size  # Nor is one a shifted copy of another.


@both_precisions
@pytest.mark.parametrize("name", FILLS)
@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (70000, 2), (0, 0)])
def test_a_fill_does_not_depend_on_the_layout(gpu, name, shape, dtype):
    results = []
    for layout in LAYOUTS:
        gpu.seed(3)
        m = Placed(gpu, np.full(shape, np.nan), dtype, layout)
        assert getattr(m.tensor, name)() is m.tensor
        results.append(m.read())
    assert np.isfinite(results).all()
    equal(results[1:], results[:-1])


@both_precisions
@pytest.mark.parametrize(
    ("name", "law"), [("set_randn", scipy.stats.norm), ("set_rand_uniform", scipy.stats.uniform)]
)
def test_a_fill_follows_its_law(gpu, name, law, dtype):
    x = getattr(gpu.matrix(500, 501, dtype), name)().numpy().astype(float)
    z, five_sigma = (x - law.mean()) / law.std(), 5 / np.sqrt(x.size)
    for terms in [z, (z**2 - 1) / np.sqrt(2), z[1:] * z[:-1], z[:, 1:] * z[:, :-1]]:
        assert abs(terms.mean()) < five_sigma
    assert scipy.stats.kstest(x.ravel(), law.cdf).pvalue > 1e-4
    if name == "set_rand_uniform":
        assert 0 <= x.min() < x.max() < 1


# Sums whose order a race would change


@pytest.mark.parametrize(
    "name", ["indexes", "references", "elements", "pairs", "objective", "sparse", "product", "sums"]
)
def test_repeated_targets_give_the_same_bytes_every_time(gpu, rng, name):
    n = 4000
    rows, cols = rng.integers(0, 3, (2, n))
    weights = np.float32(rng.standard_normal(n) * 10.0 ** rng.integers(-3, 4, n))
    src = gpu.tensor(np.outer(weights, [1, 2, 3]), "float32")
    elements = list(zip(rows.tolist(), cols.tolist(), weights.tolist(), strict=True))
    call = {
        "indexes": lambda m: src.add_to_rows(rows, m),
        "references": lambda m: src.add_to_rows([(m, row) for row in rows]),
        "elements": lambda m: m.add_elements(elements),
        "pairs": lambda m: m.add_elements(np.column_stack([rows, cols]), weights),
        "objective": lambda m: m.comp_objf_and_deriv(elements, A / 10),
        "sparse": lambda m: m.add_smat(gpu.sparse(rows, cols, weights, (3, 3))),
        "product": lambda m: m.add_smat_mat(gpu.sparse(np.arange(n), cols, weights, (n, 3)).T, src),
        "sums": lambda m: m.row(0).add_row_sum_mat(src),
    }[name]
    results = set()
    for _ in range(8):
        call(m := gpu.matrix(3, 3))
        results.add(m.numpy().tobytes())
    assert len(results) == 1
    assert m.numpy().any()


# As users write them


def test_numpys_reductions_take_a_matrix(gpu):
    m = gpu.tensor(A)
    for function in [np.sum, np.max, np.min, np.amax, np.mean]:
        equal(function(m), function(A))
        equal(function(m, axis=0), function(A, axis=0))
    equal(np.concatenate([m, A]), [*A, *A])
    equal(np.transpose(m), A.T)
    equal(m, A)


def test_operands_by_their_documented_names(gpu):
    m, dst = gpu.matrix(1, 2), gpu.matrix(1, 2)
    m.add_elements(elements=[(0, 0, 1.0)]).add_elements(
        indexes=zip([0], [1], strict=True), input=[2]
    )
    m.add_to_rows(dst=[(dst, 0)]).add_to_rows(indexes=[0], dst=dst)
    equal(dst, [[2, 4]])


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_structured_operand_takes_the_type_asked_for(gpu, kind):
    for a in [np.eye(2), [[1, 0], [0, 1]], gpu.tensor(np.eye(2))]:
        for dtype in PRECISIONS:
            operand = getattr(gpu, kind)([a] if kind == "block_diagonal" else a, dtype)
            equal(gpu.tensor(operand).numpy(), np.eye(2, dtype=dtype), strict=True)


def test_a_skipped_row_is_left_alone(gpu):
    m = gpu.matrix(2, 1).add_rows([[1]], [-1, 0], alpha=np.inf)
    equal(m, [[0], [np.inf]])


def test_one_long_list_among_short_ones(gpu):
    m = gpu.matrix(1, 3).sum_column_ranges(np.ones((1, 200_000)), [(0, 200_000), (1, 3), (5, 5)])
    equal(m, [[200_000, 2, 0]])


def test_what_is_no_operand_is_named(gpu):
    m = gpu.matrix(3, 3)
    with refused("indexes.dtype"):
        m.copy_rows(A, np.array([True, False, True]))
    with refused("elements"):
        m.add_elements(m)
    for wrong in [scipy.sparse.eye_array(3), gpu.symmetric(A)]:
        with pytest.raises(seqwire.InvalidArgumentError, match="a dense array"):
            m.add_mat(wrong)
