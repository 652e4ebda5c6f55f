"""The CTC loss in NumPy, with float64 logarithms.

A sequence of L labels has 2L + 1 states: blank, label, blank, ..., label, blank. A path stays
in its state, moves to the next, or skips the blank between two labels that differ. For frame t
and state s, `before` sums the paths that arrive there and `after` those that leave it. Neither
holds frame t's own probability, so nothing is ever divided by a probability that may be 0.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.slices import pause
from seqwire_server.backends.cpu import ctc_masked
from seqwire_server.backends.text.arrays import offsets

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]

_BLOCK = 1 << 16  # Numbers worked on at a time, so that temporaries stay in the cache.


class Lattice:
    """The states of a whole batch, as [2, columns]: labels above, and below the blank after each.

    A sequence's first column has no label but a wall, which no path may enter. Sequences lie end
    to end, most frames first, so those that have frame t are the first columns, without padding.
    """

    def __init__(self, blank: int, classes: int, targets: Targets) -> None:
        frame_counts, labels, label_counts = targets
        self.order = np.argsort(-frame_counts, kind="stable")
        self.widths = label_counts[self.order] + 1
        edges = np.concatenate([[0], self.widths.cumsum()])
        self.firsts, self.lasts = edges[:-1], edges[1:] - 1

        # For each frame, how many sequences have it and how many columns they fill.
        self.alive = len(frame_counts) - np.bincount(frame_counts).cumsum()[:-1]
        self.columns = edges[self.alive]

        owners = self.order.repeat(self.widths)
        ranks = np.arange(edges[-1]) - self.firsts.repeat(self.widths)
        real = ranks > 0
        self.classes = np.full((2, edges[-1]), blank)
        places = offsets(label_counts)[owners] + ranks - 1
        self.classes[0, real] = labels[places[real]]
        self.may_skip = self.classes[0] != np.roll(self.classes[0], -1)

        # Many states share a sequence and a class. Each such pair is read and written once.
        pairs, slots = np.unique((owners * classes + self.classes).ravel(), return_inverse=True)
        self.pair_sequences, self.pair_classes = np.divmod(pairs, max(classes, 1))
        self.slots = slots.reshape(self.classes.shape)
        self.slots[0, self.firsts] = len(pairs)

    def emissions(self, kind: str, x: Floats, dtype: DTypeLike, softmax: Floats | None) -> Floats:
        """[frames, pairs + 1]: log-probabilities for `slots` to index. The last is the walls'."""
        table = np.full((len(x), len(self.pair_classes) + 1), -np.inf)
        for block in blocks(x):
            table[block, :-1] = log_probabilities(
                kind,
                x[block],
                (self.pair_sequences, self.pair_classes),
                dtype,
                None if softmax is None else softmax[block],
            )
        return table


