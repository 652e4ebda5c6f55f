"""Pooling, overlap-add and resampling, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from helpers.compare import refused
from helpers.definitions import FORMS, Local, Operands
from helpers.emulator import needs_compiler
from helpers.planner import Emulated, Planner
from seqwire._shared.operations import pieces

every_form = pytest.mark.parametrize(("dtype", "strided"), FORMS)


def check_pooling(operands, shape, window, stride, padding, dilation, ceil):
    ops, rank = operands.session.ops, len(window)
    (x, x64), size, common = operands.draw(*shape), shape[-rank:], (window, stride, padding)
    oracle = getattr(functional, f"max_pool{rank}d_with_indices")
    expected, places = oracle(x64, *common, dilation, ceil)
    y, indexes = ops.max_pool(x, *common, dilation, ceil)
    operands.assert_close(y, expected)
    np.testing.assert_array_equal(indexes, places.numpy(), strict=True)
    dy, dy64 = operands.draw(*expected.shape)
    dx = ops.max_pool_backward(dy, indexes, size, *common, dilation, ceil)
    operands.assert_close(dx, *torch.autograd.grad(expected, x64, dy64))

    for counts_padding in (False, True):
        expected = getattr(functional, f"avg_pool{rank}d")(x64, *common, ceil, counts_padding)
        operands.assert_close(ops.average_pool(x, *common, ceil, counts_padding), expected)
        dy, dy64 = operands.draw(*expected.shape)
        dx = ops.average_pool_backward(dy, size, *common, ceil, counts_padding)
        operands.assert_close(dx, *torch.autograd.grad(expected, x64, dy64))


@every_form
@pytest.mark.parametrize(
    "problem",
    [
        pytest.param([(2, 3, 20), [4], [3], [2], [2], True], id="1d"),
        pytest.param([(2, 3, 8, 9), [2, 2], [2, 2], [0, 0], [1, 1], False], id="tiles"),
        pytest.param([(3, 8, 9), [3, 3], [2, 1], [1, 1], [1, 2], True], id="overlapping"),
        pytest.param([(1, 2, 5, 6, 7), [2, 3, 1], [1, 2, 3], [1, 0, 0], [1, 1, 1], True], id="3d"),
        pytest.param([(0, 2, 5), [2], [2], [0], [1], False], id="no batch"),
    ],
)
def test_pooling(gpu, rng, problem, dtype, strided):
    check_pooling(Operands(gpu, rng, dtype, strided), *problem)


@pytest.mark.parametrize("piece", [1, 60, 2000, pytest.param("kernels", marks=needs_compiler)])
def test_any_geometry_in_any_pieces(monkeypatch, rng, piece):
    local = Local(Emulated()) if piece == "kernels" else Local()
    monkeypatch.setattr(pieces, "_ON_THE_CPU", 2000 if piece == "kernels" else piece)
    for turn in range(30):
        window, stride, dilation = rng.integers(1, 4, (3, rank := rng.integers(1, 4)))
        size = (window - 1) * dilation + rng.integers(1, 5, rank)
        steps = (x.tolist() for x in (window, stride, rng.integers(window // 2 + 1), dilation))
        check_pooling(Operands(local, rng), (2, 1, *size.tolist()), *steps, bool(turn % 2))


def test_the_kernels_compile(rng):
    local = Local(device := Planner())
    x, _ = Operands(local, rng, "bfloat16").draw(4, 4)
    local.max_pool_backward(*local.max_pool(x, (2, 2)), (4, 4), (2, 2))
    device.assert_all_compile(75)


def test_the_first_maximum_or_nan_wins_and_the_padding_never(gpu):
    x = np.float32([-np.inf, 2, 2, np.nan, np.nan, 9, np.nan])
    y, indexes = gpu.ops.max_pool(x, 2, 2, padding=[3, 0])
    np.testing.assert_array_equal(y, [-np.inf, -np.inf, 2, np.nan, np.nan])
    np.testing.assert_array_equal(indexes, [-1, 0, 1, 3, 6])


def test_an_index_outside_its_window_adds_nothing(gpu):
    indexes = np.array([-1, 3, 0, 8, 2**40, -(2**63)])
    dx = gpu.ops.max_pool_backward(np.ones(6), indexes, 8, 2, 2, [0, 4])
    np.testing.assert_array_equal(dx, np.eye(8)[3])


def test_a_divisor_replaces_the_count(gpu):
    np.testing.assert_array_equal(gpu.ops.average_pool([1.0, 2, 4], 2, divisor=-1), [-3, -6])


@every_form
@pytest.mark.parametrize("batch", [2, 0])
def test_fold(gpu, rng, dtype, strided, batch):
    operands = Operands(gpu, rng, dtype, strided)
    x, x64 = operands.draw(batch, 3, 4, 2, 4, 5)
    expected = functional.fold(x64.view(batch, 24, 20), (8, 7), (4, 2), (1, 2), (1, 0), (2, 1))
    operands.assert_close(gpu.ops.fold(x, (8, 7), (2, 1), (1, 0), (1, 2)), expected)


def check_resampling(operands, old, new, mode, scale=0.0, batch=2, **flags):
    x, x64 = operands.draw(batch, 3, old, 2)
    name = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode.replace("_", "-"))
    how = {"scale_factor": (scale, 1)} if scale else {"size": (new, 2)}
    expected = functional.interpolate(x64, mode=name, **how, **flags)
    ops = operands.session.ops
    operands.assert_close(ops.resample(x, new, 2, mode, scale, **flags), expected)
    dy, dy64 = operands.draw(*expected.shape)
    dx = ops.resample_backward(dy, old, -2, mode, scale, **flags)
    operands.assert_close(dx, *torch.autograd.grad(expected, x64, dy64))


MODES = [(mode, {}) for mode in ("nearest", "nearest_exact", "area")] + [
    (mode, flags)
    for mode in ("linear", "cubic")
    for flags in ({}, {"align_corners": True}, {"antialias": True})
]


@every_form
@pytest.mark.parametrize(("mode", "flags"), MODES, ids=str)
def test_resampling(gpu, rng, mode, flags, dtype, strided):
    operands = Operands(gpu, rng, dtype, strided)
    for old, new in (7, 16), (23, 5), (1, 3), (4, 1):
        check_resampling(operands, old, new, mode, **flags)
    check_resampling(operands, 4, 6, mode, batch=0, **flags)
    if mode != "area":
        check_resampling(operands, 9, 15, mode, 1.7, **flags)


@pytest.mark.parametrize(("mode", "flags"), MODES, ids=str)
def test_resampling_in_pieces(monkeypatch, rng, mode, flags):
    for piece in (1, 40):
        monkeypatch.setattr(pieces, "_ON_THE_CPU", piece)
        check_resampling(Operands(Local(), rng), 7, 11, mode, **flags)


def test_an_infinity_reaches_only_its_neighbours(gpu):
    y = gpu.ops.resample([np.inf, 1, 1, 1, 1], 3, mode="area")
    np.testing.assert_allclose(y, [np.inf, 1, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("window", lambda ops, x: ops.max_pool(x, [1, 1, 1, 1])),
        ("window", lambda ops, x: ops.average_pool(x, 0)),
        ("divisor", lambda ops, x: ops.average_pool(x, 2, divisor=0)),
        ("x.shape", lambda ops, x: ops.max_pool(x, [1, 1, 1])),
        ("x.shape", lambda ops, x: ops.max_pool(x, 6)),
        ("x.shape", lambda ops, x: ops.average_pool(x[:, :0], 1, padding=1)),
        ("dy.shape", lambda ops, x: ops.average_pool_backward(x, 5, 2)),
        ("size", lambda ops, x: ops.average_pool_backward(x, 1, 2)),
        ("indexes.shape", lambda ops, x: ops.max_pool_backward(x, np.zeros(5, int), 6, 2)),
        ("x.shape", lambda ops, x: ops.fold(x, 9)),
        ("size", lambda ops, x: ops.fold(x, [])),
        ("size", lambda ops, x: ops.resample(x, 0)),
        ("axis", lambda ops, x: ops.resample(x, 3, 2)),
        ("scale", lambda ops, x: ops.resample(x, 3, scale=float("nan"))),
        ("scale", lambda ops, x: ops.resample(x, 3, mode="area", scale=2)),
        ("antialias", lambda ops, x: ops.resample(x, 3, mode="nearest", antialias=True)),
        ("dy.shape", lambda ops, x: ops.resample_backward(x[:, :0], 3)),
    ],
)
def test_bad_arguments_raise_at_the_call(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 5)))
