"""The CTC loss by cuDNN: the same answers, or the name of the limit that was passed."""

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import TOLERANCE, assert_close, refused, rounded
from helpers.paths import INPUTS, LABELS, LENGTHS, as_kind, check, log_probs, padding, pytorch

CUDNN_TOLERANCE = 2e-4  # It sums logarithms in float32. This holds for short inputs.


def cudnn(gpu, **options):
    return seqwire.Ctc(gpu, **{"engine": "cudnn", "dtype": "float32"} | options)


def unsupported(argument):
    return refused(argument, "UNIMPLEMENTED", seqwire.UnsupportedError)


def oracle(x, kind, labels, lengths, **options):
    """PyTorch wants normalised scores. Each frame's total is a factor of every path, so it
    comes back out of the loss as a term of its own."""
    if kind == "logits":
        return pytorch(x, labels, lengths, **options)
    scores, real = log_probs(x, kind), ~padding(len(x), lengths)
    loss, grad = pytorch(scores, labels, lengths, **options)
    totals = torch.tensor(scores).logsumexp(2).numpy()
    grad -= np.exp(log_probs(scores)) * real[..., None]
    return loss - (totals * real).sum(axis=0), grad / x if kind == "probs" else grad


@pytest.fixture
def logits(rng):
    return rounded(2 * rng.standard_normal((12, 5, 6)), "float32")


def test_only_cuda_has_it(gpu, backend, logits):
    ctc = seqwire.Ctc(gpu, dtype="float32")
    if backend == "cuda":
        ctc.set(engine="cudnn")
    else:
        with unsupported("engine"):
            ctc.set(engine="cudnn")
        with unsupported("engine"):
            cudnn(gpu).loss(logits, LABELS, LENGTHS).loss.numpy()
    check(ctc.loss(logits, LABELS, LENGTHS), pytorch(logits, LABELS, LENGTHS), CUDNN_TOLERANCE)


@pytest.mark.parametrize("engine", ["auto", pytest.param("cudnn", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("blank", "batch_first"), [(0, False), (2, False), (5, True)])
def test_scores_that_are_not_normalised(gpu, rng, blank, batch_first, kind, engine):
    x = rounded(as_kind(rng.uniform(0.02, 0.5, (12, 5, 6)), kind), "float32")
    labels = [[0 if label == blank else label for label in row] for row in LABELS]
    loss, grad = oracle(x, kind, labels, LENGTHS, blank=blank)
    x[padding(12, LENGTHS)] = np.nan
    if batch_first:
        x, grad = x.swapaxes(0, 1), grad.swapaxes(0, 1)
    ctc = cudnn(gpu, engine=engine, input=kind, blank=blank, batch_first=batch_first)
    check(ctc.loss(x, labels, LENGTHS), (loss, grad), CUDNN_TOLERANCE)
    assert_close(ctc.loss(x, labels, LENGTHS, grad=False).loss, loss, CUDNN_TOLERANCE)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_reductions_in_each_type(gpu, logits, reduction, dtype):
    x = rounded(logits, dtype)
    loss, grad = pytorch(x, LABELS, LENGTHS, reduction)
    result = cudnn(gpu, dtype=dtype).loss(x, LABELS, LENGTHS, reduction=reduction)
    assert (result.loss.dtype, result.grad.dtype) == ("float32", dtype)
    assert_close(result.loss, loss, CUDNN_TOLERANCE, "loss")
    assert_close(result.grad, grad, CUDNN_TOLERANCE + TOLERANCE[dtype], "grad")


@pytest.mark.cuda
@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_impossible_and_empty_sequences(gpu, logits, zero_infinity, deterministic):
    labels, lengths = [[3, 3, 3], [3, 3, 3], [], [], [1]], [4, 5, 3, 0, 0]
    loss, _ = pytorch(logits, labels, lengths, zero_infinity=zero_infinity)
    _, grad = pytorch(logits, labels, lengths, zero_infinity=True)
    ctc = cudnn(gpu, zero_infinity=zero_infinity, deterministic=deterministic)
    result = ctc.loss(logits, labels, lengths)
    check(result, (loss, grad), CUDNN_TOLERANCE)
    assert not result.grad.numpy()[padding(12, [0, 5, 3, 0, 0])].any()


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "labels", "loss"),
    [
        pytest.param((4, 0, 3), [], [], id="no sequences"),
        pytest.param((0, 2, 3), [[], [1]], [0, np.inf], id="no frames"),
        pytest.param((1, 1, 3), [[1, 2]], [np.inf], id="nothing possible"),
        pytest.param((4, 2, 1), [[], []], [0, 0], id="only the blank"),
    ],
)
def test_degenerate_shapes(gpu, shape, labels, loss):
    result = cudnn(gpu).loss(np.ones(shape), labels)
    np.testing.assert_allclose(result.loss.numpy(), loss, atol=1e-6)
    np.testing.assert_allclose(result.grad.numpy(), np.zeros(shape), atol=1e-6)


@pytest.mark.cuda
@pytest.mark.parametrize(("deterministic", "limit"), [(True, 255), (False, 2047)])
def test_the_limit_on_labels(gpu, rng, deterministic, limit):
    ctc, frames = cudnn(gpu, deterministic=deterministic), limit + limit // 4
    x = rounded(rng.standard_normal((frames, 2, 30)), "float32")
    longest = rng.integers(1, 30, limit).tolist()
    with unsupported("label_lengths[1]") as caught:
        ctc.loss(x, [[1], [*longest, 1]]).loss.numpy()
    assert str(limit) in caught.value.expected
    result, (loss, grad) = ctc.loss(x, [[1], longest]), pytorch(x, [[1], longest], [frames] * 2)
    assert_close(result.loss, loss, CUDNN_TOLERANCE, "loss")
    assert_close(result.grad, grad, 2e-5 * frames, "grad")  # Its error grows with the frames.


@pytest.mark.cuda
def test_float64_is_refused(gpu, logits):
    with unsupported("x.dtype"):
        cudnn(gpu, dtype=None).loss(logits, LABELS, LENGTHS).loss.numpy()


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("logits", np.nan),
        ("logits", np.inf),
        ("logits", -90),
        ("log_probs", -np.inf),
        ("probs", 0),
        ("probs", 1e-37),
    ],
)
def test_scores_that_it_cannot_represent_are_refused(gpu, kind, value):
    ctc, x = cudnn(gpu, input=kind), np.ones((12, 5, 6))
    expected = oracle(x, kind, LABELS, LENGTHS)
    x[4, 2, 1] = value  # In the padding.
    check(ctc.loss(x, LABELS, LENGTHS), expected, CUDNN_TOLERANCE)
    x[3, 2, 1] = value
    with unsupported("x"):
        ctc.loss(x, LABELS, LENGTHS).loss.numpy()
