"""Forced alignment."""

import itertools
import math

import numpy as np
import pytest

import seqwire
from helpers.compare import FLOATS, refused, rounded
from helpers.paths import (
    INPUTS,
    LABELS,
    LENGTHS,
    all_paths,
    as_kind,
    collapse,
    log_probs,
    padding,
    runs,
)

# Half-precision scores are normalised in float32.
TOLERANCE = dict.fromkeys(FLOATS, 1e-5) | {"float64": 1e-11}


def viterbi(scores, labels, blank):
    """The score of the best path, for log-probabilities [frames, classes]."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    may_skip = np.concatenate([[False, False], states[2:] != states[:-2]])[: len(states)]
    best = np.full(len(states), -np.inf)
    best[0] = 0
    for row in scores:
        shifted = np.concatenate([[-np.inf, -np.inf], best])
        skip = np.where(may_skip, shifted[:-2], -np.inf)
        best = np.maximum(np.maximum(best, shifted[1:-1]), skip) + row[states]
    return best[-2:].max()


def assert_best(alignments, scores, labels, lengths, blank=0, dtype="float64"):
    """Each path spells its labels, scores what it claims, and no other scores more."""
    for found, own, wanted, length in zip(
        alignments, scores.swapaxes(0, 1), labels, lengths, strict=True
    ):
        best = pytest.approx(viterbi(own[:length], wanted, blank), rel=TOLERANCE[dtype])
        assert found.score == best
        if found.score == -math.inf:
            assert (len(found.path), found.spans) == (0, [])
            continue
        assert (found.path.dtype, found.path.shape) == (np.int32, (length,))
        assert collapse(found.path.tolist(), blank) == wanted
        assert own[np.arange(length), found.path].sum() == best


@pytest.fixture
def logits(rng):
    return rounded(2 * rng.standard_normal((12, 5, 6)), "float32")


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("blank", [0, 1, 2])
def test_the_path_is_the_best_of_all(gpu, rng, kind, blank):
    probs, others = rng.dirichlet(np.ones(3), 5), [c for c in range(3) if c != blank]
    labels = [each for n in range(7) for each in itertools.product(others, repeat=n)]
    x = as_kind(probs, kind)[:, None].repeat(len(labels), axis=1)
    alignments = seqwire.Ctc(gpu, input=kind, blank=blank).align(x, labels)
    paths = all_paths(np.log(probs), blank)
    for wanted, found in zip(labels, alignments, strict=True):
        score, path = paths.get(wanted, [(-math.inf, ())])[0]
        assert tuple(found.path) == path
        assert found.score == pytest.approx(score, rel=TOLERANCE["float64"])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("levels", [1, 2])
def test_ties_still_give_a_best_path(gpu, rng, levels, dtype):
    x = -1.0 - rng.integers(levels, size=(12, 40, 6))
    found = seqwire.Ctc(gpu, input="log_probs", dtype=dtype).align(x, LABELS * 8, LENGTHS * 8)
    assert_best(found, x, LABELS * 8, LENGTHS * 8)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("blank", "batch_first"), [(0, False), (6, True)])
def test_a_ragged_batch_in_each_form(gpu, rng, blank, batch_first, kind, dtype):
    x = rounded(as_kind(rng.dirichlet(np.ones(7), (12, 5)), kind), dtype)
    x[padding(12, LENGTHS)] = np.nan
    ctc = seqwire.Ctc(gpu, input=kind, blank=blank, batch_first=batch_first)
    found = ctc.align(gpu.tensor(x.swapaxes(0, 1) if batch_first else x, dtype), LABELS, LENGTHS)
    assert_best(found, log_probs(x, kind), LABELS, LENGTHS, blank, dtype)


def test_flat_labels_and_a_view(gpu, logits):
    x, flat = gpu.tensor(logits.T).permute(2, 1, 0), gpu.tensor(list(itertools.chain(*LABELS)))
    found = seqwire.Ctc(gpu).align(x, flat, LENGTHS, list(map(len, LABELS)))
    assert_best(found, log_probs(logits), LABELS, LENGTHS)


def test_spans_say_where_each_label_is_and_how_sure(gpu):
    path, sure = [0, 1, 1, 0, 1, 2, 2, 2], np.array([0.9, 0.8, 0.6, 0.9, 0.7, 0.5, 0.6, 1])[:, None]
    x = np.where(np.eye(3)[path], sure, (1 - sure) / 2)[:, None]
    [found] = seqwire.Ctc(gpu, input="probs").align(x, [[1, 1, 2]])
    assert found.path.tolist() == path
    spans = [(1, 1, 3), (1, 4, 5), (2, 5, 8)]
    assert found.spans == [seqwire.Span(*span, pytest.approx(0.7)) for span in spans]


def test_spans_follow_the_path(gpu, logits):
    probs, labels = np.exp(log_probs(logits)), [[label - 1 for label in row] for row in LABELS]
    for n, found in enumerate(seqwire.Ctc(gpu, blank=5).align(logits, labels, LENGTHS)):
        assert [span.label for span in found.spans] == labels[n]
        assert found.spans == [
            seqwire.Span(label, start, end, pytest.approx(probs[start:end, n, label].mean()))
            for label, start, end in runs(found.path.tolist(), 5)
        ]


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_lengths_at_and_past_the_limit(gpu, logits, zero_infinity):
    labels, lengths = [[3, 3, 3], [3, 3, 3], [], [], [1]], [4, 5, 3, 0, 0]
    found = seqwire.Ctc(gpu, zero_infinity=zero_infinity).align(logits, labels, lengths)
    assert [each.path.tolist() for each in found] == [[], [3, 0, 3, 0, 3], [0, 0, 0], [], []]
    assert_best(found, log_probs(logits), labels, lengths)


def test_aligning_nothing(gpu):
    ctc = seqwire.Ctc(gpu)
    assert ctc.align(np.zeros((4, 0, 3)), []) == []
    found = ctc.align(np.zeros((0, 2, 3)), [[], [1]])
    assert [(each.score, each.spans) for each in found] == [(0, []), (-math.inf, [])]
    [found] = ctc.align(np.zeros((2, 1, 1)), [[]])
    assert (found.score, found.path.tolist()) == (0, [0, 0])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", INPUTS)
def test_nan_stays_in_its_sequence(gpu, rng, kind, dtype):
    x = rounded(as_kind(rng.dirichlet(np.ones(6), (12, 5)), kind), dtype)
    x[3, 0, 0] = np.nan
    broken, *rest = seqwire.Ctc(gpu, input=kind, dtype=dtype).align(x, LABELS, LENGTHS)
    assert math.isnan(broken.score)
    assert (len(broken.path), broken.spans) == (0, [])
    assert_best(rest, log_probs(x[:, 1:], kind), LABELS[1:], LENGTHS[1:], dtype=dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", INPUTS)
def test_paths_avoid_classes_of_probability_zero(gpu, rng, kind, dtype):
    x = rounded(as_kind(rng.dirichlet(np.ones(6), (12, 40)), kind), dtype)
    masked = rng.random(x.shape) < 0.3
    masked[masked.all(axis=2)] = False
    x[masked] = 0 if kind == "probs" else -np.inf
    found = seqwire.Ctc(gpu, input=kind, dtype=dtype).align(x, LABELS * 8, LENGTHS * 8)
    assert {math.isinf(each.score) for each in found} == {False, True}
    assert_best(found, log_probs(x, kind), LABELS * 8, LENGTHS * 8, dtype=dtype)


# The CUDA scan works in warps of 32 and in strips of 1024.
@pytest.mark.parametrize("count", [31, 32, 33, 1023, 1024, 1025, 2100])
def test_long_labels(gpu, rng, count):
    labels = [rng.integers(1, 30, size).tolist() for size in (3, count)]
    lengths = [20, count + count // 4 + 5]
    x = rounded(2 * rng.standard_normal((lengths[1], 2, 30)), "float32")
    for dtype in ("float64", "float32"):
        found = seqwire.Ctc(gpu, dtype=dtype).align(x, labels, lengths)
        assert len(found[1].spans) == count
        assert_best(found, log_probs(x), labels, lengths, dtype=dtype)


@pytest.mark.parametrize(
    ("argument", "arguments"),
    [
        ("labels[1][1]", ([[1], [2, 3]],)),
        ("labels[1][0]", ([[], [-1]],)),
        ("labels[0][0]", ([[0], [1]],)),
        ("len(labels)", ([[1]],)),
        ("input_lengths[1]", ([[1], [2]], [4, 5])),
        ("input_lengths[0]", ([[1], [2]], [-1, 4])),
        ("sum(label_lengths)", ([1, 2], None, [1, 0])),
    ],
)
def test_bad_arguments_are_named(gpu, argument, arguments):
    ctc, x = seqwire.Ctc(gpu), np.zeros((4, 2, 3))
    with refused(argument) as caught:
        ctc.align(x, *arguments)
    assert caught.value.operation == "ctc_align"
    assert_best(ctc.align(x, [[1], [2]]), log_probs(x), [[1], [2]], [4, 4])
