"""Where a matrix's values lie: pitch, views, reshaping, precisions, files and great sizes."""

import numpy as np
import pytest
import scipy.special

import seqwire
from helpers.compare import DTYPES, FLOATS, TOLERANCE, assert_close, refused
from helpers.layouts import Placed, assert_unchanged
from helpers.members import PRECISIONS

A = np.arange(35.0).reshape(5, 7)

# Each view, and the same of a NumPy array.
VIEWS = {
    "range": (lambda m: m.range(1, 3, 2, 4), lambda a: a[1:4, 2:6]),
    "row_range": (lambda m: m.row_range(3, 2), lambda a: a[3:]),
    "col_range": (lambda m: m.col_range(0, 3), lambda a: a[:, :3]),
    "row": (lambda m: m.row(4), lambda a: a[4]),
    "slices": (lambda m: m[::-2, 1::3],) * 2,
    "column": (lambda m: m[:, 2],) * 2,
    "T": (lambda m: m.T,) * 2,
    "nested": (lambda m: m.T.row_range(1, 5).range(1, 2, 1, 3), lambda a: a[1:4, 2:4].T),
    "empty": (lambda m: m.range(5, 0, 7, 0), lambda a: a[5:, 7:]),
}

# Each member that gives a matrix new storage, and what A becomes.
RESHAPING = {
    "resize": (lambda gpu, m: m.resize(2, 3), np.zeros((2, 3))),
    "transpose": (lambda gpu, m: m.transpose(), A.T),
    "swap": (lambda gpu, m: m.swap(gpu.tensor([[1, 2]], m.dtype)), [[1, 2]]),
    "assign": (lambda gpu, m: m.assign([[1], [2]]), [[1], [2]]),
}

equal = np.testing.assert_array_equal


def pitched(gpu, values, dtype="float32"):
    return gpu.matrix(*np.shape(values), dtype).copy_from(values)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (3, 64), (70000, 2), (0, 0), (0, 5), (5, 0)])
def test_a_new_matrix(gpu, shape, dtype):
    gpu.matrix(*shape, dtype).set(np.nan).free()  # Its memory is likely to be used again.
    item = np.dtype(dtype).itemsize
    padded, packed = gpu.matrix(*shape, dtype), gpu.matrix(*shape, dtype, pitched=False)
    assert padded.stride() >= shape[1]
    assert padded.stride() * item % 16 == 0
    assert packed.stride() == shape[1]
    for m in [padded, packed]:
        assert m.dim == seqwire.MatrixDim(rows=shape[0], cols=shape[1], stride=m.stride())
        assert (m.num_rows(), m.num_cols()) == m.shape == shape
        assert m.size_in_bytes() == shape[0] * m.stride() * item
        equal(m.numpy(), np.zeros(shape, dtype), strict=True)


def test_a_matrix_is_float32_and_pitched_by_default(gpu):
    m = gpu.matrix(3, 5)
    assert (m.dtype, m.stride() % 4) == ("float32", 0)
    assert m.range(1, 2, 1, 3).dim == (2, 3, m.stride())


@pytest.mark.parametrize(
    ("argument", "arguments"),
    [("rows", (-1, 2)), ("cols", (2, 1.5)), ("dtype", (2, 2, "int32"))],
)
def test_a_bad_constructor_call(gpu, argument, arguments):
    with refused(argument):
        gpu.matrix(*arguments)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rank_and_type_decide_the_class(gpu, dtype):
    cube, floating = gpu.zeros((2, 3, 4), dtype), dtype in FLOATS
    planes = [cube[0], cube.reshape(6, 4), cube[0].T, cube[0] + cube[1], gpu.tensor(A, dtype)]
    for tensor in [cube, *planes, cube[0, 0], cube.reshape(24), cube[0, 0, 0]]:
        assert isinstance(tensor, seqwire.Matrix) == (floating and tensor.ndim == 2)
        assert isinstance(tensor, seqwire.Vector) == (floating and tensor.ndim == 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_members_need_single_or_double_precision(gpu, dtype):
    m = gpu.tensor(A, dtype)
    for target in [m, m[0]]:
        with refused("self.dtype"):
            target.scale(2)
    equal(m.astype("float32").scale(2), 2 * A)


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_writes_through(gpu, name):
    ours, numpys = VIEWS[name]
    m, expected = pitched(gpu, A), A.copy()
    view = ours(m)
    assert type(view) is (seqwire.Vector if numpys(A).ndim == 1 else seqwire.Matrix)
    view.scale(-2)
    numpys(expected)[...] *= -2
    equal(m, expected)
    m.add(1)
    equal(view, numpys(expected + 1))


def test_one_element_is_read_and_written(gpu):
    m = pitched(gpu, A)
    m[4, 6] = -1
    assert (float(m[4, 6]), float(m[4, 5]), m.min()) == (-1, 33, -1)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("row_offset", lambda m: m.range(-1, 1, 0, 1)),
        ("num_rows", lambda m: m.range(3, 3, 0, 1)),
        ("num_cols", lambda m: m.range(0, 1, 1, 7)),
        ("num_rows", lambda m: m.row_range(0, -1)),
        ("col_offset", lambda m: m.col_range(8, 0)),
        ("i", lambda m: m.row(5)),
    ],
)
def test_a_range_is_not_clipped(gpu, argument, call):
    with refused(argument):
        call(pitched(gpu, A))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", RESHAPING)
