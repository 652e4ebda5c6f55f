"""CTC where huge masks fall on the labels, and where scores are no probabilities at all."""

import itertools

import numpy as np
import pytest

import seqwire
from helpers.compare import TOLERANCE, assert_close, rounded
from helpers.paths import LABELS, LENGTHS, pytorch

F32_MIN, F64_MIN = (float(np.finfo(each).min) for each in (np.float32, np.float64))
MASKS = [
    *itertools.product([-1e7, -1e9, -1e20, -1e30], ["float32", "float64"]),
    *[
        (F32_MIN / 8, "float32"),
        (F32_MIN, "float64"),
        (-1e300, "float64"),
        (F64_MIN / 8, "float64"),
    ],
]

# A path pays for a mask as seldom as it can, whatever its size, so a small one gives the same
# gradient. PyTorch can compute that in float64, to about 1e-16 of the loss at each frame.
SMALL_MASK = -300.0
MASKED_TOLERANCE = {"float32": TOLERANCE["float32"], "float64": 1e-9}


def expected(logits, masked, mask, labels, lengths, reduction="none", **options):
    def oracle(size):
        return pytorch(np.where(masked, size, logits), labels, lengths, reduction, **options)

    (loss, grad), (doubled, _) = oracle(SMALL_MASK), oracle(2 * SMALL_MASK)
    times_paid = np.round((doubled - loss) / -SMALL_MASK, 9)
    with np.errstate(over="ignore"):  # The lowest float64, paid twice, is an infinite loss.
        return loss + times_paid * (SMALL_MASK - mask), grad


@pytest.fixture
def logits(rng):
    return rounded(2 * rng.standard_normal((12, 5, 6)), "float32")


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("mask", "dtype"), MASKS)
def test_a_mask_on_a_label_leaves_the_gradient_right(gpu, logits, mask, dtype, batch_first):
    masked = np.broadcast_to(np.isin(np.arange(6), [3, 5]), logits.shape)
    loss, grad = expected(logits, masked, mask, LABELS, LENGTHS)
    x, ctc = np.where(masked, mask, logits), seqwire.Ctc(gpu, dtype=dtype, batch_first=batch_first)
    x, grad = (each.swapaxes(0, 1) if batch_first else each for each in (x, grad))
    result = ctc.loss(x, LABELS, LENGTHS)
    np.testing.assert_allclose(result.loss.numpy(), loss, 1e-6)
    assert_close(result.grad, grad, MASKED_TOLERANCE[dtype])
    np.testing.assert_allclose(ctc.loss(x, LABELS, LENGTHS, grad=False).loss.numpy(), loss, 1e-6)


