"""The parts of CTC that every backend does alike. Half-precision scores are summed in float32."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Typed, frames_and_batch, nbytes, sum_dtype
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.interface import Array, Backend, wide_dtype
from seqwire_server.backends.interface.work import Work


def workspace_bytes(
    backend: Backend, settings: CtcSettings, x: Typed, targets: Targets, grad: bool
) -> int:
    """A bound on what `loss` allocates beyond its results."""
    dtype = sum_dtype(x.dtype)
    frames, batch = frames_and_batch(x, settings.batch_first, "classes")
    own = backend.ctc_workspace_bytes(settings, (frames, batch, x.shape[2]), dtype, targets, grad)
    # A dense copy of x, and a gradient that is yet to be rounded to 16 bits.
    return own + (1 + (grad and dtype != x.dtype)) * nbytes(x.shape, dtype) + 1024


def loss(
    backend: Backend, settings: CtcSettings, x: Typed, targets: Targets, reduction: str, grad: bool
) -> Work:
    """The work takes x, and gives the loss and its gradient."""
    counts = targets.label_counts
    weights = (
        1 / (np.maximum(counts, 1) * len(counts)) if reduction == "mean" else np.ones(len(counts))
    )
    work = backend.ctc_loss(settings, x, targets, weights, grad)
    if reduction == "none":
        return work

    def launch(table: Array, x: Array) -> tuple[Array, Array]:
        losses, gradient = work.launch(table, x)
        return backend.xp.asarray(losses.sum()), gradient

    return Work(launch, work.table, work.key and (work.key, "sum"), work.room)


def filling(
    backend: Backend, settings: CtcSettings, grad: bool, fill: Callable[[Array, Array], Array]
) -> Work:
    """The work of an engine that no graph can hold. `fill` takes x and the gradient or None, as
    [frames, batch, classes] with dense classes, and returns the losses."""

    def launch(_: None, x: Array) -> tuple[Array, Array]:
        x = backend.dense(x, dtype := wide_dtype(x))
        gradient = backend.empty(x.shape, dtype) if grad else None
        filled = None if gradient is None else _time_major(settings, gradient)
        return fill(_time_major(settings, x), filled), gradient

    return Work(launch)


def align(
    backend: Backend, settings: CtcSettings, x: Array, targets: Targets
) -> tuple[Array, Array, Array]:
    x = _time_major(settings, backend.dense(x, wide_dtype(x)))
    return backend.ctc_align(settings, x, targets)


def decode(
    backend: Backend,
    settings: CtcSettings,
    x: Array,
    lengths: NDArray[np.int64],
    beam: int,
    nbest: int,
) -> tuple[Array, Array, Array]:
    x = _time_major(settings, backend.dense(x, wide_dtype(x)))
    if beam == 1:
        return _decode_greedy(backend, settings, x.swapaxes(0, 1), lengths)
    return backend.ctc_search(settings, x, lengths, beam, nbest)


def _decode_greedy(
    backend: Backend, settings: CtcSettings, x: Array, lengths: NDArray[np.int64]
) -> tuple[Array, Array, Array]:
    """`x` is [batch, frames, classes]."""
    xp = backend.xp
    batch, frames, _ = x.shape
    times = xp.arange(frames)
    alive = times < backend.from_host(lengths)[:, None]
    best, top = x.argmax(axis=2), x.max(axis=2)

    if settings.input == "logits":
        top = xp.where(top == -np.inf, top, -xp.log(xp.exp(x - top[..., None]).sum(axis=2)))
    elif settings.input == "probs":
        top = xp.where(x.min(axis=2) < 0, np.nan, xp.log(top))
    top = xp.where(top == np.inf, np.nan, top)  # As in a search.
    scores = xp.where(alive, top, 0).sum(axis=1, dtype=xp.float64)

    starts = alive & (best != settings.blank)
    starts[:, 1:] &= best[:, 1:] != best[:, :-1]
    # Frames that start no label all go to a spare last column.
    places = xp.arange(batch)[:, None], xp.where(starts, starts.cumsum(axis=1) - 1, frames)
    labels, first_frames = xp.full((2, batch, frames + 1), -1, xp.int64)
    labels[places], first_frames[places] = best, xp.broadcast_to(times, best.shape)
    return labels[:, None, :-1], first_frames[:, None, :-1], scores[:, None]


def _time_major(settings: CtcSettings, x: Array) -> Array:
    return x.swapaxes(0, 1) if settings.batch_first else x
