"""The CTC loss through cuDNN. See `Backend` for the arguments.

cuDNN takes float32 logits with blank 0, and is sure only of sequences that have labels and room
for them. The rest is translated here, or refused.
"""

import ctypes

import cupy
import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape, nbytes, unsupported
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends.cuda.cudnn.library import DATA_TYPES, Descriptor, cudnn, tensor
from seqwire_server.backends.interface import Array, Backend, wide_dtype

MAX_DETERMINISTIC_LABELS, MAX_LABELS = 255, 2047
MAX_SPREAD = 80  # Within a frame. cuDNN works from float32 probabilities, which end near e^-87.

_SOFTMAX, _ZERO_IF_IMPOSSIBLE = 1, 0


class _Call:
    """Descriptors for the sequences that cuDNN gets."""

    def __init__(self, settings: CtcSettings, shape: Shape, dtype: str, targets: Targets) -> None:
        frame_counts, labels, counts = targets
        most = MAX_DETERMINISTIC_LABELS if settings.deterministic else MAX_LABELS
        if dtype == "float64":
            raise unsupported("x.dtype", dtype, "float32 at most, which is cuDNN's limit")
        if counts.max(initial=0) > most:
            expected = f"at most {most}, cuDNN's limit with deterministic={settings.deterministic}"
            raise unsupported(f"label_lengths[{counts.argmax()}]", counts.max(), expected)

        owners = np.arange(len(counts)).repeat(counts)
        repeats = owners[1:][(labels[1:] == labels[:-1]) & (owners[1:] == owners[:-1])]
        self.possible = counts + np.bincount(repeats, minlength=len(counts)) <= frame_counts
        taken = self.possible & (counts > 0)
        self.sequences, self.work_bytes = np.flatnonzero(taken), 0
        self.integers = labels[taken[owners]], counts[taken], frame_counts[taken]
        if taken.any():
            longest = int(counts[taken].max())
            # The other algorithm is known to give NaN on confident inputs, so it comes last.
            self._algorithm = longest > MAX_DETERMINISTIC_LABELS
            self._ctc = Descriptor("CTCLoss")
            self._scores = tensor("float32", (shape[0], len(self.sequences), shape[2]))
            options = DATA_TYPES["float32"], _SOFTMAX, _ZERO_IF_IMPOSSIBLE, longest
            cudnn()("SetCTCLossDescriptor_v9", self._ctc, *options)
            size, both = ctypes.c_size_t(), (self._scores, self._scores)
            cudnn()("GetCTCLossWorkspaceSize_v8", *self._head(), *both, ctypes.byref(size))
            self.work_bytes = size.value

    def __call__(self, logits: Array, *integers: Array) -> tuple[Array, Array]:
        losses, grad = cupy.zeros(logits.shape[1], logits.dtype), cupy.zeros_like(logits)
        work = cupy.zeros(self.work_bytes, cupy.uint8)
        cudnn()(
            "CTCLoss_v8", *self._head(), self._scores, logits, *integers,
            losses, self._scores, grad, work.nbytes, work,
        )  # fmt: skip
        return losses, grad

    def _head(self) -> tuple[object, ...]:
        return cudnn().handle, self._algorithm, self._ctc


def workspace_bytes(settings: CtcSettings, shape: Shape, dtype: str, targets: Targets) -> int:
    own = 10 * nbytes(shape, "float64") + 32 * (len(targets.labels) + sum(shape)) + 64 * 512
    return _Call(settings, shape, dtype, targets).work_bytes + own


def loss(
    backend: Backend,
    settings: CtcSettings,
    x: Array,
    targets: Targets,
    weights: NDArray[np.float64],
    grad: Array | None,
) -> Array:
    call, blank = _Call(settings, x.shape, wide_dtype(x), targets), settings.blank
    alive = (cupy.arange(len(x))[:, None] < backend.from_host(targets.frame_counts))[..., None]
    logits = cupy.where(alive, cupy.log(x) if settings.input == "probs" else x, np.float32(0))
    top = logits.max(axis=2, keepdims=True)
    logits -= top
    if logits.size and not (spread := -float(logits.min())) <= MAX_SPREAD:
        got = f"log-scores {spread:g} apart in a frame"
        raise unsupported("x", got, f"finite ones at most {MAX_SPREAD} apart, cuDNN's limit")
    softmax = cupy.exp(logits)
    totals = softmax.sum(axis=2, keepdims=True)
    softmax /= totals

    # Without labels the only path is all blanks. cuDNN overwrites the others.
    losses = ((cupy.log(totals) - logits[..., blank, None]) * alive).sum(axis=(0, 2), dtype=float)
    found = softmax.copy()
    found[..., blank] -= 1
    if len(call.sequences):
        swap = np.arange(x.shape[2])
        swap[[0, blank]] = blank, 0
        labels, *counts = call.integers
        integers = (backend.from_host(each.astype(np.int32)) for each in (swap[labels], *counts))
        sequences, classes = backend.from_host(call.sequences), backend.from_host(swap)
        given = cupy.ascontiguousarray(logits.take(sequences, axis=1).take(classes, axis=2))
        own_losses, own_grad = call(given, *integers)
        losses[sequences] = own_losses.astype(float)
        found[:, sequences] = own_grad.take(classes, axis=2)

    if settings.input == "logits":
        losses = cupy.maximum(losses, 0)
    else:  # Take the softmax out again.
        losses -= ((top + cupy.log(totals)) * alive).sum(axis=(0, 2), dtype=float)
        found -= softmax
        if settings.input == "probs":
            found /= x
    possible, scale = backend.from_host(call.possible), backend.from_host(weights)
    if grad is not None:
        grad[...] = cupy.where(alive & possible[:, None], found * scale[:, None], 0)
    impossible = 0 if settings.zero_infinity else np.inf
    return cupy.where(possible, losses * scale, impossible).astype(x.dtype)