def test_reshaping_leaves_views_on_the_old_storage(gpu, name, dtype):
    reshape, expected = RESHAPING[name]
    m = pitched(gpu, A, dtype)
    view = m.row_range(1, 2)
    assert reshape(gpu, m) is m
    view.add(100)
    assert m.dim[:2] == np.shape(expected)
    equal(m.numpy(), np.array(expected, dtype), strict=True)
    m.set(-1)
    equal(view, A[1:3] + 100)


@pytest.mark.parametrize("name", RESHAPING)
@pytest.mark.parametrize("view", ["range", "row_range", "slices", "T"])
def test_a_view_is_not_reshaped(gpu, name, view):
    m = pitched(gpu, A)
    with refused("self") as caught:
        RESHAPING[name][0](gpu, VIEWS[view][0](m))
    assert "view" in str(caught.value)
    equal(m, A)


def test_reshaping_frees_the_old_storage(gpu):
    m = gpu.matrix(100, 100)
    m.transpose().resize(200, 200).assign(np.ones((4, 4)))
    assert gpu.info().session_bytes == m.size_in_bytes()


def test_resize_clears_at_the_same_size(gpu):
    equal(pitched(gpu, A).resize(5, 7), 0 * A)


@pytest.mark.parametrize("shape", [(1, 1), (33, 33), (17, 33), (70000, 2), (0, 0), (0, 3)])
def test_transpose(gpu, rng, shape):
    values = rng.standard_normal(shape).astype(np.float32)
    equal(pitched(gpu, values).transpose().numpy(), values.T, strict=True)


def test_swap_exchanges_storage_and_views_follow_it(gpu):
    a, b = pitched(gpu, A), gpu.tensor([[1, 2]], "float32")
    view = a.row(0)
    a.swap(b).swap(a)
    view.scale(-1)
    equal(a, [[1, 2]])
    equal(b, [-A[0], *A[1:]])


def test_swap_takes_only_a_whole_matrix_of_its_type(gpu):
    m, other = pitched(gpu, A), pitched(gpu, -A)
    for argument, wrong in [("mat", other[1:]), ("mat", A), ("mat.dtype", gpu.tensor(A))]:
        with refused(argument):
            m.swap(wrong)
    equal(m, A)
    equal(other, -A)


def test_assign_of_the_same_shape_writes_through(gpu):
    m = pitched(gpu, A)
    view = m.row(1)
    equal(m.assign(-A).row(1), view)
    equal(view, -A[1])


def test_assign_takes_a_view_of_itself(gpu):
    m = pitched(gpu, A)
    equal(m.assign(m.T[1:]), A.T[1:])


@pytest.mark.parametrize(("source", "target"), [PRECISIONS, PRECISIONS[::-1]])
@pytest.mark.parametrize("name", ["copy_from_mat", "copy_from_general_mat", "assign"])
def test_copies_convert_between_precisions(gpu, rng, name, source, target):
    values = rng.standard_normal((17, 33))
    values[0, :4] = [np.nan, -np.inf, -0.0, 1e-42]
    for layout in ["pitched", "transposed"]:
        src, m = Placed(gpu, values, source, layout), Placed(gpu, np.ones((17, 33)), target)
        getattr(m.tensor, name)(src.tensor)
        equal(m.read(), src.values.astype(target), strict=True)
        assert_unchanged(src)


def test_a_reshaping_assign_keeps_its_precision(gpu):
    equal(gpu.matrix(1, 1).assign(gpu.tensor(A / 3)).numpy(), np.float32(A / 3), strict=True)


WRITES = {
    "elementwise": lambda gpu, m: m.scale(2),
    "view": lambda gpu, m: m.row(1).scale(2),
    "product": lambda gpu, m: m.add_mat_mat(np.ones((len(m), 1)), np.ones((1, 3))),
    "random": lambda gpu, m: m.set_randn(),
    "scatter": lambda gpu, m: m.add_elements([(0, 0, 1.0)]),
    "dst": lambda gpu, m: gpu.matrix(1, 3).add_to_rows([0], m),
    "reference": lambda gpu, m: gpu.matrix(1, 3).copy_to_rows([(m, 0)]),
}


