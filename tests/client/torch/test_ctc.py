"""seqwire.torch's CTC against PyTorch's, and its alignment against a search of all paths."""

import copy
import functools
import itertools

import pytest
import torch
from torch.nn import functional

import seqwire.torch
from helpers.compare import TOLERANCE
from helpers.twins import assert_alike, assert_fail_alike, assert_match, draw, weighted

TARGETS = torch.tensor([[1, 2, 2, 1], [2, 1, 2, -7], [99, 0, 0, 0]])  # Any padding.
FLAT = torch.tensor([1, 2, 2, 1, 2, 1, 2])
FRAMES, SIZES = torch.tensor([6, 4, 5]), torch.tensor([4, 3, 0])
SCORES = draw(6, 3, 4).log_softmax(2)
FORMS = {
    "padded": (TARGETS, FRAMES, SIZES),
    "flat": (FLAT.int(), FRAMES.int(), SIZES.int()),
    "tuples": (TARGETS.float(), (6, 4, 5), [4, 3, 0]),
    "columns": (FLAT, FRAMES[:, None], SIZES[:, None]),
    "no labels": (FLAT[:0], FRAMES, 0 * SIZES),
    "unbatched": (TARGETS[0], FRAMES[0], SIZES[0]),
}
CLASSES = pytest.mark.parametrize("classes", [4, 40])  # Of 40, only some columns travel.


@pytest.fixture
def pair(gpu):
    return functools.partial(seqwire.torch.ctc_loss, session=gpu), functional.ctc_loss


def differentiated(loss, logits, *arguments):
    logits = logits.clone().requires_grad_()
    result = loss(logits.log_softmax(-1), *arguments)
    return result, torch.autograd.grad(weighted(result), logits)


@CLASSES
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("blank", [0, 3])
def test_loss_and_gradient(pair, classes, form, reduction, blank):
    logits = draw(6, classes) if form == "unbatched" else draw(3, 6, classes).transpose(0, 1)
    assert_alike(pair, lambda loss: differentiated(loss, logits, *FORMS[form], blank, reduction))


@CLASSES
def test_gradcheck(pair, classes):
    def losses(x):
        return pair[0](x, TARGETS, FRAMES, SIZES, reduction="none")

    x = draw(6, 3, classes).requires_grad_()
    assert torch.autograd.gradcheck(losses, x, fast_mode=classes > 4)


@CLASSES
def test_targets_that_cannot_be_aligned(gpu, pair, classes):
    given = draw(6, 3, classes), TARGETS, FRAMES.clamp(max=4), SIZES  # The repeat needs a fifth.
    ours = copy.deepcopy(seqwire.torch.CTCLoss(3, "none", True, session=gpu))
    losses, gradient = differentiated(torch.nn.CTCLoss(3, "none", True), *given)
    assert_match(differentiated(ours, *given), (losses, gradient))
    losses = losses.detach().index_fill(0, torch.tensor(0), torch.inf)
    assert_match(differentiated(pair[0], *given, 3, "none"), (losses, gradient))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrower_types_give_a_float32_loss(pair, dtype):
    x = SCORES.to(dtype).requires_grad_()
    loss = pair[0](x, *FORMS["flat"])
    loss.backward()
    assert (loss.dtype, x.grad.dtype) == (torch.float32, dtype)
    assert_match(loss, pair[1](x.double(), *FORMS["flat"]), TOLERANCE["float32"])


@CLASSES
@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("wide", [False, True])
def test_autocast_gives_pytorchs_loss(pair, classes, narrow, wide):
    x = draw(6, 3, classes).log_softmax(2).to(torch.float32 if wide else narrow)
    with torch.autocast("cpu", narrow):
        actual, expected = (loss(x, *FORMS["flat"]) for loss in pair)
    assert actual.dtype == expected.dtype
    assert_match(actual, expected, TOLERANCE["float32"])


