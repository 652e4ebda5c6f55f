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
    pytest.param({"swapped": True, "shared": 2, "added": (5, 6)}, id="swapped"),
    pytest.param({"keys": 8}, id="no padding"),
    pytest.param({"dropout": 1.0}, id="all dropped"),
    pytest.param({"keys": 0}, id="no keys"),
    pytest.param({"batch": 0}, id="no batch"),
]


# Several tiles of the fused kernels, rows of each length that they take, and one that they do not.
LARGE = [
    pytest.param({"queries": 70, "keys": 131, "widths": (64, 64), "dropout": 0.2}, id="64"),
    pytest.param({"queries": 131, "keys": 70, "widths": (16, 40), "causal": True}, id="causal"),
    pytest.param({"queries": 66, "keys": 66, "widths": (128, 72), "boolean": (66, 66)}, id="128"),
    pytest.param({"widths": (3, 130), "swapped": True, "dropout": 0.2, "shared": 2}, id="wide"),
]


def check(operands, batch=2, keys=6, shared=4, boolean=None, added=None, **options):
    queries, (features, width) = options.pop("queries", 5), options.pop("widths", (3, 7))
    ops, shape = operands.session.ops, (batch, 4, queries, keys)
    sizes = [(4, queries, features), (shared, keys, features), (shared, keys, width)]
    sizes.append((4, queries, width))
    (q, q64), (k, k64), (v, v64), (dy, dy64) = (operands.draw(batch, *own) for own in sizes)
    leaves, mask, allowed = [q64, k64, v64], None, torch.ones(shape, dtype=bool)
    scores = q64 @ k64.repeat_interleave(4 // shared, 1).mT * options.get("scale", features**-0.5)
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
    axes = (1, 2) if options.get("swapped") else (1, 1)
    operands.assert_close(y, expected.transpose(*axes))
    operands.assert_close(log_sum_exp, scores.logsumexp(3), sum_dtype(operands.dtype))
    gradients = torch.autograd.grad(expected, leaves, dy64)
    for wanted in {False, bool(added)}:
        *found, dmask = ops.attention_backward(
            dy, q, k, v, log_sum_exp, mask, key=KEY, mask_gradient=wanted, **options
        )
        for ours, theirs in zip(found, gradients, strict=False):
            operands.assert_close(ours, theirs.transpose(*axes))
        assert (dmask is not None) == wanted
        if wanted:
            operands.assert_close(dmask, gradients[3])


@pytest.mark.parametrize(("dtype", "strided"), FORMS)
@pytest.mark.parametrize("case", CASES + LARGE)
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


@needs_compiler
@pytest.mark.parametrize(
    ("dtype", "case"),
    [
        *(("float32", each.values[0] | {"batch": 1, "shared": 2}) for each in LARGE[:2]),
        *(("bfloat16", each.values[0] | {"batch": 1}) for each in LARGE[1:3]),
        ("float32", {"boolean": (5, 1), "swapped": True}),
    ],
)
def test_the_fused_kernels(rng, dtype, case):
    (device := Emulated()).has_tensor_cores = True
    check(Operands(Local(device), rng, dtype), **case)


@pytest.mark.parametrize(
    ("dtype", "architecture"), [("bfloat16", 75), ("float64", 75), ("float16", 80), ("float32", 90)]
)
def test_its_kernels_compile(rng, dtype, architecture):
    local = Local(device := Planner())
    device.has_tensor_cores = architecture >= 80
    x, _ = Operands(local, rng, dtype).draw(1, 2, 3, 3)
    _, log_sum_exp = local.attention(x, x, x, x, dropout=0.5, key=KEY)
    local.attention_backward(x, x, x, x, log_sum_exp)
    assert device.sources
    device.assert_all_compile(architecture)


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
