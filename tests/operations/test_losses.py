"""The negative log-likelihood, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from helpers.compare import refused
from helpers.definitions import FORMS, Operands
from seqwire._shared.checks import sum_dtype


@pytest.mark.parametrize(("dtype", "strided"), FORMS)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("shape", [(9, 4), (3, 4, 2, 5), (0, 4)])
def test_results(gpu, rng, shape, reduction, dtype, strided):
    operands, labels = (
        Operands(gpu, rng, dtype, strided),
        rng.integers(-1, 4, shape[:1] + shape[2:]),
    )
    (x, x64), target = operands.draw(*shape, mean=-3), operands.place(labels)
    for weight, weight64 in (None, torch.ones(4).double()), operands.draw(4, mean=4):
        options = {"reduction": reduction, "ignore_index": -1}
        expected = functional.nll_loss(x64, torch.tensor(labels), weight64.detach(), **options)
        loss, total_weight = gpu.ops.nll_loss(x, target, weight, **options)
        operands.assert_close(loss, expected)
        operands.assert_close(total_weight, weight64[labels[labels >= 0]].sum(), sum_dtype(dtype))
        dy, dy64 = operands.draw(*expected.shape, mean=3)
        dx = gpu.ops.nll_loss_backward(dy, target, 4, weight, **options)
        operands.assert_close(dx, *torch.autograd.grad(expected, x64, dy64))


def test_an_ignored_row_may_hold_anything(gpu):
    x = np.array([[np.nan, -np.inf], [-1, -2]])
    assert gpu.ops.nll_loss(x, [-100, 1])[0].item() == 2
    assert np.isnan(gpu.ops.nll_loss(x, [-100, -100])[0].item())
    np.testing.assert_array_equal(gpu.ops.nll_loss_backward(1.0, [-100], 2), [[0, 0]])


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x.shape", lambda ops, x: ops.nll_loss(x[0], [0])),
        ("target.shape", lambda ops, x: ops.nll_loss(x, [0])),
        ("weight.shape", lambda ops, x: ops.nll_loss(x, [0, 0], x[:, 0])),
        ("target[1]", lambda ops, x: ops.nll_loss(x, [0, 3])[0].item()),
        ("target", lambda ops, x: ops.nll_loss(x[:, :0], [0, 0])[0].item()),
        ("target[0]", lambda ops, x: ops.nll_loss_backward(1.0, [-1, 0], 3).numpy()),
        ("dy.shape", lambda ops, x: ops.nll_loss_backward(x[0], [0, 0], 3)),
        ("classes", lambda ops, x: ops.nll_loss_backward(1.0, [0, 0], -1)),
    ],
)
def test_bad_arguments_are_refused(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3)))
