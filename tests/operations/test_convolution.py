"""Convolution and its two gradients, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from helpers.compare import refused
from helpers.definitions import FORMS, Local, Operands
from helpers.emulator import needs_compiler
from helpers.planner import Emulated, Planner
from seqwire._shared.operations import pieces


def check(operands, x_shape, weight_shape, stride, before, after, dilation, groups):
    ops, size, window = operands.session.ops, x_shape[2:], weight_shape[2:]
    (x, x64), (weight, weight64) = operands.draw(*x_shape), operands.draw(*weight_shape)
    bias, bias64 = operands.draw(weight_shape[0])
    padded = functional.pad(
        x64, [n for pair in zip(before, after, strict=True) for n in pair[::-1]][::-1]
    )
    expected = getattr(functional, f"conv{len(size)}d")(
        padded, weight64, bias64, stride, 0, dilation, groups
    )
    common = stride, [*before, *after], dilation, groups
    operands.assert_close(ops.convolution(x, weight, bias, *common), expected)

    dy, dy64 = operands.draw(*expected.shape)
    dx, dweight = torch.autograd.grad(expected, [x64, weight64], dy64)
    operands.assert_close(ops.convolution_weight_backward(dy, x, window, *common), dweight)
    unused = (np.array(padded.shape[2:]) - (np.array(window) - 1) * dilation - 1) % stride
    bias, bias64 = operands.draw(x_shape[1])
    found = ops.convolution_transposed(dy, weight, bias, *common, output_padding=unused)
    operands.assert_close(found, dx + bias64.view(-1, *[1] * len(size)))


every_problem = pytest.mark.parametrize(
    "problem",
    [
        pytest.param([(2, 3, 50), (4, 3, 10), [5], [0], [0], [1], 1], id="strided"),
        pytest.param([(2, 6, 20), (6, 1, 7), [1], [6], [0], [1], 6], id="causal depthwise"),
        pytest.param([(2, 8, 9), (4, 4, 16), [1], [8], [8], [1], 2], id="wider than its input"),
        pytest.param([(2, 1, 12, 9), (3, 1, 5, 3), [2, 2], [2, 1], [2, 1], [1, 1], 1], id="2d"),
        pytest.param([(1, 4, 6, 7), (5, 4, 1, 1), [1, 1], [0, 0], [0, 0], [1, 1], 1], id="1x1"),
        pytest.param(
            [(2, 4, 5, 7, 8), (6, 2, 2, 3, 2), [1, 2, 3], [0, 1, 2], [1, 0, 2], [2, 2, 1], 2],
            id="3d",
        ),
        pytest.param([(3, 40, 300), (136, 40, 3), [2], [0], [0], [1], 1], id="several tiles"),
        pytest.param([(2, 2, 700), (40, 2, 3), [1], [1], [1], [1], 1], id="a long sum"),
        pytest.param([(0, 3, 5), (4, 3, 2), [1], [0], [0], [1], 1], id="no batch"),
    ],
)


@pytest.mark.parametrize(("dtype", "strided"), FORMS)
@every_problem
def test_results(gpu, rng, problem, dtype, strided):
    check(Operands(gpu, rng, dtype, strided), *problem)


@needs_compiler
@every_problem
def test_the_kernel(rng, problem):
    check(Operands(Local(Emulated()), rng, "float32"), *problem)


@pytest.mark.parametrize(
    ("dtype", "architecture"), [("float32", 90), ("bfloat16", 80), ("float16", 75), ("float64", 90)]
)
def test_its_kernels_compile(rng, dtype, architecture):
    local = Local(device := Planner())
    x, weight = (Operands(local, rng, dtype).draw(n, 8, 90)[0] for n in (2, 72))
    y = local.convolution(x, weight[..., :9], precision="fast")
    local.convolution_weight_backward(y, x, 9, precision="fast")
    device.assert_all_compile(architecture)


@pytest.mark.parametrize("piece", [1, 60, 2000])
def test_any_geometry_in_any_pieces(monkeypatch, rng, piece):
    monkeypatch.setattr(pieces, "_ON_THE_CPU", piece)
    for _ in range(40):
        rank, (batch, groups, inputs, outputs) = rng.integers(1, 4), rng.integers(1, 3, 4).tolist()
        window, stride, dilation, before, after = rng.integers(1, 4, (5, rank))
        before, after = before - 1, after - 1
        size = np.maximum((window - 1) * dilation + rng.integers(1, 6, rank) - before - after, 1)
        shapes = (batch, groups * inputs, *size), (groups * outputs, inputs, *window)
        steps = (each.tolist() for each in (stride, before, after, dilation))
        check(Operands(Local(), rng), *shapes, *steps, groups)


def test_no_input_channel_leaves_the_bias(gpu):
    y = gpu.ops.convolution(np.zeros((1, 0, 3)), np.zeros((2, 0, 2)), np.array([5.0, 7]))
    np.testing.assert_array_equal(y, [[[5, 5], [7, 7]]])


def test_the_fast_precision_is_at_least_that_of_tf32(gpu, rng):
    x, weight = rng.standard_normal((2, 16, 16, 30), np.float32)
    exact = gpu.ops.convolution(x, weight[..., :3]).numpy()
    fast = gpu.ops.convolution(x, weight[..., :3], precision="fast").numpy()
    assert np.linalg.norm(fast - exact) <= 2**-10 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x.shape", lambda ops, x, w: ops.convolution(x[0], w)),
        ("x.shape", lambda ops, x, w: ops.convolution(x, w, dilation=3)),
        ("weight.shape", lambda ops, x, w: ops.convolution(x, w, groups=2)),
        ("weight.shape[2:]", lambda ops, x, w: ops.convolution(x, w[..., :0])),
        ("weight.dtype", lambda ops, x, w: ops.convolution(x, w.astype("float16"))),
        ("groups", lambda ops, x, w: ops.convolution(x, w, groups=3)),
        ("groups", lambda ops, x, w: ops.convolution(x, w[:5, :2], groups=2)),
        ("bias.shape", lambda ops, x, w: ops.convolution(x, w, x[0, 0])),
        ("stride", lambda ops, x, w: ops.convolution(x, w, stride=0)),
        ("padding", lambda ops, x, w: ops.convolution(x, w, padding=[1, 1, 1])),
        ("padding", lambda ops, x, w: ops.convolution(x, w, padding=-1)),
        ("weight.shape", lambda ops, x, w: ops.convolution_transposed(x, w)),
        ("x.shape", lambda ops, x, w: ops.convolution_transposed(x, w[:4], padding=4)),
        ("dy.shape", lambda ops, x, w: ops.convolution_weight_backward(x, x, 2)),
    ],
)
def test_bad_arguments_raise_at_the_call(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 4, 5)), gpu.zeros((6, 4, 3)))
