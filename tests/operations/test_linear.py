"""linear and linear_backward, against PyTorch in float64."""

import pytest
import torch

from helpers.compare import TOLERANCE, assert_close, refused
from helpers.definitions import Operands

NAMES = "dx_dtype", "dweight_dtype", "dbias_dtype"


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("lead", [(), (7,), (2, 1, 3)])
@pytest.mark.parametrize(
    ("x_type", "weight_type", "dtype"),
    [
        ("float64", "float64", None),
        ("float32", "float32", None),
        ("float32", "float32", "bfloat16"),
        ("float16", "float32", "float16"),
        ("bfloat16", "float64", "float16"),
    ],
)
def test_results_and_their_types(gpu, rng, x_type, weight_type, dtype, lead, strided):
    draw, own = Operands(gpu, rng, weight_type, strided).draw, dtype or x_type
    (x, x64), (weight, weight64), (bias, bias64) = draw(*lead, 5, dtype=x_type), draw(4, 5), draw(4)
    (dy, dy64), expected = draw(*lead, 4, dtype=own), x64 @ weight64.T + bias64
    gradients = torch.autograd.grad(expected, (x64, weight64, bias64), dy64)
    types = x_type, weight_type, weight_type
    found = (
        gpu.ops.linear(x, weight, bias, dtype),
        *gpu.ops.linear_backward(dy, x, weight, **dict(zip(NAMES, types, strict=True))),
    )
    assert [each.dtype for each in found] == [own, *types]
    for ours, theirs in zip(found, (expected, *gradients), strict=True):
        assert_close(ours, theirs.detach(), max(TOLERANCE[own], TOLERANCE[x_type]))


def test_only_gradients_with_a_type_are_made(gpu):
    dx, *others = gpu.ops.linear_backward([[1.0, 2.0]], None, [[3.0], [4.0]], dx_dtype="float32")
    assert (dx.numpy().tolist(), others) == ([[11]], [None, None])


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x.shape", lambda ops, x: ops.linear(x[:0], x)),
        ("weight.shape", lambda ops, x: ops.linear(x, x.T)),
        ("weight.shape", lambda ops, x: ops.linear(x, x[0])),
        ("bias.shape", lambda ops, x: ops.linear(x, x, x[0])),
        ("x.shape", lambda ops, x: ops.linear_backward(x, x.T)),
        ("weight.shape", lambda ops, x: ops.linear_backward(x, x, x.T)),
        ("weight", lambda ops, x: ops.linear_backward(x, x, dx_dtype="float32")),
        ("x", lambda ops, x: ops.linear_backward(x, dweight_dtype="float32")),
    ],
)
def test_bad_arguments_raise_at_the_call(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3)))
