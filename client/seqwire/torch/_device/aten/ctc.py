"""The CTC loss. The server gives its gradient with it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqwire._ctc.descriptor import Ctc
from seqwire._shared.checks import Described
from seqwire._shared.operations.ctc import check_labels, read_lengths, read_targets
from seqwire.torch._autograd import Gradients
from seqwire.torch._device import memory
from seqwire.torch._device.backward import backward_of
from seqwire.torch._device.calls import from_native, native
from seqwire.torch._device.lowerings import composite
from seqwire.torch._device.state import STATE

_REDUCTIONS = "none", "mean", "sum"  # By PyTorch's numbers.


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, ctc: Ctc[Any], targets: list[Any], reduction: str, is_tracked: bool
    ) -> Tensor:
        loss, gradient = ctc._call("ctc_loss", native(x), *targets, reduction, is_tracked)
        if is_tracked:
            ctx.save_for_backward(x, from_native(gradient))
        return from_native(loss)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Gradients:
        x, gradient = ctx.saved_tensors

        def compute() -> Gradients:
            # PyTorch's gradient has the form that a log_softmax would give it, and passes
            # through one unchanged. The padding, where the total is zero, may hold NaN.
            total = gradient.sum(2, keepdim=True)
            shifted = torch.addcmul(gradient, x.exp(), total, value=-1).masked_fill_(total == 0, 0)
            return (shifted.mul_(upstream[0].reshape(-1, 1)),)

        return *backward_of("aten.ctc_loss", compute, x, *upstream), None, None, None, None


@composite("ctc_loss.IntList ctc_loss.Tensor")
def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    if log_probs.dim() not in (2, 3) or not log_probs.numel():
        got = list(log_probs.shape)
        raise RuntimeError(f"log_probs must have two or three axes and not be empty, but is {got}")
    x = log_probs if log_probs.dim() == 3 else log_probs.unsqueeze(1)
    if not memory.is_here(x):  # As on CUDA, the other arguments go where the scores are.
        given = (
            v.cpu() if memory.is_here(v) else v for v in (targets, input_lengths, target_lengths)
        )
        return torch.ctc_loss(log_probs, *given, blank, reduction, zero_infinity)  # type: ignore[no-any-return, call-overload]
    lengths = _lengths("input_lengths", input_lengths), _lengths("target_lengths", target_lengths)
    counts = [_integers(targets), *lengths]
    ctc = Ctc(STATE.session, input="log_probs", blank=blank, zero_infinity=zero_infinity)
    _check_on_the_host(ctc, x, *counts)
    is_tracked = torch.is_grad_enabled() and x.requires_grad
    wide = x.float() if x.is_floating_point() and x.itemsize == 2 else x
    loss: Tensor = _Loss.apply(wide, ctc, counts, _REDUCTIONS[reduction], is_tracked)
    return loss.squeeze(0) if log_probs.dim() == 2 and loss.dim() else loss


def _integers(tensor: Tensor) -> Any:
    """The server knows uploaded integers without waiting for its device, unless they are cast."""
    if not memory.is_here(tensor):
        return tensor.detach().long().numpy()
    return native(tensor if tensor.dtype == torch.int32 else tensor.detach().long())


def _lengths(name: str, given: Tensor | list[int]) -> Any:
    if isinstance(given, list):
        return np.array(given, np.int64)
    if given.is_floating_point() or given.dtype == torch.bool:
        raise RuntimeError(f"{name} must be integral")
    return _integers(given.reshape(-1))


def _check_on_the_host(ctc: Ctc[Any], x: Tensor, labels: Any, frames: Any, sizes: Any) -> None:
    """Mistakes in what is known here are raised at once, and the others by the next read."""
    shape = tuple(x.shape)
    if isinstance(frames, np.ndarray):
        read_lengths(ctc._settings, shape, frames)
    if all(isinstance(each, np.ndarray) for each in (labels, sizes)):
        check_labels(shape[1], Described(labels.shape, "int64"), Described(sizes.shape, "int64"))
        read_targets(ctc._settings, shape, labels, None, sizes)
