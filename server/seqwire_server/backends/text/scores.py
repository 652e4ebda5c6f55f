"""Checking a model's scores, and turning them into log-probabilities."""

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.operations.primitives import Primitives
from seqwire_server.backends.interface import Array, Backend, wide_dtype

_EXPECTED = {
    "logits": "finite logits, or -inf for some classes",
    "log_probs": "finite log-probabilities, or -inf for some classes",
    "probs": "probabilities. Are they logits or log-probabilities?",
}


def end_to_end(
    backend: Backend, x: Array, lengths: NDArray[np.int64] | None
) -> tuple[Array, NDArray[np.int64]]:
    """The frames of all sequences as rows, and each sequence's number of them."""
    x = backend.convert(x, wide_dtype(x))
    if lengths is None:
        return x.reshape(-1, x.shape[-1]), np.full(len(x) if x.ndim == 3 else 1, x.shape[-2])
    checks.within("lengths", lengths, x.shape[-2], "the number of frames")
    if not lengths.all():
        raise invalid(f"lengths[{lengths.argmin()}]", 0, "at least one frame, not empty scores")
    if x.ndim == 3:
        sequences, frames = np.nonzero(np.arange(x.shape[1]) < lengths[:, None])
        return x[tuple(backend.from_host(np.array([sequences, frames])))], lengths
    if lengths.sum() != len(x):
        raise invalid("sum(lengths)", lengths.sum(), f"{len(x)}, the number of frames")
    return x, lengths


def log_probabilities(backend: Backend, kind: str, x: Array) -> Array:
    """A new float32 array, from float32 or float64. A frame that `check_frames` refuses has NaN."""
    xp = backend.xp
    with np.errstate(all="ignore"):
        x = xp.log(x) if kind == "probs" else x
        top = x.max(axis=1, keepdims=True)
        shifted = backend.dense(x - top, "float32")
        shifted += -xp.log(xp.exp(shifted).sum(axis=1, keepdims=True)) if kind == "logits" else top
    return shifted


def best_path(device: Primitives, best: Array, logits: Array) -> None:
    """Fill [2, *frames, 1] with each frame's best class, and then that one's log-probability."""
    device.lines(_best_class, best[0], logits)
    device.lines(_best_log_probability, best[1], logits)


def _best_class(logits: Array) -> Array:
    return logits.argmax(-1, keepdims=True)


def _best_log_probability(logits: Array) -> Array:
    return -np.log(np.exp(logits - logits.max(-1, keepdims=True)).sum(-1, keepdims=True))


def check_frames(
    backend: Backend, kind: str, x: Array, logs: Array, lengths: NDArray[np.int64]
) -> None:
    """`logs` are the `log_probabilities` of the rows `x`."""
    wrong = backend.to_host(~backend.xp.isfinite(logs.max(axis=1)))
    if not wrong.any():
        return
    row, ends = int(wrong.argmax()), lengths.cumsum()
    n = int(ends.searchsorted(row, "right"))
    name = f"frame {row - ends[n] + lengths[n]} of scores" + f"[{n}]" * (len(lengths) > 1)
    values = backend.to_host(backend.dense(x[row], "float64"))
    lowest = 0 if kind == "probs" else -np.inf
    if (bad := ~((values >= lowest) & (values < np.inf))).any():
        got = f"{values[bad.argmax()]:g} for class {bad.argmax()}".replace("nan", "NaN")
    else:
        got = f"at most {values.max():g} for every class"
    raise invalid(name, got, _EXPECTED[kind])
