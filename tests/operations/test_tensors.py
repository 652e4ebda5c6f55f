"""Transfers, casts and arithmetic against NumPy."""

import operator

import numpy as np
import pytest
import torch

from helpers.compare import DTYPES, FLOATS, TOLERANCE, assert_close, numpy_dtype, rounded

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def assert_holds(tensor, expected, dtype):
    values = tensor.numpy()
    assert (tensor.dtype, tensor.shape) == (dtype, np.shape(expected))
    assert values.flags.writeable
    assert values.flags.c_contiguous
    read_as = "float32" if dtype == "bfloat16" else dtype
    np.testing.assert_array_equal(values, np.asarray(expected).astype(read_as), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 0, 3), (17, 33), (1,) * 8], ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip(gpu, rng, dtype, shape):
    array = np.asarray(100 * rng.standard_normal(shape)).astype(numpy_dtype(dtype))
    assert_holds(gpu.tensor(array), array, dtype)
    assert_holds(gpu.zeros(shape, dtype), np.zeros(shape), dtype)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        pytest.param(GRID.T, "float32", id="transposed"),
        pytest.param(GRID[::-1, ::2], "float32", id="reversed"),
        pytest.param(np.broadcast_to(GRID[0], (3, 4)), "float32", id="broadcast"),
        pytest.param(GRID.astype(">f4"), "float32", id="big-endian"),
        pytest.param(GRID.astype(">i8").T, "int64", id="big-endian integers"),
        pytest.param(GRID > 5, "int32", id="booleans"),
        pytest.param(GRID.astype(np.uint8), "int32", id="bytes"),
        pytest.param([2**63 - 1, -(2**63)], "int64", id="extremes"),
        pytest.param([np.nan, -np.inf, 5e-324], "float64", id="special"),
        pytest.param(torch.tensor(GRID), "float32", id="PyTorch"),
    ],
)
def test_any_array_like_is_taken(gpu, value, dtype):
    assert_holds(gpu.tensor(value), value, dtype)


def test_bfloat16_rounds_to_nearest_even(gpu, rng):
    ties = 1 + np.arange(8) / 256
    values = np.float32([*ties, *rng.standard_normal(99), np.nan, np.inf, -3.4e38, 1e-30])
    assert_holds(gpu.tensor(values, "bfloat16"), rounded(values, "bfloat16"), "bfloat16")
    assert_holds(gpu.tensor(values).astype("bfloat16"), rounded(values, "bfloat16"), "bfloat16")