@pytest.mark.parametrize("written", ["x", "weight"])
@pytest.mark.parametrize("how", WRITES)
def test_a_write_makes_a_saved_pass_stale(gpu, how, written):
    layer, x = seqwire.Linear(gpu, 3, 2), gpu.zeros((4, 3))
    run = layer.forward(x, training=True)
    WRITES[how](gpu, (layer.parameters() | {"x": x})[written])
    with refused(written, "FAILED_PRECONDITION"):
        run.backward(np.ones((4, 2))).x.numpy()


def test_a_read_leaves_a_saved_pass_usable(gpu):
    layer, x = seqwire.Linear(gpu, 3, 2), gpu.zeros((4, 3))
    run = layer.forward(x, training=True)
    x.sum()
    x.find_row_max_id()
    x.add_to_rows([0, 1, 2, 3], gpu.matrix(4, 3).add_mat(x).copy_rows([(x, 0)] * 4))
    expected = np.ones((4, 2)) @ layer.state_dict()["weight"]
    assert_close(run.backward(np.ones((4, 2))).x, expected, 2 * TOLERANCE["float16"])


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("binary", [True, False])
def test_a_file_restores_a_view(gpu, rng, tmp_path, binary, dtype):
    source = Placed(gpu, rng.standard_normal((17, 33)), dtype, "transposed")
    source.tensor.write(tmp_path / "m", binary=binary)
    assert (tmp_path / "m").read_bytes().startswith(b"\0B") == binary
    m = gpu.matrix(0, 0, dtype)
    assert m.read(tmp_path / "m") is m
    equal(m.numpy(), source.values, strict=True)


def test_a_compressed_file_is_read_in_the_matrixs_precision(gpu, tmp_path):
    pitched(gpu, A).write(tmp_path / "m", compress=True)
    assert (tmp_path / "m").read_bytes().startswith(b"\0BCM2 ")
    m = gpu.matrix(0, 0, "float64").read(tmp_path / "m")
    assert m.dtype == "float64"
    np.testing.assert_allclose(m, A, rtol=0, atol=np.ptp(A) / 65535)


def test_a_failed_read_changes_nothing(gpu, tmp_path):
    m, path = pitched(gpu, A), tmp_path / "m"
    gpu.matrix(2, 2).write(path)
    path.write_bytes(path.read_bytes()[:-1])
    with refused(str(path)):
        m.read(path)
    seqwire.kaldi.write_matrix(path, A[0])
    with pytest.raises(seqwire.InvalidArgumentError, match=r"\(7,\)"):
        m.read(path)
    equal(m, A)


@pytest.mark.cuda
def test_more_than_2_to_the_31_elements(gpu, rng):
    """Cell [i, j] holds down[i] + across[j]: small integers, on which float32 is exact."""
    rows, cols = 66_000, 33_001
    down, across = rng.integers(1, 9, rows).astype(float), rng.integers(1, 9, cols).astype(float)
    m = gpu.matrix(rows, cols).add_vec_to_cols(down).add_vec_to_rows(across).scale(2)
    down, across = 2 * down, 2 * across
    picks = [0, 2**31 // m.stride(), 2**31 // cols, rows - 1]  # Where 32 bits run out.
    picked, strip = down[picks, None] + across, down[:, None] + across[-3:]

    def gathered():
        return gpu.matrix(len(picks), cols).copy_rows(m, picks)

    equal(gathered(), picked)
    equal(gpu.matrix(rows, 3).copy_cols(m, range(cols - 3, cols)), strip)
    equal(gpu.matrix(3, rows).copy_from_mat(m.col_range(cols - 3, 3).T), strip.T)
    equal(m.lookup([(row, cols - 1) for row in picks]), picked[:, -1])
    assert_close(m.sum(), cols * down.sum() + rows * across.sum(), TOLERANCE["float32"])
    sums = gpu.zeros(cols).add_row_sum_mat(m)
    equal(sums, down.sum() + rows * across)

    corner = m.range(rows - 3, 3, cols - 3, 3)
    corner.add_mat_mat(m.range(rows - 3, 3, 0, 5), m.range(0, 5, cols - 3, 3))
    last = down[-3:, None] + across
    last[:, -3:] += last[:, :5] @ (down[:5, None] + across[-3:])
    equal(m.row_range(rows - 3, 3), last)
    assert m.max() == last.max()
    equal(m.find_row_max_id(), [*[across.argmax()] * (rows - 3), *last.argmax(axis=1)])

    m.add_elements([(rows - 1, cols - 1, -5000)])
    last[-1, -1] -= 5000
    assert m.min() == last[-1, -1]
    m.apply_softmax_per_row()
    expected = scipy.special.softmax([*picked[:-1], last[-1]], axis=1)
    for actual, wanted in zip(gathered().numpy(), expected, strict=True):
        assert_close(actual, wanted, TOLERANCE["float32"])