@pytest.mark.parametrize(("mask", "dtype"), MASKS[:8])
def test_scattered_masks_in_a_long_weighted_batch(gpu, rng, mask, dtype):
    logits = rounded(rng.standard_normal((400, 3, 40)), "float32")
    labels, lengths = [rng.integers(0, 39, n).tolist() for n in (150, 0, 20)], [400, 30, 200]
    masked = rng.random(logits.shape) < 0.7
    masked[:, :, 7] = False
    loss, grad = expected(logits, masked, mask, labels, lengths, "mean", blank=39)
    ctc = seqwire.Ctc(gpu, dtype=dtype, blank=39)
    result = ctc.loss(np.where(masked, mask, logits), labels, lengths, reduction="mean")
    assert result.loss.item() == pytest.approx(loss, 1e-6)
    assert_close(result.grad, grad, MASKED_TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_mask_that_is_added_to_log_probabilities(gpu, logits, dtype):
    x = rounded(logits - 1e7 * (np.arange(6) == 3), dtype)
    softmax = np.exp(x) / np.exp(x).sum(axis=2, keepdims=True)
    _, grad = pytorch(x + (1e7 + SMALL_MASK) * (np.arange(6) == 3), LABELS, LENGTHS)
    grad -= softmax * (np.arange(12)[:, None] < LENGTHS)[..., None]
    result = seqwire.Ctc(gpu, input="log_probs", dtype=dtype).loss(x, LABELS, LENGTHS)
    assert_close(result.grad, grad, MASKED_TOLERANCE[dtype])


@pytest.mark.parametrize(("mask", "dtype"), [(F32_MIN, "float32"), (F64_MIN, "float64")])
def test_frames_that_are_masked_whole_are_uniform(gpu, logits, mask, dtype):
    masked = np.broadcast_to(np.arange(6) == 4, logits.shape).copy()
    logits[[2, 3]], masked[[2, 3]] = 0, False
    masked[:, 1, 0] = False
    labels = [[1, 2], [4, 1, 4, 2, 4]]
    logits, masked = logits[:, :2], masked[:, :2]
    _, grad = expected(logits, masked, mask, labels, [12, 12])
    x = np.where(masked, -1e9, logits)
    x[[2, 3]] = mask
    result = seqwire.Ctc(gpu, dtype=dtype).loss(x, labels)
    assert result.loss[1].item() > 1e8
    assert_close(result.grad, grad, MASKED_TOLERANCE[dtype])


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize(("mask", "dtype"), [(F32_MIN, "float32"), (F64_MIN, "float64")])
def test_a_loss_that_overflows_counts_as_impossible(gpu, logits, mask, dtype, zero_infinity):
    logits[:, :, 3] = 0.9 * mask
    ctc = seqwire.Ctc(gpu, dtype=dtype, zero_infinity=zero_infinity)
    result = ctc.loss(logits, LABELS, LENGTHS)
    assert result.loss[0].item() == pytest.approx(-0.9 * mask, 1e-6)  # It has one 3,
    assert result.loss[4].item() == (0 if zero_infinity else np.inf)  # and this has three.
    assert (result.grad[:, 0].numpy().any(), result.grad[:, 4].numpy().any()) == (True, False)


@pytest.mark.parametrize("kind", ["logits", "log_probs"])
@pytest.mark.parametrize(("mask", "dtype"), [*MASKS, (F32_MIN, "float32")])
def test_a_mask_on_a_label_leaves_the_alignment_right(gpu, logits, mask, dtype, kind):
    masked, ctc = np.isin(np.arange(6), [3, 5]), seqwire.Ctc(gpu, input=kind, dtype=dtype)
    found, wanted = (
        ctc.align(np.where(masked, size, logits), LABELS, LENGTHS) for size in (mask, SMALL_MASK)
    )
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.path.tolist() == theirs.path.tolist()
        times_paid = int(np.isin(ours.path, [3, 5]).sum())
        assert ours.score == pytest.approx(theirs.score + times_paid * (mask - SMALL_MASK), 1e-6)


def test_a_mask_in_a_long_alignment(gpu, rng):
    x, labels = rng.standard_normal((2500, 6), np.float32), rng.integers(1, 5, 1100)
    labels[[3, 1050]] = 5
    found, wanted = (
        seqwire.Ctc(gpu).align(np.where(np.arange(6) == 5, size, x), labels)
        for size in (-1e30, SMALL_MASK)
    )
    assert found.path.tolist() == wanted.path.tolist()


@pytest.mark.parametrize("kind", ["logits", "log_probs"])
def test_no_float64_mask_gives_nan(gpu, rng, kind):
    x = rng.standard_normal((12, 200, 6))
    masks = F64_MIN * rng.choice([1, 0.99, 0.5, 1 / 3, 0.1, 1e-9], (1, 200, 6))
    x = np.where(rng.random(x.shape) < rng.random((200, 1)), masks, x)
    ctc, labels, lengths = seqwire.Ctc(gpu, input=kind), LABELS * 40, LENGTHS * 40
    result = ctc.loss(x, labels, lengths)
    scores = [each.score for each in ctc.align(x, labels, lengths)]
    scores += [
        each.score for beam in (1, 4) for found in ctc.decode(x, beam=beam) for each in found
    ]
    assert not np.isnan([*result.loss.numpy(), *scores]).any()
    assert np.abs(result.grad.numpy()).max() <= 1 + 1e-9


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize(
    ("kind", "bad"),
    [("probs", -0.25), *itertools.product(["logits", "log_probs", "probs"], [np.nan, np.inf])],
)
def test_what_is_no_probability_decodes_to_a_nan_score(gpu, kind, bad, beam):
    x = np.tile([0.1, 0.7, 0.2], (4, 3, 1))
    x[1, 0, 2] = x[3, 1, 2] = bad  # The second is in the padding.
    decoded = seqwire.Ctc(gpu, input=kind).decode(x, [4, 3, 4], beam=beam)
    assert [np.isnan(best.score) for best, *_ in decoded] == [True, False, False]
