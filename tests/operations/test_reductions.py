"""Extremes, products, statistics and norms, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch

from helpers.compare import FLOATS, TOLERANCE, assert_close, refused
from helpers.entries import drawn, exact, placed, run_as_on_a_gpu, values_of
from seqwire._shared.checks import DTYPES, sum_dtype

# The last is reduced in parts.
CASES = [((5, 7), (1,)), ((3, 4, 5, 2, 3), (0, 3)), ((4, 3), (0, 1)), ((2, 70001), (-1,))]
every_case = pytest.mark.parametrize(("shape", "axes"), CASES)


@every_case
@pytest.mark.parametrize("dtype", DTYPES)
def test_extremes_and_their_first_positions(gpu, rng, dtype, shape, axes):
    truth, axis = exact(array := drawn(rng, shape, dtype)), axes[0]
    for x in placed(gpu, array):
        assert gpu.ops.max(x).dtype == dtype
        np.testing.assert_array_equal(values_of(gpu.ops.max(x, axes)), truth.amax(axes))
        np.testing.assert_array_equal(values_of(gpu.ops.min(x, axes, True)), truth.amin(axes, True))
        np.testing.assert_array_equal(gpu.ops.argmax(x, axis), truth.argmax(axis))
        np.testing.assert_array_equal(gpu.ops.argmin(x, axis, True), truth.argmin(axis, True))


@every_case
@pytest.mark.parametrize("dtype", FLOATS)
def test_statistics_and_norms(gpu, rng, dtype, shape, axes):
    truth = exact(array := drawn(rng, shape, dtype))
    for x in placed(gpu, array):
        assert_close(values_of(gpu.ops.mean(x, axes)), truth.mean(axes), TOLERANCE[dtype])
        mean, variance = gpu.ops.moments(x, axes, True, correction=1)
        assert mean.dtype == variance.dtype == sum_dtype(dtype)
        assert_close(mean, truth.mean(axes, True), TOLERANCE[mean.dtype])
        assert_close(variance, truth.var(axes, keepdim=True), TOLERANCE[mean.dtype])
        for order in [2, 3, math.inf, -math.inf, *[1, 0.5, -1] * (dtype != "float16")]:
            expected = torch.linalg.vector_norm(truth, order, axes)
            found = values_of(gpu.ops.norm(x, axes, order=order))
            assert_close(found, expected.to(getattr(torch, dtype)).double(), 2 * TOLERANCE[dtype])


@every_case
def test_products(gpu, rng, shape, axes):
    for array in [1 + rng.normal(0, 1e-3, shape), rng.choice([-1, 1, 1, 3], shape)]:
        for x in placed(gpu, array):
            assert_close(gpu.ops.prod(x, axes), array.prod(axes), TOLERANCE["float64"])


def test_half_precision_does_not_overflow_on_the_way(gpu):
    x = gpu.tensor(np.tile([6e4, -2e4], 40000), "float16")
    assert gpu.ops.mean(x).item() == 2e4
    assert gpu.ops.moments(x)[1].item() == pytest.approx(16e8)
    assert gpu.ops.norm(gpu.tensor([3e4, 4e4], "float16")).item() == np.float16(5e4)


def test_a_large_mean_does_not_cancel_the_variance(gpu):
    assert gpu.ops.moments(np.float32([1e6 - 1, 1e6 + 1]))[1].item() == 1


def test_nan_is_every_extreme(gpu):
    x = gpu.tensor([1, np.inf, np.nan, -np.inf, np.nan])
    assert math.isnan(gpu.ops.max(x).item())
    assert math.isnan(gpu.ops.min(x).item())
    assert gpu.ops.argmax(x).item() == gpu.ops.argmin(x).item() == 2


def test_no_elements(gpu):
    x = gpu.zeros((0, 2))
    np.testing.assert_array_equal(gpu.ops.prod(x, 0), [1, 1])
    np.testing.assert_array_equal(gpu.ops.norm(x, 0), [0, 0])
    for result in [gpu.ops.mean(x, 0), *gpu.ops.moments(x, 0)]:
        np.testing.assert_array_equal(result, [np.nan, np.nan])
    assert gpu.ops.max(x, 1).shape == gpu.ops.argmax(x).shape == (0,)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x.shape", lambda ops, x: ops.max(x[:0])),
        ("x.shape", lambda ops, x: ops.argmin(x[:0], 0)),
        ("x.shape", lambda ops, x: ops.norm(x[:0], order=math.inf)),
        ("axis", lambda ops, x: ops.argmax(x, 2)),
        ("axes", lambda ops, x: ops.moments(x, [0, -2])),
        ("x.dtype", lambda ops, x: ops.mean(x.astype("int64"))),
        ("order", lambda ops, x: ops.norm(x, order=0)),
        ("order", lambda ops, x: ops.norm(x, order=math.nan)),
    ],
)
def test_bad_arguments(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3)))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("bfloat16", (2, 70001)), ("float64", (9, 5)), ("bool", (9, 5)), ("int32", (2, 70001))],
)
def test_their_kernels_compile(rng, dtype, shape):
    from helpers.planner import Planner

    device, x = Planner(), drawn(rng, shape, dtype)
    for name in ["prod", "max", "min", *["mean", "moments"] * (dtype in FLOATS)]:
        run_as_on_a_gpu(device, name, x=x, axes=(1,))
    for name in ["argmax", "argmin"]:
        run_as_on_a_gpu(device, name, x=x)
    for order in [1.0, 2.0, 3.0, math.inf] * (dtype in FLOATS):
        run_as_on_a_gpu(device, "norm", x=x, axes=(1,), order=order)
    device.assert_all_compile(75)
