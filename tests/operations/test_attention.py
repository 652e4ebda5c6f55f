"""Attention, against its formula in float64 and PyTorch's gradients of that."""

import numpy as np
import pytest
import torch

from helpers.compare import refused
from helpers.definitions import FORMS, Local, Operands
from helpers.emulator import needs_compiler
from helpers.planner import Emulated, Planner
from seqwire._shared.checks import sum_dtype
from seqwire._shared.operations import pieces

KEY = np.array(2**47 + 5)
CASES = [
    pytest.param({}, id="plain"),
    pytest.param({"causal": True, "scale": 0.7}, id="causal"),
    pytest.param({"shared": 2}, id="shared heads"),
    pytest.param({"boolean": (2, 1, 1, 6), "causal": True}, id="padding"),
    pytest.param({"boolean": (5, 1)}, id="rows without a key"),
    pytest.param({"added": (4, 5, 6)}, id="bias"),
    pytest.param({"added": (2, 1, 1, 6), "shared": 1, "dropout": 0.3}, id="dropout"),
    pytest.param({"keys": 70, "boolean": (70,), "shared": 2, "dropout": 0.3}, id="long"),
    pytest.param({"keys": 8}, id="no padding"),
    pytest.param({"dropout": 1.0}, id="all dropped"),
    pytest.param({"keys": 0}, id="no keys"),
    pytest.param({"batch": 0}, id="no batch"),
]


def check(operands, batch=2, keys=6, shared=4, boolean=None, added=None, **options):
    ops, shape = operands.session.ops, (batch, 4, 5, keys)
    sizes = (4, 5, 3), (shared, keys, 3), (shared, keys, 7), (4, 5, 7)
    (q, q64), (k, k64), (v, v64), (dy, dy64) = (operands.draw(batch, *own) for own in sizes)
    leaves, mask, allowed = [q64, k64, v64], None, torch.ones(shape, dtype=bool)
    scores = q64 @ k64.repeat_interleave(4 // shared, 1).mT * options.get("scale", 3**-0.5)
    if added:
        mask, mask64 = operands.draw(*added)
        scores, leaves = scores + mask64, [*leaves, mask64]
    if boolean:
        values = np.arange(np.prod(boolean)).reshape(boolean) % 3 > 0
        mask, allowed = operands.place(values), allowed & torch.tensor(values)
    scores = scores.where(allowed.tril() if options.get("causal") else allowed, -np.inf)
    weights = torch._safe_softmax(scores, 3)
    if p := options.get("dropout"):
        noise = ops.random(shape, KEY, dtype=sum_dtype(operands.dtype))
        weights = weights * torch.tensor(np.asarray(noise) >= p) / (1 - p or 1)
    expected = weights @ v64.repeat_interleave(4 // shared, 1)

    y, log_sum_exp = ops.attention(q, k, v, mask, key=KEY, **options)
    operands.assert_close(y, expected)
    operands.assert_close(log_sum_exp, scores.logsumexp(3), sum_dtype(operands.dtype))
    found = ops.attention_backward(
        dy, q, k, v, log_sum_exp, mask, key=KEY, mask_gradient=bool(added), **options
    )
    assert added or found[3] is None
    for pair in zip(found, torch.autograd.grad(expected, leaves, dy64), strict=False):
        operands.assert_close(*pair)


@pytest.mark.parametrize(("dtype", "strided"), FORMS)
@pytest.mark.parametrize("case", CASES)
def test_results(gpu, rng, case, dtype, strided):
    check(Operands(gpu, rng, dtype, strided), **case)


@pytest.mark.parametrize("case", CASES)
def test_the_pieces_make_no_difference(monkeypatch, rng, case):
    for piece in (1, 40, 200, 400):
        monkeypatch.setattr(pieces, "_ON_THE_CPU", piece)
        check(Operands(Local(), rng), **case)


def test_a_row_under_the_lowest_finite_mask_attends_to_all_keys_alike(gpu):
    q, k = np.ones((1, 1, 1, 2), np.float32), np.arange(8, dtype=np.float32).reshape(1, 1, 4, 2)
    mask = np.full(4, np.finfo(np.float32).min)
    y, log_sum_exp = gpu.ops.attention(q, k, k, mask)
    np.testing.assert_array_equal(y, [[[[3, 4]]]])
    dv = gpu.ops.attention_backward(q, q, k, k, log_sum_exp, mask)[2]
    np.testing.assert_array_equal(dv, np.full(k.shape, 0.25))


@needs_compiler
@pytest.mark.parametrize("case", CASES)
def test_the_kernels(monkeypatch, rng, case):
    for piece in (20, 400):
        monkeypatch.setattr(pieces, "_ON_THE_CPU", piece)
        check(Operands(Local(Emulated()), rng, "float32", strided=True), **case)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_its_kernels_compile(rng, dtype):
    local = Local(device := Planner())
    x, _ = Operands(local, rng, dtype).draw(1, 2, 3, 3)
    _, log_sum_exp = local.attention(x, x, x, x, dropout=0.5, key=KEY)
    local.attention_backward(x, x, x, x, log_sum_exp)
    assert device.sources
    device.assert_all_compile(75)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("q.shape", lambda ops, x: ops.attention(x[0], x, x)),
        ("k.shape", lambda ops, x: ops.attention(x, x[..., :2], x)),
        ("k.shape", lambda ops, x: ops.attention(x, x[:, :2], x[:, :2])),
        ("k.shape", lambda ops, x: ops.attention(x, x[:, :0], x[:, :0])),
        ("v.shape", lambda ops, x: ops.attention(x, x, x[:, :, :2])),
        ("mask.shape", lambda ops, x: ops.attention(x, x, x, x)),
        ("dropout", lambda ops, x: ops.attention(x, x, x, dropout=1.5, key=KEY)),
        ("key", lambda ops, x: ops.attention(x, x, x, dropout=0.5)),
        ("log_sum_exp.shape", lambda ops, x: ops.attention_backward(x, x, x, x, x[0])),
        (
            "mask_gradient",
            lambda ops, x: ops.attention_backward(x, x, x, x, x[..., 0], mask_gradient=True),
        ),
    ],
)
def test_bad_arguments_raise_at_the_call(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3, 4, 5)))
