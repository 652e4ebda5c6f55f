"""Normalisation over any axes, against its formula in float64 and PyTorch's gradients of that."""

import numpy as np
import pytest
import torch

from helpers.compare import TOLERANCE, assert_close, refused
from helpers.definitions import FORMS, Local, Operands
from helpers.planner import Planner
from seqwire._shared.checks import sum_dtype

every_kind = pytest.mark.parametrize(
    ("shape", "axes", "weight_shape", "centred"),
    [
        pytest.param((3, 5, 16), [-1], (16,), True, id="layer"),
        pytest.param((7, 16), [1], (16,), False, id="rms"),
        pytest.param((4, 3, 10), [0, 2], (3, 1), True, id="batch"),
        pytest.param((9, 3, 2), [2, 0], (1, 3, 1), True, id="batch of short lines"),
        pytest.param((4700, 3), [0], (3,), True, id="batch with channels last"),
        pytest.param((2, 3, 4, 5), [2, 3], (3, 4, 1), True, id="group"),
        pytest.param((3, 6), [1], (3, 6), True, id="a weight for each element"),
        pytest.param((6,), [0], (), True, id="one weight"),
        pytest.param((0, 4), [1], (4,), True, id="no rows"),
    ],
)


@every_kind
@pytest.mark.parametrize(("dtype", "strided"), FORMS)
def test_results(gpu, rng, shape, axes, weight_shape, centred, dtype, strided):
    operands, wide = Operands(gpu, rng, dtype, strided), sum_dtype(dtype)
    (x, x64), (dy, dy64) = operands.draw(*shape, mean=1), operands.draw(*shape)
    (weight, weight64), (bias, bias64) = (operands.draw(*weight_shape, dtype=wide) for _ in "wb")
    mean64 = x64.mean(axes, keepdim=True) * centred
    variance64 = (x64 - mean64).square().mean(axes, keepdim=True)
    scale64 = (variance64 + 0.01).rsqrt()
    y, mean, variance, scale = gpu.ops.normalize(x, axes, weight, bias, 0.01, centred=centred)
    for pair in (mean, mean64), (variance, variance64), (scale, scale64):
        operands.assert_close(*pair, wide)
    operands.assert_close(y, (x64 - mean64) * scale64 * weight64 + bias64)

    for fixed in (False, True):
        mean64, scale64 = (each.detach() if fixed else each for each in (mean64, scale64))
        expected = (x64 - mean64) * scale64 * weight64 + bias64
        gradients = torch.autograd.grad(expected, [x64, weight64, bias64], dy64)
        found = gpu.ops.normalize_backward(
            dy, x, axes, scale, mean if centred else None, weight, fixed
        )
        for three in zip(found, gradients, (dtype, wide, wide), strict=True):
            operands.assert_close(*three)


@every_kind
def test_its_kernels_compile(rng, shape, axes, weight_shape, centred):
    local = Local(device := Planner())
    x, weight = (Operands(local, rng, "bfloat16").draw(*own)[0] for own in (shape, weight_shape))
    _, mean, _, scale = local.normalize(x, axes, weight, weight, centred=centred)
    for fixed in (False, True):
        local.normalize_backward(x, x, axes, scale, mean if centred else None, weight, fixed)
    device.assert_all_compile(75)


def test_fixed_statistics_replace_its_own(gpu):
    y, *statistics = gpu.ops.normalize(
        [[3.0, 5]], 0, eps=0, fixed_mean=1.0, fixed_variance=[4.0, 16]
    )
    np.testing.assert_array_equal(y, [[1, 1]])
    np.testing.assert_array_equal(statistics, [[[1, 1]], [[4, 16]], [[0.5, 0.25]]])


def test_a_large_mean_does_not_hide_the_variance(gpu, rng):
    x = rng.normal(3000, 1, (100_000, 2)).astype(np.float32)
    variance = gpu.ops.normalize(x, 0)[2]
    assert_close(variance, x.var(0, np.float64, keepdims=True), TOLERANCE["float32"])


def test_there_are_no_gradients_for_a_weight_that_is_left_out(gpu):
    dx, *rest = gpu.ops.normalize_backward([1.0, 2], [0.0, 0], 0, [3.0], fixed=True)
    assert (dx.numpy().tolist(), rest) == ([3, 6], [None, None])


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("axes", lambda ops, x: ops.normalize(x, [])),
        ("axes", lambda ops, x: ops.normalize(x, [1, -1])),
        ("axes", lambda ops, x: ops.normalize(x, 2)),
        ("eps", lambda ops, x: ops.normalize(x, 1, eps=np.nan)),
        ("weight.shape", lambda ops, x: ops.normalize(x, 1, x.T)),
        ("fixed_mean.shape", lambda ops, x: ops.normalize(x, 1, fixed_mean=x)),
        ("scale.shape", lambda ops, x: ops.normalize_backward(x, x, 1, x[:1])),
        (
            "mean.dtype",
            lambda ops, x: ops.normalize_backward(x, x, 0, x[:1], x[:1].astype("float16")),
        ),
    ],
)
def test_bad_arguments_raise_at_the_call(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3)))
