"""for_each and norms, and the formulas of optimisers, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch

import seqwire
from helpers.emulator import needs_compiler
from helpers.entries import run_as_on_a_gpu
from helpers.planner import Emulated, Planner
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.arithmetic import divide
from seqwire_server.backends import NUMPY_DTYPES

SHAPES = [(3, 5), (), (0, 2), (7,), (130, 200)]
TOLERANCES = {"float64": 1e-12, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}  # A rounding.
ORACLES = {
    "sqrt": (torch.sqrt, 1),
    "copy": (torch.clone, 1),
    "lerp": (torch.lerp, 3),
    "lerp_square": (lambda a, b, w: torch.lerp(a, b * b, w), 3),
    "add_over_root": (lambda a, b, c, scale, eps: a + scale * b / (c.sqrt() + eps), 5),
}


def drawn(gpu, rng, dtype):
    """The matrices are transposed."""
    tensors = [gpu.tensor(rng.uniform(0.1, 1, shape[::-1]), dtype) for shape in SHAPES]
    return [x.permute([1, 0]) if x.ndim == 2 else x for x in tensors]


def exact(x):
    return torch.tensor(x.numpy().astype(np.float64))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", ORACLES)
def test_for_each_takes_lists_and_numbers(gpu, rng, name, dtype):
    oracle, count = ORACLES[name]
    lists = {slot: drawn(gpu, rng, dtype) for slot in "abcde"[: count // 2 + 1]}
    wide = "float64" if dtype == "float64" else "float32"
    shapes = [len(SHAPES), ()][: count - len(lists)]
    numbers = [gpu.tensor(rng.uniform(0.1, 1, shape), wide) for shape in shapes]
    columns = [[*map(exact, each)] for each in lists.values()]
    columns += [exact(each).expand(len(SHAPES)) for each in numbers]
    expected = np.concatenate([oracle(*row).reshape(-1) for row in zip(*columns, strict=True)])

    joined = gpu.ops.for_each(name, **lists, numbers=numbers or None)
    assert joined.dtype == dtype
    np.testing.assert_allclose(joined.numpy(), expected, TOLERANCES[dtype])

    def written(unless):
        gpu.ops.for_each(name, **lists, numbers=numbers or None, unless=unless, out=lists["a"])
        return np.concatenate([x.numpy().reshape(-1) for x in lists["a"]])

    before = np.concatenate([x.reshape(-1) for x in columns[0]])
    np.testing.assert_array_equal(written(True), before)
    np.testing.assert_array_equal(written(False), joined.numpy())


def test_the_formulas_are_operations_too(gpu):
    assert gpu.ops.lerp_square(gpu.tensor([1.0]), 3.0, 0.25).numpy() == 3
    assert gpu.ops.add_over_root(gpu.tensor([1.0]), 6.0, 4.0, -2.0, 1.0).numpy() == -3


def test_copies_change_the_type_and_broadcast(gpu):
    out = [gpu.zeros((2, 2), "float16"), gpu.zeros((1,), "float16")]
    gpu.ops.for_each("copy", [gpu.tensor([1.0, 2.0]), gpu.tensor(3.0)], out=out)
    assert [x.numpy().tolist() for x in out] == [[[1, 2], [1, 2]], [3]]
    gpu.ops.for_each("copy", numbers=[gpu.tensor([4.0, 5.0], "float32")], out=out)
    assert [x.numpy().tolist() for x in out] == [[[4, 4], [4, 4]], [5]]


def test_operands_are_read_as_they_were_before(gpu):
    x = gpu.tensor(np.arange(6, dtype=np.float32))
    gpu.ops.for_each("add", [x[3:], x[:3]], numbers=[x[1]], out=[x[:3], x[3:]])
    assert x.numpy().tolist() == [4, 5, 6, 1, 2, 3]


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        (lambda z: {"function": "sum", "a": [z(2)]}, "function"),
        (lambda z: {"function": "copy", "numbers": [z(())]}, "out"),
        (lambda z: {"function": "sqrt", "a": [z(2)], "b": [z(2)]}, "b"),
        (lambda z: {"a": [z(2)]}, "len(numbers)"),
        (lambda z: {"a": [z(2)], "b": [z(2), z(2)]}, "len(b)"),
        (lambda z: {"a": [z(2)], "b": [z(3)]}, "b[0].shape"),
        (lambda z: {"a": [z(2)], "b": [z(2, "float64")]}, "b[0].dtype"),
        (lambda z: {"a": [z(2, "int32")], "b": [z(2, "int32")]}, "a[0].dtype"),
        (lambda z: {"a": [z(2)], "b": [z(2)], "out": [z(1)]}, "a[0].shape"),
        (lambda z: {"a": [z(2)], "numbers": [z(2)]}, "numbers[0].shape"),
        (lambda z: {"a": [z(2)], "numbers": [z((), "float64")]}, "numbers[0].dtype"),
        (lambda z: {"a": [z(2)], "b": [z(2)], "unless": True}, "unless"),
    ],
)
def test_for_each_refuses(gpu, make, argument):
    with pytest.raises(seqwire.InvalidArgumentError) as caught:
        gpu.ops.for_each(**{"function": "add"} | make(gpu.zeros))
    assert caught.value.argument == argument


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("order", [2, 1, 0.5, 3, math.inf])
def test_norms(gpu, rng, order, dtype):
    parts = [gpu.ops.negative(x).permute(range(x.ndim)[::-1]) for x in drawn(gpu, rng, dtype)]
    expected = [torch.linalg.vector_norm(exact(x), order) if x.size else 0 for x in parts]
    found = gpu.ops.norms(parts, order)
    assert found.dtype == ("float64" if dtype == "float64" else "float32")
    np.testing.assert_allclose(found.numpy(), expected, TOLERANCES[found.dtype])


@pytest.mark.parametrize("order", [2, math.inf])
def test_norms_keep_nan_and_infinity(gpu, order):
    parts = np.ones((2, 30_000), np.float32)
    parts[:, 12_345] = np.nan, -np.inf
    np.testing.assert_array_equal(gpu.ops.norms(list(parts), order).numpy(), [np.nan, np.inf])


@pytest.mark.parametrize("order", [0, -1, math.nan])
def test_norms_refuse_other_orders(gpu, order):
    with pytest.raises(seqwire.InvalidArgumentError, match="order"):
        gpu.ops.norms([gpu.zeros(2)], order)


@needs_compiler
def test_the_kernel_takes_any_number_of_tensors(rng):
    device, sizes = Emulated(), [*rng.integers(0, 3000, 100), 0, 2048, 2049]
    parts = [rng.normal(size=(size, 1)) for size in sizes] + [rng.normal(size=(4, 6))[:, ::2]]
    norms = run_as_on_a_gpu(device, "norms", parts=parts)[0]
    np.testing.assert_allclose(norms, [np.linalg.norm(each) for each in parts], 1e-13)
    expected = [each / norm for each, norm in zip(parts[:-1], norms, strict=False)]
    device.each(divide, parts[:-1], parts[:-1], [np.array(norm) for norm in norms[:-1]])
    np.testing.assert_array_equal(np.concatenate(parts[:-1]), np.concatenate(expected))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_kernels_compile(dtype):
    device, parts = Planner(), [np.ones(n, NUMPY_DTYPES[dtype]) for n in (5, 20_000)]
    given = {"device": device, "result": np.ones(2, "f4")}
    for order in (2.0, 3.0, math.inf):
        TABLE["norms"].definition(given | {"parts": parts, "order": order})
    given |= {"a": parts, "b": parts, "c": parts, "d": None, "e": None, "out": parts}
    given |= {"numbers": [np.ones(2, "f4"), np.ones((), "f4")], "unless": np.ones((), bool)}
    for function in ("add_over_root", "lerp_square", "copy"):
        TABLE["for_each"].definition(given | {"function": function})
    device.assert_all_compile(75)
