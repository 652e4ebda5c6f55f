"""Prefix beam search."""

import heapq
import math

import numpy as np
import pytest

import seqwire
from helpers.compare import FLOATS, refused, rounded
from helpers.paths import INPUTS, all_paths, as_kind, log_probs, padding, runs

# Half-precision scores are normalised in float32.
TOLERANCE = dict.fromkeys(FLOATS, 1e-5) | {"float64": 1e-11}

NO_PATHS = (0.0, (0.0, ()))


def exhaustive(scores, blank):
    """Every labelling that has a path, best first."""
    found = [
        seqwire.Hypothesis(
            list(labels),
            np.logaddexp.reduce([score for score, _ in paths]),
            [start for _, start, _ in runs(paths[0][1], blank)],
        )
        for labels, paths in all_paths(scores, blank).items()
    ]
    return sorted(found, key=lambda each: -each.score)


def either(a, b):
    """A set of paths is (total probability, (the best one's, its labels' first frames))."""
    return a[0] + b[0], max(a[1], b[1])


def then(paths, probability, *start):
    total, (best, frames) = paths
    return total * probability, (best * probability, frames + start)


def prefix_search(scores, beam, blank=0):
    """The textbook's. Each prefix has the paths that end in a blank, and those that do not."""
    kept = {(): [(1.0, (1.0, ())), NO_PATHS]}
    for t, row in enumerate(np.exp(scores).tolist()):
        grown = {}
        for prefix, (closed, running) in kept.items():
            both = either(closed, running)
            for c, probability in enumerate(row):
                if c != blank:
                    source = closed if prefix[-1:] == (c,) else both
                    grown[*prefix, c] = [NO_PATHS, then(source, probability, t)]
        for prefix, (closed, running) in kept.items():
            same = grown.setdefault(prefix, [NO_PATHS, NO_PATHS])
            same[0] = then(either(closed, running), row[blank])
            if prefix:
                same[1] = either(same[1], then(running, row[prefix[-1]]))
        best = heapq.nlargest(beam, grown.items(), lambda item: item[1][0][0] + item[1][1][0])
        kept = {prefix: ends for prefix, ends in best if either(*ends)[0] > 0}
    merged = {prefix: either(*ends) for prefix, ends in kept.items()}
    return [
        seqwire.Hypothesis(list(prefix), math.log(total), list(frames))
        for prefix, (total, (_, frames)) in merged.items()
    ]


def assert_equal(found, expected, dtype="float64"):
    assert [each.labels for each in found] == [each.labels for each in expected]
    assert [each.frames for each in found] == [each.frames for each in expected]
    scores = [each.score for each in expected]
    assert [each.score for each in found] == pytest.approx(scores, rel=TOLERANCE[dtype])


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("frames", "classes", "blank"), [(7, 3, 0), (5, 4, 2), (9, 2, 1)])
def test_a_beam_that_holds_everything_is_exhaustive(gpu, rng, frames, classes, blank, kind):
    probs = rng.dirichlet(np.ones(classes), (frames, 2))
    ctc = seqwire.Ctc(gpu, input=kind, blank=blank)
    for n, found in enumerate(ctc.decode(as_kind(probs, kind), beam=256, nbest=256)):
        assert_equal(found, exhaustive(np.log(probs[:, n]), blank))
        assert sum(math.exp(each.score) for each in found) == pytest.approx(1)


def test_the_best_labels_need_not_be_on_the_best_path(gpu):
    ctc, x = seqwire.Ctc(gpu, input="probs"), np.array([[[0.6, 0.4]], [[0.7, 0.3]]])
    assert_equal(ctc.decode(x)[0], [seqwire.Hypothesis([], math.log(0.42), [])])
    assert_equal(ctc.decode(x, beam=2)[0], [seqwire.Hypothesis([1], math.log(0.58), [0])])


@pytest.mark.parametrize("beam", [2, 16, 100])
@pytest.mark.parametrize(("frames", "classes"), [(60, 3), (20, 29), (4, 1100)])
def test_a_narrow_beam_prunes_as_the_textbook_does(gpu, rng, frames, classes, beam):
    x = 2 * rng.standard_normal((frames, 1, classes))
    [found] = seqwire.Ctc(gpu).decode(x, beam=beam, nbest=beam)
    assert len(found) == beam
    assert_equal(found, prefix_search(log_probs(x[:, 0]), beam))


@pytest.mark.parametrize("beam", [2, 3, 5])
def test_a_prefix_that_returns_meets_its_extensions(gpu, rng, beam):
    # With few classes and a narrow beam, prefixes are often dropped and then found again.
    x = 1.5 * rng.standard_normal((30, 60, 3))
    for n, found in enumerate(seqwire.Ctc(gpu).decode(x, beam=beam, nbest=beam)):
        assert_equal(found, prefix_search(log_probs(x[:, n]), beam))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("blank", "batch_first"), [(0, False), (4, True)])
