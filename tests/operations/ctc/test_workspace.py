"""The workspace size of the CTC loss."""

import tracemalloc

import numpy as np
import pytest

import seqwire
from helpers.compare import FLOATS, numpy_dtype, refused
from helpers.paths import INPUTS
from seqwire._shared.checks import Described
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends import ctc as backend_ctc
from seqwire_server.backends import open_backend

# Frames, classes, and each sequence's number of labels.
PROBLEMS = {
    "tiny": (1, 2, [1]),
    "ordinary": (100, 29, [20] * 8),
    "many classes": (20, 3000, [3, 3]),
    "one long among many short": (100, 5, [45] + [0] * 30),
    "no labels": (200, 2, [0] * 50),
    "more labels than frames": (2, 3, [3000] * 4),
}


def peak_beyond_results(settings, x, targets):
    """What the CPU backend allocates. Only a call in this process can show that."""
    backend = open_backend("cpu", 0)
    tracemalloc.start()
    try:
        with np.errstate(all="ignore"):
            described = Described(x.shape, x.dtype.name)
            work = backend_ctc.loss(backend, settings, described, targets, "none", True)
            loss, _ = work.run(backend, x)
        return tracemalloc.get_traced_memory()[1] - loss.nbytes - x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("dtype", "kind", "batch_first"),
    [*((dtype, "logits", False) for dtype in FLOATS), *(("float64", k, True) for k in INPUTS)],
)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_it_bounds_what_the_cpu_allocates(gpu, backend, rng, problem, dtype, kind, batch_first):
    if backend != "cpu":
        pytest.skip("tracemalloc sees only the host's memory")
    frames, classes, counts = PROBLEMS[problem]
    shape = (len(counts), frames) if batch_first else (frames, len(counts))
    x = rng.uniform(0.1, 1, (classes, *shape[::-1])).astype(numpy_dtype(dtype)).T  # Not dense.
    labels = rng.integers(1, classes, sum(counts))
    options = {"input": kind, "dtype": dtype, "batch_first": batch_first}
    bound = seqwire.Ctc(gpu, **options).workspace_size(x.shape, labels, None, counts)
    targets = backend_ctc.Targets(np.full(len(counts), frames), labels, np.array(counts))
    assert 0 < peak_beyond_results(CtcSettings(**options), x, targets) <= bound


def test_it_grows_with_the_problem(gpu):
    def size(frames=1000, batch=4, classes=30, count=100, dtype="float32"):
        ctc = seqwire.Ctc(gpu, dtype=dtype)
        return ctc.workspace_size((frames, batch, classes), [[1] * count] * batch)

    base = size()
    assert type(base) is int
    assert 0 < base < min(size(frames=2000), size(batch=8), size(classes=3000), size(count=400))
    assert size(dtype=None) >= size(dtype="float64") > base


def test_asking_allocates_nothing(gpu):
    assert seqwire.Ctc(gpu).workspace_size((10**7, 100, 10**4), [[1, 2]] * 100) > 2**40


@pytest.mark.parametrize(
    ("argument", "arguments"),
    [
        ("shape", ((4, -2, 3), [[1], [2]])),
        ("x.shape", ((4, 2), [[1], [2]])),
        ("len(labels)", ((4, 2, 3), [[1]])),
        ("labels[1][0]", ((4, 2, 3), [[1], [3]])),
        ("input_lengths[1]", ((4, 2, 3), [[1], [2]], [4, 5])),
        ("sum(label_lengths)", ((4, 2, 3), [1, 2], None, [1, 0])),
    ],
)
def test_bad_arguments_are_named(gpu, argument, arguments):
    ctc = seqwire.Ctc(gpu)
    with refused(argument):
        ctc.workspace_size(*arguments)
    assert ctc.workspace_size((4, 2, 3), [[1], [2]]) > 0
