"""What the CTC tests share: a small batch, and oracles."""

import itertools

import numpy as np
import torch

from helpers.compare import assert_close

INPUTS = ["logits", "log_probs", "probs"]

LENGTHS = [9, 12, 4, 12, 7]
LABELS = [[1, 2, 2, 3], [4], [], [5, 1, 5, 1, 1, 2], [3, 3, 3]]


def pytorch(logits, labels, lengths, reduction="none", **options):
    """The loss and its gradient in float64."""
    x = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    flat = torch.tensor(list(itertools.chain(*labels)), dtype=torch.int64)
    loss = torch.nn.functional.ctc_loss(
        x.log_softmax(2), flat, lengths, list(map(len, labels)), reduction=reduction, **options
    )
    loss.sum().backward()
    return loss.detach().numpy(), x.grad.numpy()


def check(result, expected, tolerance):
    np.testing.assert_allclose(result.loss.numpy(), expected[0], rtol=tolerance)
    assert_close(result.grad, expected[1], tolerance, "grad")


def padding(frames, lengths):
    return np.arange(frames)[:, None] >= np.array(lengths)


def collapse(path, blank):
    return [label for label, _ in itertools.groupby(path) if label != blank]


def as_kind(probs, kind):
    """Probabilities that add up to 1, as that kind of input."""
    return {"logits": np.log(probs) + 3, "log_probs": np.log(probs), "probs": probs}[kind]


def log_probs(x, kind="logits"):
    x = torch.tensor(x, dtype=torch.float64)
    return {"logits": x.log_softmax(-1), "log_probs": x, "probs": x.log()}[kind].numpy()


def all_paths(scores, blank):
    """For log-probabilities [frames, classes]: each labelling's (score, path) pairs, best first.
    Paths of probability 0 are left out."""
    frames, classes = scores.shape
    rows, found = scores.tolist(), {}
    for path in itertools.product(range(classes), repeat=frames):
        if (score := sum(row[c] for row, c in zip(rows, path, strict=True))) > -np.inf:
            found.setdefault(tuple(collapse(path, blank)), []).append((score, path))
    return {labels: sorted(paths, reverse=True) for labels, paths in found.items()}


def runs(path, blank):
    """Each label of a path, with its first frame and the one after its last."""
    found = []
    for label, run in itertools.groupby(range(len(path)), path.__getitem__):
        if label != blank:
            frames = list(run)
            found.append((label, frames[0], frames[-1] + 1))
    return found