def test_a_ragged_batch_in_each_type(gpu, rng, blank, batch_first, dtype):
    x, lengths = rounded(2 * rng.standard_normal((12, 4, 5)), dtype), [7, 0, 12, 1]
    x[padding(12, lengths)] = np.nan
    ctc = seqwire.Ctc(gpu, blank=blank, batch_first=batch_first, dtype=dtype)
    decoded = ctc.decode(x.swapaxes(0, 1) if batch_first else x, lengths, beam=8, nbest=3)
    for found, own, length in zip(decoded, log_probs(x).swapaxes(0, 1), lengths, strict=True):
        assert_equal(found, prefix_search(own[:length], 8, blank)[:3], dtype)


@pytest.mark.parametrize("kind", INPUTS)
def test_hypotheses_of_probability_zero_are_left_out(gpu, rng, kind):
    x = as_kind(rng.dirichlet(np.ones(3), (5, 3)), kind)
    x[:, 0, 2] = x[:, 1, 0] = x[1::2, 2, :2] = 0 if kind == "probs" else -np.inf
    for n, found in enumerate(seqwire.Ctc(gpu, input=kind).decode(x, beam=64, nbest=64)):
        assert_equal(found, exhaustive(log_probs(x[:, n], kind), 0))


def test_a_frame_with_no_possible_class_leaves_no_hypothesis(gpu):
    x = np.array([[[0.5, 0.5]], [[0, 0]], [[0.5, 0.5]]])
    assert seqwire.Ctc(gpu, input="probs").decode(x, beam=4, nbest=4) == [[]]


def test_ties_give_distinct_hypotheses_with_the_right_scores(gpu):
    x = np.zeros((4, 1, 3))
    [found] = seqwire.Ctc(gpu).decode(x, beam=32, nbest=32)
    expected = {tuple(each.labels): each.score for each in exhaustive(log_probs(x[:, 0]), 0)}
    assert {tuple(each.labels): each.score for each in found} == pytest.approx(expected)
    assert [each.score for each in found] == pytest.approx(list(expected.values()))


@pytest.mark.parametrize("kind", INPUTS)
def test_nan_stays_in_its_sequence(gpu, rng, kind):
    probs = rng.dirichlet(np.ones(4), (6, 2))
    x = as_kind(probs, kind).copy()
    x[3, 0, 2] = np.nan
    [broken], found = seqwire.Ctc(gpu, input=kind).decode(x, beam=4, nbest=4)
    assert (broken.labels, broken.frames) == ([], [])
    assert math.isnan(broken.score)
    assert_equal(found, prefix_search(np.log(probs[:, 1]), 4))


@pytest.mark.parametrize("shape", [(4, 0, 3), (0, 2, 3), (4, 2, 1)], ids=str)
def test_no_sequences_no_frames_or_only_the_blank(gpu, shape):
    decoded = seqwire.Ctc(gpu).decode(np.zeros(shape), beam=4, nbest=4)
    assert decoded == [[seqwire.Hypothesis([], 0.0, [])]] * shape[1]


def test_ties_fall_the_same_way_every_time(gpu, rng):
    ctc, x = seqwire.Ctc(gpu), gpu.tensor(rng.integers(3, size=(30, 4, 29)), "float32")
    first = ctc.decode(x, beam=16, nbest=16)
    assert [len({tuple(each.labels) for each in found}) for found in first] == [16] * 4
    for _ in range(3):
        assert ctc.decode(x, beam=16, nbest=16) == first


@pytest.mark.parametrize(
    ("argument", "options"),
    [
        ("beam", {"beam": 0}),
        ("beam", {"beam": 257}),
        ("beam", {"beam": 2.5}),
        ("nbest", {"nbest": 2}),
        ("nbest", {"beam": 4, "nbest": 0}),
        ("nbest", {"beam": 4, "nbest": 5}),
        ("input_lengths[0]", {"beam": 4, "input_lengths": [2]}),
    ],
)
def test_bad_arguments_are_named(gpu, argument, options):
    ctc, x = seqwire.Ctc(gpu), [[[0.0, 1.0]]]
    with refused(argument):
        ctc.decode(x, **options)
    assert ctc.decode(x, beam=2)[0][0].labels == [1]


def test_a_frame_with_every_class_masked_has_probability_zero(gpu):
    x = np.zeros((3, 1, 4), np.float32)
    x[1] = -np.inf
    ctc = seqwire.Ctc(gpu)
    assert ctc.decode(x)[0][0].score == -np.inf
    assert ctc.decode(x, beam=2) == [[]]


def test_a_huge_offset_leaves_the_softmax_alone(gpu):
    x, ctc = np.full((1, 1, 4), np.finfo(np.float32).min), seqwire.Ctc(gpu)
    [aligned], [[decoded]] = ctc.align(x, [[1]]), ctc.decode(x, beam=2)
    assert [aligned.score, decoded.score] == pytest.approx([np.log(0.25)] * 2)
    assert aligned.spans[0].confidence == pytest.approx(0.25)
