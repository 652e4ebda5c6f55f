"""PyTorch's CTC loss and torchaudio's forced alignment."""

from typing import Any

import torch

from seqwire._ctc import Ctc
from seqwire._rules.ctc import REDUCTIONS
from seqwire._session import Session
from seqwire.torch._autograd import Gradients, first_order, uncompiled
from seqwire.torch._placement import Placed, Placement
from seqwire.torch._targets import Batch, Lengths, prepare


@uncompiled
def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    session: Session | None = None,
) -> torch.Tensor:
    """`torch.nn.functional.ctc_loss`, computed by the server of `session`.

    The gradient is the true derivative, which is PyTorch's once it has passed a `log_softmax`.
    It is 0 for targets that cannot be aligned. 16-bit scores give a float32 loss.
    """
    if reduction not in REDUCTIONS:
        raise ValueError(f"{reduction} is not a valid value for reduction")
    unbatched = log_probs.dim() == 2
    scores = log_probs.unsqueeze(1) if unbatched else log_probs
    batch = prepare(scores, targets, input_lengths, target_lengths, blank)
    gpu = Placement(session).session
    ctc = Ctc(gpu, input="log_probs", blank=batch.blank, zero_infinity=zero_infinity)
    wide = batch.scores.to(torch.promote_types(scores.dtype, torch.float32))
    tracked = torch.is_grad_enabled() and wide.requires_grad
    losses: torch.Tensor = _Losses.apply(wide, batch, ctc, tracked)
    if reduction == "mean":
        return (losses / batch.label_lengths.clamp(min=1)).mean()
    return losses.sum() if reduction == "sum" or unbatched else losses


class CTCLoss(Placed, torch.nn.CTCLoss):
    """`torch.nn.CTCLoss`, computed by the server of `session`. See `ctc_loss`."""

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        session: Session | None = None,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self._placement = Placement(session)

    def forward(
        self,
        log_probs: torch.Tensor,
        targets: torch.Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
    ) -> torch.Tensor:
        given = log_probs, targets, input_lengths, target_lengths
        options = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(*given, *options, session=self._placement.session)


@uncompiled
def forced_align(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: torch.Tensor | None = None,
    target_lengths: torch.Tensor | None = None,
    blank: int = 0,
    *,
    session: Session | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`torchaudio.functional.forced_align` for a batch of any size, by the server of `session`.

    Args:
        log_probs: [batch, frames, classes].
        targets: [batch, longest].

    Returns each frame's class on the best path and its log-probability, both [batch, frames].
    Past a sequence's length they are the blank and 0.
    """
    if (log_probs.dim(), targets.dim()) != (3, 2):
        got = f"{log_probs.dim()}-D and {targets.dim()}-D"
        raise RuntimeError(f"Expected log_probs to be 3-D and targets 2-D, got {got}")
    count, frames, _ = log_probs.shape
    batch = prepare(
        log_probs.detach().transpose(0, 1),
        targets,
        [frames] * count if input_lengths is None else input_lengths,
        [targets.shape[1]] * count if target_lengths is None else target_lengths,
        blank,
    )
    ctc = Ctc(Placement(session).session, input="log_probs", blank=batch.blank)
    alignments = ctc.align(batch.scores, batch.labels, batch.input_lengths, batch.label_lengths)
    columns = torch.full((count, frames), batch.blank)
    for n, alignment in enumerate(alignments):
        if not alignment.score > -torch.inf:
            raise RuntimeError(
                f"Sequence {n} has no alignment: its targets are too long for CTC, "
                "or log_probs has NaN or -inf on every path"
            )
        columns[n, : len(alignment.path)] = torch.from_numpy(alignment.path)
    paths = batch.classes.gather(1, columns)
    padding = torch.arange(frames) >= batch.input_lengths[:, None]
    scores = log_probs.gather(2, paths[..., None])[..., 0].masked_fill(padding, 0)
    return paths.to(targets.dtype), scores


class _Losses(torch.autograd.Function):
    """Each sequence's loss. The gradient comes with it, so backward costs no round trip."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, batch: Batch, ctc: Ctc, tracked: bool) -> torch.Tensor:
        result = ctc.loss(x, batch.labels, batch.input_lengths, batch.label_lengths, grad=tracked)
        losses = result.loss.fetch()
        if result.grad is not None:
            ctx.save_for_backward(x, torch.from_numpy(result.grad.numpy()))
        return torch.from_numpy(losses.result())

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        x, gradient = ctx.saved_tensors
        return *first_order(lambda: (gradient * upstream[:, None],), x, upstream), None, None, None