@pytest.mark.parametrize("size_bytes", [2**18 + 4, 2**20, 2**20 + 4, 5 * 2**20, 40 * 2**20 + 12])
def test_any_size_travels_both_ways(gpu, size_bytes):
    array = np.arange(size_bytes // 4, dtype=np.int32)
    tensor = gpu.tensor(array)
    assert np.array_equal(tensor.numpy(), array)
    assert np.array_equal(tensor[::-3].numpy(), array[::-3])
    assert np.array_equal((tensor + array).numpy(), 2 * array)


def test_many_small_commands_and_reads_fit_their_messages(gpu):
    total, one = gpu.zeros(60_000), np.ones(60_000, np.float32)
    futures = [total.copy_from(total + one).fetch() for _ in range(100)]
    assert [set(future.result()[::999]) for future in futures] == [{n + 1} for n in range(100)]


@pytest.mark.parametrize("size", [3, 2**20])
def test_an_array_is_read_before_the_call_returns(gpu, size):
    array = np.ones(size, np.float32)
    uploaded, copied = gpu.tensor(array), gpu.zeros(size).copy_from(array)
    array[:] = 2
    assert uploaded.numpy().max() == copied.numpy().max() == 1


@pytest.mark.parametrize("size", [3, 2**22])
def test_a_read_sees_its_place_in_the_queue(gpu, size):
    tensor = gpu.zeros(size)
    before = tensor.fetch()
    tensor[...] = 1
    after = tensor.fetch()
    tensor.free()
    assert (before.result().max(), after.result().min()) == (0, 1)


@pytest.mark.parametrize("source", DTYPES)
def test_casts(gpu, source):
    array = np.array([0, 1.75, -2.75, 100.3, -2049.5, 259]).astype(numpy_dtype(source))
    tensor = gpu.tensor(array)
    for dtype in DTYPES:
        assert_holds(tensor.astype(dtype), array.astype(float).astype(numpy_dtype(dtype)), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_is_correctly_rounded(gpu, rng, dtype):
    a, b = (rounded(rng.uniform(1, 99, shape), dtype) for shape in [(3, 1), (4,)])
    for function in [operator.add, operator.sub, operator.mul, operator.truediv]:
        if function is not operator.truediv or dtype in FLOATS:
            result = function(gpu.tensor(a, dtype), gpu.tensor(b, dtype))
            assert_holds(result, rounded(function(a, b), dtype), dtype)


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param(lambda a: 2 - a, id="number on the left"),
        pytest.param(lambda a: np.float32(2) * a, id="NumPy number on the left"),
        pytest.param(lambda a: GRID / (a + 1), id="array on the left"),
        pytest.param(lambda a: GRID.T @ a, id="array times tensor"),
        pytest.param(lambda a: -a[::-1], id="negated view"),
        pytest.param(lambda a: a[1, 2] * a[2, 1], id="scalars"),
        pytest.param(lambda a: a[:0] + a[0], id="empty"),
        pytest.param(lambda a: a / 0, id="division by zero"),
        pytest.param(lambda a: operator.iadd(a, a[::-1]), id="in place"),
    ],
)
def test_expressions(gpu, expression):
    with np.errstate(all="ignore"):
        assert_holds(expression(gpu.tensor(GRID)), expression(GRID.copy()), "float32")


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        *[((65, 130), (130, 33), dtype) for dtype in FLOATS],
        ((5,), (5,), "float32"),
        ((5,), (2, 5, 3), "float32"),
        ((2, 3, 5), (5,), "float32"),
        ((2, 1, 3, 5), (4, 5, 2), "float32"),
        ((3, 0), (0, 2), "float32"),
        ((0, 3), (3, 2), "float32"),
    ],
    ids=str,
)
def test_matmul(gpu, rng, left, right, dtype):
    a, b = (rounded(rng.standard_normal(shape), dtype) for shape in (left, right))
    product = gpu.tensor(a, dtype) @ gpu.tensor(b.T[::-1], dtype)[::-1].T
    assert (product.dtype, product.shape) == (dtype, (a @ b).shape)
    assert_close(product, a @ b, TOLERANCE[dtype])


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_concatenate(gpu, dtype, axis):
    tensor, empty = gpu.tensor(GRID, dtype), np.take(GRID, [], axis)
    joined = gpu.concatenate([GRID + 1, tensor, empty, tensor[::-1]], axis)
    assert_holds(joined, np.concatenate([GRID + 1, GRID, GRID[::-1]], axis), dtype)


@pytest.mark.parametrize(
    "copy",
    [
        pytest.param(lambda gpu, a: gpu.tensor(a), id="tensor"),
        pytest.param(lambda gpu, a: a.contiguous(), id="contiguous"),
        pytest.param(lambda gpu, a: a.astype(np.float32), id="astype"),
        pytest.param(lambda gpu, a: gpu.concatenate([a]), id="concatenate"),
    ],
)
def test_a_copy_has_its_own_storage(gpu, copy):
    tensor = gpu.tensor(GRID)
    copied = copy(gpu, tensor)
    tensor[...] = 0
    assert_holds(copied, GRID, "float32")


def test_python_protocols(gpu):
    tensor = gpu.tensor(GRID)
    assert (len(tensor), tensor.ndim, tensor.size) == (3, 2, 12)
    assert [float(row[1]) for row in tensor] == [1, 5, 9]
    assert (int(tensor[-1, -1]), bool(tensor[0, 0])) == (11, False)
    np.testing.assert_array_equal(np.asarray(tensor, int), GRID.astype(int), strict=True)
    with pytest.raises(IndexError):
        tensor[3]


def test_ranges_and_fills(gpu):
    np.testing.assert_array_equal(
        gpu.ops.arange(3, "int32", 5, -2), np.int32([5, 3, 1]), strict=True
    )
    np.testing.assert_array_equal(gpu.ops.arange(3, "float16", step=0.5), [0, 0.5, 1])
    filled = gpu.ops.full([2, 2], [1.5, -2], "int8")
    np.testing.assert_array_equal(filled, np.int8([[1, -2], [1, -2]]), strict=True)


def test_a_bitcast_keeps_the_bytes(gpu):
    values = np.arange(15, dtype=np.uint8).reshape(3, 5)
    words = gpu.ops.bitcast(gpu.tensor(values, "uint8").T, "int32")
    assert words.numpy().tobytes() == values.T.tobytes() + b"\0"


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_product_takes_a_bias(gpu, rng, dtype):
    a, b, bias = (rounded(rng.standard_normal(shape), dtype) for shape in [(2, 3, 4), (4, 5), 5])
    assert_close(gpu.ops.matmul(gpu.tensor(a, dtype), b, bias), a @ b + bias, TOLERANCE[dtype])
