"""Scores as people hold them: one sequence, a ragged list, or a batch in the other layout."""

import warnings

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import TOLERANCE, assert_close, refused
from helpers.paths import LABELS, LENGTHS, check, pytorch

FORMS = {
    "array": lambda gpu, x: x,
    "lists": lambda gpu, x: x.tolist(),
    "PyTorch": lambda gpu, x: torch.tensor(x),
    "resident": lambda gpu, x: gpu.tensor(x),
    "resident view": lambda gpu, x: gpu.tensor(x.T).T,
}

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def logits(rng):
    return 2 * rng.standard_normal((12, 5, 6))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_one_sequence_gives_results_without_a_batch_axis(gpu, logits, form, batch_first):
    ctc, plain = seqwire.Ctc(gpu, batch_first=batch_first), seqwire.Ctc(gpu)
    batch, x = logits[:, :1], FORMS[form](gpu, logits[:, 0])
    assert ctc.decode(x, beam=4, nbest=2) == plain.decode(batch, beam=4, nbest=2)[0]
    assert ctc.decode(x, 9) == plain.decode(batch, [9])[0]
    assert ctc.align(x, LABELS[0]).spans == plain.align(batch, LABELS[:1])[0].spans
    loss, grad = pytorch(batch, LABELS[:1], [9])
    for labels, count in [(LABELS[0], None), ([*LABELS[0], 0], 4), (LABELS[:1], None)]:
        check(ctc.loss(x, labels, 9, count), (loss[0], grad[:, 0]), TOLERANCE["float64"])


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_ragged_list_is_a_batch(gpu, logits, form, batch_first):
    ctc, plain = seqwire.Ctc(gpu, batch_first=batch_first), seqwire.Ctc(gpu)
    x = [FORMS[form](gpu, logits[:length, n]) for n, length in enumerate(LENGTHS)]
    assert ctc.decode(x, beam=3) == plain.decode(logits, LENGTHS, beam=3)
    aligned = zip(ctc.align(x, LABELS), plain.align(logits, LABELS, LENGTHS), strict=True)
    assert all(ours.spans == theirs.spans for ours, theirs in aligned)
    result, (loss, grad) = ctc.loss(x, LABELS), pytorch(logits, LABELS, LENGTHS)
    assert_close(result.loss, loss, TOLERANCE["float64"])
    assert_close(result.grad, grad.swapaxes(0, 1) if batch_first else grad, TOLERANCE["float64"])


def test_a_ragged_list_may_have_empty_sequences(gpu):
    x = [np.eye(3, dtype=np.float32)[[1, 2]], np.zeros((0, 3))]
    assert [best.labels for best, *_ in seqwire.Ctc(gpu).decode(x)] == [[1, 2], []]


def test_a_ragged_list_is_checked(gpu):
    ctc = seqwire.Ctc(gpu)
    with refused("x[1].shape"):
        ctc.decode([np.zeros((4, 3)), np.zeros((5, 2))])
    with refused("input_lengths"):
        ctc.decode([np.zeros((4, 3)), np.zeros((5, 3))], [4, 4])
    assert len(ctc.decode([np.zeros((4, 3)), np.zeros((5, 3))], gpu.tensor([4, 5]))) == 2


def test_one_sequence_has_the_workspace_of_its_batch(gpu):
    ctc = seqwire.Ctc(gpu)
    assert ctc.workspace_size((5, 4), [1, 2], 3) == ctc.workspace_size((5, 1, 4), [[1, 2]], [3])


@pytest.mark.parametrize("method", ["loss", "align"])
def test_labels_that_fit_the_other_layout_get_advice(gpu, method):
    with pytest.raises(seqwire.InvalidArgumentError, match="batch_first=True"):
        getattr(seqwire.Ctc(gpu), method)(np.zeros((1, 149, 32)), [[1, 2]])


@pytest.mark.parametrize(
    ("x", "batch_first", "advice", "sequences"),
    [
        (np.zeros((1, 149, 32)), False, "batch_first=True", 149),
        (np.zeros((149, 1, 32)), True, "batch_first=False", 149),
        ([np.zeros((149, 32))], False, "batch_first=True", 149),
        ([np.zeros((20, 32))] * 3, False, "batch_first=True", 20),
    ],
    ids=["Hugging Face", "time first", "a list of one", "a list of equal lengths"],
)
def test_a_likely_other_layout_warns_once(gpu, x, batch_first, advice, sequences):
    ctc = seqwire.Ctc(gpu, batch_first=batch_first)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [len(ctc.decode(x)) for _ in range(2)] == [sequences] * 2
    assert [(advice in str(each.message), each.filename) for each in caught] == [(True, __file__)]


def test_lengths_or_the_right_layout_do_not_warn(gpu):
    x = np.zeros((1, 149, 32))
    assert len(seqwire.Ctc(gpu).decode(x, [1] * 149)) == 149
    assert len(seqwire.Ctc(gpu).decode(x[:, :1])) == 1
    assert len(seqwire.Ctc(gpu, batch_first=True).decode([x[0], x[0]])) == 2
