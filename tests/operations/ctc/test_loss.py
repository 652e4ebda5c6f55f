"""The CTC loss and greedy decoding."""

import itertools
import json
import math

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import FLOATS, TOLERANCE, assert_close, refused, rounded, slope
from helpers.paths import INPUTS, LABELS, LENGTHS, as_kind, check, collapse, padding, pytorch
from helpers.reference import SHARED, skipped

CASES = SHARED / "ctc" / "cases.jsonl"


def reference_cases():
    if not CASES.exists():
        return skipped(CASES)
    cases = map(json.loads, CASES.read_text().splitlines())
    return [pytest.param(case, id=case["name"]) for case in cases]


@pytest.fixture
def logits(rng):
    return rounded(2 * rng.standard_normal((12, 5, 6)), "float32")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("case", reference_cases())
def test_reference_cases(gpu, case, dtype):
    x, loss, grad = (np.array(case[key], object).astype(float) for key in ("x", "loss", "grad"))
    ctc = seqwire.Ctc(gpu, input=case["input"], blank=case["blank"], dtype=dtype)
    result = ctc.loss(x, case["labels"], case["input_lengths"])
    # The file is good to 1e-11 * max(1, |value|). In float32 this holds each element on its own.
    tolerance = {"float64": 1e-10, "float32": TOLERANCE["float32"]}[dtype]
    np.testing.assert_allclose(result.loss.numpy(), loss, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(result.grad.numpy(), grad, rtol=tolerance, atol=tolerance)
    assert not result.grad.numpy()[padding(len(x), case["input_lengths"]) | np.isinf(loss)].any()


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("blank", [0, 1, 2])
def test_loss_is_the_sum_over_all_paths(gpu, rng, kind, blank):
    frames, others = 5, [label for label in range(3) if label != blank]
    labels = [list(each) for n in range(5) for each in itertools.product(others, repeat=n)]
    probs = rng.dirichlet(np.ones(3), frames)
    totals = np.zeros(len(labels))
    for path in itertools.product(range(3), repeat=frames):
        if (spelled := collapse(path, blank)) in labels:
            totals[labels.index(spelled)] += probs[range(frames), path].prod()
    x = as_kind(probs, kind)[:, None].repeat(len(labels), axis=1)
    loss = seqwire.Ctc(gpu, input=kind, blank=blank).loss(x, labels).loss.numpy()
    np.testing.assert_allclose(np.exp(-loss), totals, rtol=TOLERANCE["float64"])


@pytest.mark.parametrize("kind", INPUTS)
def test_gradient_is_the_derivative_for_the_input_that_was_sent(gpu, rng, kind):
    ctc = seqwire.Ctc(gpu, input=kind)
    x, direction = rng.uniform(0.2, 1, (12, 5, 6)), rng.standard_normal((12, 5, 6))

    def mean(x):
        return ctc.loss(x, LABELS, LENGTHS, reduction="mean")

    expected = slope(lambda x: mean(x).loss.item(), x, direction)
    assert np.vdot(mean(x).grad.numpy(), direction) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_reductions_in_each_type(gpu, logits, reduction, dtype):
    x, wide = rounded(logits, dtype), "float64" if dtype == "float64" else "float32"
    loss, grad = pytorch(x, LABELS, LENGTHS, reduction)
    result = seqwire.Ctc(gpu).loss(gpu.tensor(x, dtype), LABELS, LENGTHS, reduction=reduction)
    assert (result.loss.dtype, result.grad.dtype) == (wide, dtype)
    assert_close(result.loss, loss, TOLERANCE[wide], "loss")
    assert_close(result.grad, grad, TOLERANCE[dtype], "grad")


COUNTS = list(map(len, LABELS))
FLAT = list(itertools.chain(*LABELS))
PADDED = [row + [-7] * (8 - len(row)) for row in LABELS]
LABEL_FORMS = {
    "tuples": lambda gpu: (tuple(map(tuple, LABELS)), None),
    "arrays": lambda gpu: ([np.array(row, np.uint8) for row in LABELS], None),
    "lists with lengths": lambda gpu: (LABELS, COUNTS),
    "flat": lambda gpu: (FLAT, COUNTS),
    "padded": lambda gpu: (np.array(PADDED), np.array(COUNTS)),
    "padded lists": lambda gpu: (PADDED, COUNTS),
    "PyTorch": lambda gpu: (torch.tensor(PADDED), torch.tensor(COUNTS)),
    "resident flat": lambda gpu: (gpu.tensor(FLAT, "int32"), gpu.tensor(COUNTS, "int32")),
    "resident view": lambda gpu: (gpu.tensor(np.transpose(PADDED)).T, gpu.tensor(COUNTS)),
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_label_forms(gpu, logits, form):
    labels, counts = LABEL_FORMS[form](gpu)
    result = seqwire.Ctc(gpu).loss(logits, labels, gpu.tensor(LENGTHS), counts)
    check(result, pytorch(logits, LABELS, LENGTHS), TOLERANCE["float64"])


def test_lengths_default_to_everything(gpu, logits, rng):
    labels = rng.integers(1, 6, (5, 3))
    expected = pytorch(logits, labels.tolist(), [12] * 5)
    check(seqwire.Ctc(gpu).loss(logits, labels), expected, TOLERANCE["float64"])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("view", [False, True], ids=["dense", "view"])
def test_batch_first(gpu, logits, view, dtype):
    x = gpu.tensor(logits, dtype).permute(1, 0, 2)
    result = seqwire.Ctc(gpu, batch_first=True).loss(x if view else x.contiguous(), LABELS, LENGTHS)
    loss, grad = pytorch(logits, LABELS, LENGTHS)
    check(result, (loss, grad.swapaxes(0, 1)), TOLERANCE[dtype])


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_an_impossible_alignment_has_no_gradient(gpu, logits, zero_infinity, reduction):
    lengths = [*LENGTHS[:4], 4]  # 3 3 3 needs five frames.
    loss, _ = pytorch(logits, LABELS, lengths, reduction, zero_infinity=zero_infinity)
    _, grad = pytorch(logits, LABELS, lengths, reduction, zero_infinity=True)
    ctc = seqwire.Ctc(gpu, zero_infinity=zero_infinity)
    result = ctc.loss(logits, LABELS, lengths, reduction=reduction)
    check(result, (loss, grad), TOLERANCE["float64"])
    assert not result.grad.numpy()[:, 4].any()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_loss_alone(gpu, logits, dtype):
    result = seqwire.Ctc(gpu, dtype=dtype).loss(logits, LABELS, LENGTHS, grad=False)
    assert result.grad is None
    assert_close(result.loss, pytorch(logits, LABELS, LENGTHS)[0], TOLERANCE[dtype])


@pytest.mark.parametrize("classes", [2, 3, 29, 32, 130, 1025, 1028, 5003])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_class_counts(gpu, rng, dtype, classes):
    x = rounded(2 * rng.standard_normal((11, 3, classes)), dtype)
    labels = [[classes - 1, *rng.integers(1, classes, count)] for count in (4, 0, 2)]
    result = seqwire.Ctc(gpu, dtype=dtype).loss(x, labels, [11, 3, 8])
    check(result, pytorch(x, labels, [11, 3, 8]), TOLERANCE[dtype])


def test_a_large_ragged_batch(gpu, rng):
    x = rounded(2 * rng.standard_normal((40, 300, 29)), "float32")
    lengths = rng.integers(1, 41, 300).tolist()
    labels = [rng.integers(1, 29, rng.integers(length // 2 + 1)).tolist() for length in lengths]
    result = seqwire.Ctc(gpu, dtype="float32").loss(x, labels, lengths)
    check(result, pytorch(x, labels, lengths), TOLERANCE["float32"])


# Over thousands of frames the loss reaches 1e4. Its logarithms then round at 1e-12 in float64,
# frame after frame, in the oracle too. Plain float32 logarithms would be off by 1e-3 or more.
LONG_TOLERANCE = {"float64": 1e-9, "float32": 1e-4}


# The CUDA scan works in warps of 32 and in strips of 1024.
@pytest.mark.parametrize("count", [31, 32, 33, 512, 1024, 1025, 2050])
def test_long_labels(gpu, rng, count):
    labels = [rng.integers(1, 30, size).tolist() for size in (count, 3)]
    lengths = [count + count // 8 + 5, 20]
    x = rounded(rng.standard_normal((lengths[0], 2, 30)), "float32")
    expected = pytorch(x, labels, lengths)
    assert np.isfinite(expected[0]).all()
    for dtype, tolerance in LONG_TOLERANCE.items():
        check(seqwire.Ctc(gpu, dtype=dtype).loss(x, labels, lengths), expected, tolerance)


@pytest.mark.parametrize("spread", [1, 5], ids=["vague", "confidently wrong"])
def test_float32_stays_accurate_over_long_inputs(gpu, rng, spread):
    x = rounded(spread * rng.standard_normal((2000, 2, 29)), "float32")
    labels = [rng.integers(1, 29, size).tolist() for size in (300, 20)]
    result = seqwire.Ctc(gpu, dtype="float32").loss(x, labels)
    check(result, pytorch(x, labels, [2000, 2000]), LONG_TOLERANCE["float32"])


def test_float32_stays_accurate_over_12000_frames(gpu, rng):
    x = rounded(3 * rng.standard_normal((12_000, 1, 29)), "float32")
    labels = [rng.integers(1, 29, 40).tolist()]
    result = seqwire.Ctc(gpu, dtype="float32").loss(x, labels)
    check(result, pytorch(x, labels, [12_000]), LONG_TOLERANCE["float32"])


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("kind", INPUTS)
def test_no_finite_input_gives_nan(gpu, rng, kind, dtype):
    sizes = np.array([0, 1e-44, 1e-38, 1e-10, 1, 88, 104, 750, 1e10, 1e30, 3e38])
    values = sizes if kind == "probs" else np.concatenate([sizes, -sizes])
    mixed = [rng.choice(rng.choice(values, count), (12, 6)) for count in [2, 3, 20] * 30]
    x = np.stack([*mixed, *(np.full((12, 6), value) for value in values)], axis=1)
    labels, lengths = ((each * len(x[0]))[: len(x[0])] for each in (LABELS, LENGTHS))
    result = seqwire.Ctc(gpu, input=kind, dtype=dtype).loss(x, labels, lengths)
    assert not np.isnan(result.loss.numpy()).any()
    assert not np.isnan(result.grad.numpy()).any()


def test_twenty_calls_give_the_same_bytes(gpu, rng):
    ctc, x = seqwire.Ctc(gpu), gpu.tensor(rng.standard_normal((150, 8, 5)), "float32")
    labels = rng.integers(1, 5, (8, 50))  # Many states add to each class.
    results = [ctc.loss(x, labels, reduction="mean") for _ in range(20)]
    assert len({r.loss.numpy().tobytes() + r.grad.numpy().tobytes() for r in results}) == 1


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_nan_stays_in_its_sequence(gpu, logits, zero_infinity, dtype):
    loss, grad = pytorch(logits, LABELS, LENGTHS)
    logits[padding(12, LENGTHS)] = np.nan
    logits[3, 1, 0] = np.nan
    ctc = seqwire.Ctc(gpu, dtype=dtype, zero_infinity=zero_infinity)
    result, others = ctc.loss(logits, LABELS, LENGTHS), [0, 2, 3, 4]
    assert math.isnan(result.loss[1].item())
    assert np.isnan(result.grad[:, 1].numpy()).any()  # So that an optimiser skips the step.
    assert_close(result.loss.numpy()[others], loss[others], TOLERANCE[dtype])
    assert_close(result.grad.numpy()[:, others], grad[:, others], TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("mask", [-1e30, float(np.finfo(np.float32).min), -np.inf])
def test_masked_classes_are_as_good_as_absent(gpu, logits, mask, dtype):
    loss, grad = pytorch(logits, LABELS, LENGTHS)
    extra = [(0, 0), (0, 0), (0, 3)]
    x = np.pad(logits, extra, constant_values=mask)
    result = seqwire.Ctc(gpu, dtype=dtype).loss(x, LABELS, LENGTHS)
    check(result, (loss, np.pad(grad, extra)), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", ["logits", "log_probs"])
def test_a_masked_label_gives_a_huge_loss_and_no_nan(gpu, logits, kind, dtype):
    logits[:, :, 3] = -1e30
    result = seqwire.Ctc(gpu, input=kind, dtype=dtype).loss(logits, LABELS, LENGTHS)
    assert (result.loss.numpy() > 1e29).tolist() == [3 in labels for labels in LABELS]
    assert np.isfinite(result.grad.numpy()).all()


def test_a_certain_alignment_has_no_negative_loss(gpu):
    x = 60 * np.eye(3, dtype=np.float32)[[1, 0, 2, 2] * 50][:, None]
    assert 0 <= seqwire.Ctc(gpu).loss(x, [[1, 2] * 50]).loss.item() < 1e-6


@pytest.mark.parametrize(
    ("shape", "labels", "reduction", "loss"),
    [
        pytest.param((4, 0, 3), [], "none", [], id="no sequences"),
        pytest.param((4, 0, 3), [], "sum", 0, id="sum of none"),
        pytest.param((0, 2, 3), [[], [1]], "none", [0, math.inf], id="no frames"),
        pytest.param((4, 2, 1), [[], []], "none", [0, 0], id="only the blank"),
    ],
)
def test_degenerate_shapes(gpu, shape, labels, reduction, loss):
    result = seqwire.Ctc(gpu).loss(np.ones(shape, np.float32), labels, reduction=reduction)
    np.testing.assert_allclose(result.loss.numpy(), loss, atol=1e-6)
    np.testing.assert_allclose(result.grad.numpy(), np.zeros(shape), atol=1e-6)


def test_set_changes_only_what_it_names(gpu, logits):
    ctc = seqwire.Ctc(gpu, blank=5, max_label_length=1).set(max_label_length=None)
    labels = [[label - 1 for label in row] for row in LABELS]
    expected = pytorch(logits, labels, LENGTHS, blank=5)
    check(ctc.loss(logits, labels, LENGTHS), expected, TOLERANCE["float64"])


def test_the_fused_engine_runs_or_refuses(gpu, backend, logits):
    ctc = seqwire.Ctc(gpu)
    if backend == "cuda":
        ctc.set(engine="fused")
    else:
        with refused("engine", "UNIMPLEMENTED", seqwire.UnsupportedError):
            ctc.set(engine="fused")
    check(ctc.loss(logits, LABELS, LENGTHS), pytorch(logits, LABELS, LENGTHS), TOLERANCE["float64"])


def test_decoding_merges_repeats_once(gpu):
    [[best]] = seqwire.Ctc(gpu).decode(np.eye(2)[[1, 1, 0, 1, 1]][:, None])
    assert (best.labels, best.frames) == ([1, 1], [0, 3])


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("blank", "batch_first"), [(0, False), (2, True)])
def test_decoding_follows_the_best_path(gpu, rng, kind, blank, batch_first):
    probs, lengths = rng.dirichlet(np.ones(3), (30, 4)), [17, 0, 30, 1]
    x = as_kind(probs, kind)
    x[padding(30, lengths)] = np.nan
    ctc = seqwire.Ctc(gpu, input=kind, blank=blank, batch_first=batch_first)
    decoded = ctc.decode(x.swapaxes(0, 1) if batch_first else x, lengths)
    for own, length, [best] in zip(probs.swapaxes(0, 1), lengths, decoded, strict=True):
        path = own[:length].argmax(axis=1)
        starts = (path != blank) & (np.diff(path, prepend=blank) != 0)
        assert best.labels == collapse(path, blank)
        assert best.frames == np.flatnonzero(starts).tolist()
        assert best.score == pytest.approx(np.log(own[:length].max(axis=1)).sum())


@pytest.mark.parametrize("dtype", FLOATS)
def test_decoding_takes_the_lowest_class_in_a_tie(gpu, dtype):
    [[best]] = seqwire.Ctc(gpu, dtype=dtype).decode([[[0, 2, 2]], [[1, 1, 1]], [[0, 0, 3]]])
    assert best.labels == [1, 2]


def test_decoding_nothing(gpu):
    ctc = seqwire.Ctc(gpu)
    assert ctc.decode(np.zeros((4, 0, 3))) == []
    assert ctc.decode(np.zeros((0, 2, 3))) == [[seqwire.Hypothesis([], 0.0, [])]] * 2


def test_float32_stays_accurate_up_to_a_loss_of_ten_million(gpu, rng):
    x = rounded(rng.standard_normal((6, 1, 3)), "float32")
    x[:, 0, 1] = -1e7
    result = seqwire.Ctc(gpu, dtype="float32").loss(x, [[1, 2]])
    check(result, pytorch(x, [[1, 2]], [6]), LONG_TOLERANCE["float32"])


def test_the_largest_scores_leave_impossible_labels_impossible(gpu):
    x = np.array([[[1.797e308, 1.797e306]]])
    result = seqwire.Ctc(gpu, input="log_probs").loss(x, [[1, 1, 1]])
    assert (result.loss.item(), result.grad.numpy().any()) == (np.inf, False)
