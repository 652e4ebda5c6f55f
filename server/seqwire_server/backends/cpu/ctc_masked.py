"""CTC for a sequence whose labels cannot avoid huge scores, such as a mask of -1e9 or -1e30.

Added to such a score, an ordinary one is rounded away. So a logarithm is kept here as a sum of two
parts, on a first axis of length 2. The coarse part takes the leading 24 bits of huge scores, whose
sums are exact in any order, and cancels when two paths are compared. The fine part takes the rest.
Every path shares a frame's normaliser, so that is left out.

The states are blank, label, blank, ..., label, blank, and `before` and `after` are as in `ctc`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.slices import pause

Floats = NDArray[np.floating[Any]]

MAX_ORDINARY_LOSS = 4e6  # In nats. A sequence beyond it is computed here.

_HUGE = 2.0**20
_VAST = 2.0**56  # From here on, the rest of a score would itself round ordinary ones away.
_UNIT = 2.0**32  # Of the coarse part, whose sums then cannot overflow.
_LEADING_BITS = np.int64(-1 << 29)


def derivatives(kind: str, x: Floats, labels: NDArray[np.int64], blank: int) -> Floats:
    """[frames, states]: each state's share in the derivative of the log-probability by its class's
    log-score, or by its `probs`. `x` is [frames, classes]."""
    classes = np.full(2 * len(labels) + 1, blank)
    classes[1::2] = labels
    scores = x[:, classes].astype(np.float64)
    if kind == "logits":  # Where every class is masked, none is.
        top = x.max(axis=1, keepdims=True)
        scores -= np.where(np.abs(top) >= _HUGE, top, 0)
    emissions = _split(np.log(scores) if kind == "probs" else scores)

    paths = _arrivals(emissions, classes)
    paths += _arrivals(emissions[:, ::-1, ::-1], classes[::-1])[:, ::-1, ::-1]
    through = np.add(paths, emissions, out=emissions)
    total = through[..., :1]
    for state in range(1, len(classes)):
        total = _add(total, through[..., state, None])
    shares: Floats = np.exp(_log_ratio(paths if kind == "probs" else through, total))
    return shares


def _split(scores: Floats) -> Floats:
    size = np.abs(scores)
    coarse = np.where(size < _HUGE, 0, (scores.view(np.int64) & _LEADING_BITS).view(np.float64))
    return np.stack([coarse / _UNIT, np.where(size < _VAST, scores - coarse, 0)])


def _arrivals(emissions: Floats, classes: NDArray[np.int64]) -> Floats:
    """`before` for every frame and state, or with both axes reversed, `after`."""
    arrivals = np.zeros(emissions.shape)
    arrivals[0, 0, 2:] = -np.inf
    barred = np.where(np.append([False, False], classes[2:] != classes[:-2]), 0, -np.inf)
    leaving = np.zeros((2, len(classes) + 2))
    leaving[0, :2] = -np.inf
    for t in range(1, emissions.shape[1]):
        pause()
        leaving[:, 2:] = arrivals[:, t - 1] + emissions[:, t - 1]
        skipping = leaving[:, :-2].copy()
        skipping[0] += barred[: len(classes)]
        arrivals[:, t] = _add(_add(leaving[:, 2:], leaving[:, 1:-1]), skipping)
    return arrivals


def _log_ratio(a: Floats, b: Floats) -> Floats:
    """ln(a / b), and -inf where a is 0."""
    return np.where(a[0] == -np.inf, -np.inf, (a[0] - b[0]) * _UNIT + (a[1] - b[1]))


def _add(a: Floats, b: Floats) -> Floats:
    ratio = _log_ratio(a, b)
    larger = np.where(ratio >= 0, a, b)
    larger[1] += np.log1p(np.exp(-np.abs(ratio)))
    return larger