def test_only_the_targets_classes_travel_and_no_idle_gradient(gpu, pair):
    x = draw(6, 3, 5000).requires_grad_()
    with torch.no_grad():
        pair[0](x, *FORMS["flat"])
    sent, received, reads = gpu._link.traffic
    columns = 6 * 3 * 5 * 8  # The bytes of the blank's and four labels' scores.
    assert received < columns < sent < 2 * columns
    assert reads == 1


def test_double_backward_is_refused(pair):
    x = SCORES.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(pair[0](x, *FORMS["flat"]), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="double backward"):
        gradient.square().sum().backward()


@pytest.mark.parametrize(
    "mistake",
    [
        {"log_probs": SCORES[None]},
        {"log_probs": SCORES[:0]},
        {"log_probs": SCORES.long()},
        {"targets": TARGETS[:2]},
        {"targets": TARGETS[:, :3]},
        {"targets": TARGETS[None]},
        {"targets": FLAT[1:]},
        {"input_lengths": FRAMES + 1},
        {"input_lengths": FRAMES - 5},
        {"input_lengths": FRAMES[:2]},
        {"input_lengths": FRAMES.float()},
        {"target_lengths": SIZES - 1},
        {"blank": 4},
        {"blank": -1},
        {"reduction": "average"},
    ],
)
def test_mistakes_raise_what_they_do_in_pytorch(pair, mistake):
    given = {"log_probs": SCORES, "targets": FLAT, "input_lengths": FRAMES, "target_lengths": SIZES}
    assert_fail_alike(pair, lambda loss: loss(**given | mistake))


@pytest.mark.parametrize("label", [-1, 0, 4])
def test_a_target_must_be_a_class_other_than_the_blank(gpu, pair, label):
    targets = torch.tensor([[1, label]])
    with pytest.raises(ValueError, match=f"got {label}"):
        pair[0](SCORES[:, :1], targets, [6], [2])
    with pytest.raises(ValueError, match=f"got {label}"):
        seqwire.torch.forced_align(SCORES[None, :, 0], targets, session=gpu)


def best_path(scores, labels, blank):
    def spells(path):
        return [c for c, _ in itertools.groupby(path) if c != blank] == labels

    paths = filter(spells, itertools.product({blank, *labels}, repeat=len(scores)))
    return list(max(paths, key=lambda path: scores[range(len(path)), path].sum()))


@CLASSES
@pytest.mark.parametrize("blank", [0, 3])
def test_forced_align(gpu, classes, blank):
    x = draw(3, 6, classes).log_softmax(2)
    paths, scores = seqwire.torch.forced_align(x, TARGETS, FRAMES, SIZES, blank, session=gpu)
    for n, (frames, size) in enumerate(zip(FRAMES.tolist(), SIZES.tolist(), strict=True)):
        path = best_path(x[n, :frames], TARGETS[n, :size].tolist(), blank)
        assert paths[n].tolist() == path + [blank] * (6 - frames)
        assert scores[n].tolist() == x[n, range(frames), path].tolist() + [0] * (6 - frames)


def test_a_path_changed_in_place_leaves_the_scores_gradient(gpu):
    x = SCORES[None, :, 0].clone().requires_grad_()
    paths, scores = seqwire.torch.forced_align(x, TARGETS[:1], session=gpu)
    expected = functional.one_hot(paths, 4)
    paths -= 1
    assert_match(torch.autograd.grad(scores.sum(), x), expected)


def test_forced_align_keeps_the_types_and_needs_no_lengths(gpu):
    x = SCORES[None, :, 0].float()
    paths, scores = seqwire.torch.forced_align(x, TARGETS[:1].int(), session=gpu)
    assert paths.tolist() == [best_path(x[0], TARGETS[0].tolist(), 0)]
    assert (paths.dtype, scores.dtype) == (torch.int32, torch.float32)
    with pytest.raises(RuntimeError, match="too long for CTC"):
        seqwire.torch.forced_align(x[:, :4], TARGETS[:1], session=gpu)