def blocks(x: Floats) -> Iterator[slice]:
    """Runs of frames that cover `x`."""
    step = max(1, _BLOCK // max(1, x.shape[1] * x.shape[2]))
    for start in range(0, len(x), step):
        pause()
        yield slice(start, start + step)


def log_probabilities(
    kind: str,
    x: Floats,
    wanted: tuple[Integers, Integers],
    dtype: DTypeLike = np.float64,
    softmax: Floats | None = None,
) -> Floats:
    """In float64, of the `wanted` sequences and classes. A softmax is taken in `dtype`."""
    sequences, classes = wanted
    picked: Floats = x[:, sequences, classes].astype(np.float64)
    if kind == "logits":
        top = x.max(axis=2, keepdims=True, initial=-np.inf)
        top[top == -np.inf] = 0  # Every class is masked: no path, and no NaN.
        powers = np.subtract(x, top, dtype=dtype, out=softmax)
        np.exp(powers, out=powers)
        total = np.maximum(powers.sum(axis=2, keepdims=True), 1)
        if softmax is not None:
            softmax /= total
        picked -= top[:, sequences, 0]
        picked -= np.log(total, dtype=np.float64)[:, sequences, 0]
    return np.log(picked) if kind == "probs" else picked


def workspace_bytes(shape: Shape, targets: Targets, grad: bool) -> int:
    """A bound on what `loss` allocates. Its large arrays are float64 whatever x is."""
    frames, batch, classes = shape
    columns = len(targets.labels) + batch
    pairs = min(columns, batch * classes) + 1
    block = min(frames * batch * classes, max(_BLOCK, batch * classes))
    # Emissions, one block's temporaries, and the lattice with one frame's temporaries.
    numbers = frames * (pairs + 4) + 8 * block + 40 * (columns + batch)
    if grad:
        numbers += 2 * targets.cells()
    return 8 * numbers + (1 << 18)  # NumPy's buffers for casting, and Python's objects.


def loss(
    settings: CtcSettings,
    x: Floats,
    targets: Targets,
    weights: NDArray[np.float64],
    grad: Floats | None,
) -> Floats:
    """See `Backend.ctc_loss`."""
    lattice = Lattice(settings.blank, x.shape[2], targets)
    logits = settings.input == "logits"
    table = lattice.emissions(settings.input, x, x.dtype, grad if logits else None)
    befores = None if grad is None else np.empty(2 * lattice.columns.sum())
    log_total = _forward(lattice, table, befores, x.dtype)

    losses = np.maximum(-log_total, 0) if logits else -log_total
    possible = losses.astype(x.dtype) != np.inf  # A loss that overflows counts as impossible.
    losses[~possible] = 0 if settings.zero_infinity else np.inf

    if grad is not None and befores is not None:
        _backward(lattice, table, befores, x.dtype, settings.input == "probs")
        del befores
        extreme = possible & (np.abs(log_total) > ctc_masked.MAX_ORDINARY_LOSS)
        for sequence in np.flatnonzero(extreme).tolist():
            _redo(settings, x, targets, lattice, table, sequence)
        for block in blocks(x):
            part = grad[block]
            if not logits:
                part[...] = 0
            part[:, lattice.pair_sequences, lattice.pair_classes] -= table[block, :-1]
            if (weights != 1).any():
                part *= weights[:, None].astype(x.dtype)
        for n, count in enumerate(targets.frame_counts * possible):
            grad[count:, n] = 0
    result: Floats = (losses * weights + 0.0).astype(x.dtype)  # Adding 0 turns -0 into 0.
    return result


def _redo(
    settings: CtcSettings, x: Floats, targets: Targets, lattice: Lattice, table: Floats, n: int
) -> None:
    """Replace what `_backward` has found for sequence n."""
    frames, end = targets.frame_counts[n], targets.label_counts[: n + 1].sum()
    labels = targets.labels[end - targets.label_counts[n] : end]
    shares = ctc_masked.derivatives(settings.input, x[:frames, n], labels, settings.blank)
    for pair in np.flatnonzero(lattice.pair_sequences == n):
        own = lattice.pair_classes[pair]
        states = shares[:, ::2] if own == settings.blank else shares[:, 1::2][:, labels == own]
        table[:frames, pair] = states.sum(axis=1)


def _forward(lattice: Lattice, table: Floats, befores: Floats | None, dtype: DTypeLike) -> Floats:
    """Return each sequence's log-probability. `befores` gets every frame's, end to end."""
    before = np.full(lattice.slots.shape, -np.inf)
    before[1, lattice.firsts] = 0
    before[0, lattice.firsts[lattice.widths > 1] + 1] = 0
    filled = 0
    for t, (alive, columns) in enumerate(zip(lattice.alive, lattice.columns, strict=True)):
        pause()
        here = before[:, :columns]
        if befores is not None:
            befores[filled : filled + here.size].reshape(here.shape)[...] = here
            filled += here.size
        label, blank = here + table[t].take(lattice.slots[:, :columns])
        _log_add(blank, label, dtype, out=here[1])
        # What arrives at a blank is also what may skip it.
        entering = np.where(lattice.may_skip[:columns], here[1], blank)
        _log_add(label[1:], entering[:-1], dtype, out=here[0, 1:])
        here[0, lattice.firsts[:alive]] = -np.inf
    log_total = np.empty(len(lattice.order))
    log_total[lattice.order] = before[1, lattice.lasts]
    return log_total


def _backward(
    lattice: Lattice, table: Floats, befores: Floats, dtype: DTypeLike, probs: bool
) -> None:
    """Replace each emission with the derivative of the log-probability by it, or by its `probs`."""
    after = np.full(lattice.slots.shape, -np.inf)
    after[1, lattice.lasts] = 0
    after[0, lattice.lasts[lattice.widths > 1]] = 0
    totals = np.ones(len(lattice.order))
    filled = len(befores)
    for t in reversed(range(len(lattice.alive))):
        pause()
        alive, columns = lattice.alive[t], lattice.columns[t]
        here, slots, firsts = after[:, :columns], lattice.slots[:, :columns], lattice.firsts[:alive]
        filled -= here.size
        before = befores[filled : filled + here.size].reshape(here.shape)
        onward = here + table[t].take(slots)

        # Each frame's paths add up to the total. Summing them anew cancels the rounding of both.
        through = before + onward
        peak = np.maximum.reduceat(np.maximum(*through), firsts).repeat(lattice.widths[:alive])
        through -= peak
        share = np.exp(through.astype(dtype, copy=False))
        totals[lattice.order[:alive]] = np.add.reduceat(np.add(*share), firsts)
        if probs:
            share = np.exp(before + here - peak)
        table[t] = np.bincount(slots.ravel(), share.ravel(), table.shape[1])
        table[t, :-1] /= totals[lattice.pair_sequences]

        label, blank = onward
        _log_add(blank[:-1], label[1:], dtype, out=here[1, :-1])
        here[1, -1] = blank[-1]
        leaving = np.where(lattice.may_skip[:columns], here[1], blank)
        _log_add(label, leaving, dtype, out=here[0])
        here[0, firsts] = -np.inf


def _log_add(a: Floats, b: Floats, dtype: DTypeLike, out: Floats) -> None:
    """np.logaddexp, but several times faster in float32, where exp and log are vectorised.

    Only the term between 0 and ln 2 is rounded to `dtype`, so errors do not grow with a and b.
    """
    np.maximum(a, b, out=out)
    term = (np.minimum(a, b) - out).astype(dtype, copy=False)
    np.fmax(term, -40, out=term)  # Drops the NaN of inf - inf, and avoids slow subnormals.
    np.exp(term, out=term)
    term += 1
    out += np.log(term, out=term)
